"""Transitions and episodes as arrays. A state is one row that holds every field; `TaskInfo.columns` says where."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Transitions:
    """A batch of steps for a reward. Each array is float64 of shape (steps, values), even for discrete actions."""

    state: Array
    action: Array
    next_state: Array
    start: Array | None = None
    """The first state of each row's episode. Only a reward that reads `state.start` needs it."""

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: slice | Array) -> "Transitions":
        start = None if self.start is None else self.start[rows]
        return Transitions(self.state[rows], self.action[rows], self.next_state[rows], start)

    @staticmethod
    def join(batches: Sequence["Transitions"]) -> "Transitions":
        starts = [batch.start for batch in batches if batch.start is not None]
        return Transitions(
            np.concatenate([batch.state for batch in batches]),
            np.concatenate([batch.action for batch in batches]),
            np.concatenate([batch.next_state for batch in batches]),
            np.concatenate(starts) if len(starts) == len(batches) else None,
        )


@dataclass(frozen=True)
class ScoredSteps:
    """Transitions with each one's scores, of shape (steps,). A proposer may see only `transitions`."""

    transitions: Transitions
    reference: Array
    """The environment's own reward."""
    step_score: Array
    """Success (0 or 1), or what the step adds to the task's score."""
    sparse: Array
    """The `sparse` reward: each step's success, or else the episode's score at its last step."""


@dataclass(frozen=True)
class Episode:
    """An episode's states and actions, without its score. Replaying `actions` from `seed` repeats it."""

    seed: int
    states: Array
    """One row more than `actions`."""
    actions: Array

    def __len__(self) -> int:
        return len(self.actions)

    def transitions(self) -> Transitions:
        before = self.states[:-1]
        return Transitions(before, self.actions, self.states[1:], np.broadcast_to(self.states[0], before.shape))
