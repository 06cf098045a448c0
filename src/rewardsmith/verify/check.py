"""The plug point for further checks, installed under the entry point group `rewardsmith.checks`."""

from typing import Protocol

from rewardsmith.records.arrays import Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program


class Check(Protocol):
    """The entry point names a class that takes no arguments."""

    def check(self, code: str, program: Program, task: TaskInfo, sample: Transitions) -> None:
        """Raises RewardFault to refuse. `program` is `code` in the sandbox, past the built-in checks."""
