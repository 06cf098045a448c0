"""The plug point that turns rewards into a policy."""

from typing import Protocol, runtime_checkable

from rewardsmith.records.policy import Policy
from rewardsmith.train.snapshot import Snapshot


class Learner(Protocol):
    """Built as `cls(environments: Environments, job: TrainJob, options, start: Policy | None)`.

    `options` is an instance of its `Options`, a subclass of `LearnerOptions`. If it has none, they are PPO's `Profile`.

    If it has `details`, a dictionary of JSON values, they join the result.
    """

    def advance(self) -> None:
        """Acts for a while, but not once `job.steps` are spent; collects `environments.rewards()`; learns."""

    def policy(self) -> Policy:
        """A copy that later learning does not change."""


@runtime_checkable
class Resumable(Protocol):
    """A learner with these carries on after a pause or a kill. Any other starts again."""

    def snapshot(self) -> Snapshot:
        """Everything that later learning depends on, taken between two calls of `advance`."""

    def restore(self, state: Snapshot) -> None: ...
