"""The plug point that turns rewards into a policy."""

from typing import Protocol

from rewardsmith.records.policy import Policy


class Learner(Protocol):
    """Built as `cls(environments: Environments, job: TrainJob, profile: Profile, start: Policy | None)`."""

    def advance(self) -> None:
        """Acts for a while, but not once `job.steps` are spent; collects `environments.rewards()`; learns."""

    def policy(self) -> Policy:
        """A copy that later learning does not change."""
