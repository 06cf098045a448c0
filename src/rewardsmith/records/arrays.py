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
    history: Array | None = None
    """See `history_rows`. Only a reward that reads `prev_action`, `step` or `terminated` needs it."""

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: slice | Array) -> "Transitions":
        start, history = (None if table is None else table[rows] for table in (self.start, self.history))
        return Transitions(self.state[rows], self.action[rows], self.next_state[rows], start, history)

    @staticmethod
    def join(batches: Sequence["Transitions"]) -> "Transitions":
        starts = [batch.start for batch in batches if batch.start is not None]
        histories = [batch.history for batch in batches if batch.history is not None]
        return Transitions(
            np.concatenate([batch.state for batch in batches]),
            np.concatenate([batch.action for batch in batches]),
            np.concatenate([batch.next_state for batch in batches]),
            np.concatenate(starts) if len(starts) == len(batches) else None,
            np.concatenate(histories) if len(histories) == len(batches) else None,
        )


def history_rows(prev_actions: Array, steps: Array, terminated: Array) -> Array:
    """For each transition: the flat action that led to `state`, the steps taken before it, and whether it terminates.

    The rest follows from those: `next_state.prev_action` is the action, and no `state` is terminated.
    """
    return np.column_stack([prev_actions, steps, terminated]).astype(np.float64, copy=False)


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
    terminated: bool = False
    """Whether its last step terminated it. Not recorded in formats 1 and 2."""

    def __len__(self) -> int:
        return len(self.actions)

    def transitions(self) -> Transitions:
        before, steps = self.states[:-1], np.arange(len(self))
        prev_actions = np.insert(self.actions, 0, 0, axis=0)[:-1]
        history = history_rows(prev_actions, steps, self.terminated & (steps == len(self) - 1))
        return Transitions(
            before, self.actions, self.states[1:], np.broadcast_to(self.states[0], before.shape), history
        )
