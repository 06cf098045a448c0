"""Computes a reward's values, whether it is code, the task's own (`reference`) or its success signal (`sparse`)."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array, ScoredSteps
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.sandbox.source import history_read, parse


def is_code(text: str) -> bool:
    return text not in (REFERENCE, SPARSE)


def observed_for(text: str, task: TaskInfo) -> tuple[str, ...]:
    """What a policy that trains on this reward sees after the environment's observation. No code is run."""
    read = history_read(parse(text), task.columns()) if is_code(text) else ()
    return tuple(dict.fromkeys([*task.observed, *(name for name in read if name != "terminated")]))


@dataclass(frozen=True)
class RewardSource:
    text: str
    program: Program | None = None
    """The code in the sandbox. Without it, the reward is read from the simulator's outcome at every step."""

    @property
    def reads_start(self) -> bool:
        return bool(self.program and self.program.reads_start)

    @property
    def reads_history(self) -> bool:
        return bool(self.program and self.program.reads_history)

    def components(self, steps: ScoredSteps) -> dict[str, Array]:
        """Arrays of shape (steps,) by name, which sum to the reward. Code may raise RewardFault."""
        if self.program:
            return self.program.components(steps.transitions)
        return {self.text: steps.reference if self.text == REFERENCE else steps.sparse}

    def total(self, steps: ScoredSteps) -> Array:
        return np.sum(list(self.components(steps).values()), axis=0)


@contextmanager
def open_reward(text: str, task: TaskInfo, limits: Limits) -> Iterator[RewardSource]:
    """The reward, ready to be computed. Code gets a sandbox child, which ends on exit."""
    if not is_code(text):
        yield RewardSource(text)
        return
    with Program(text, task, limits) as program:
        yield RewardSource(text, program)
