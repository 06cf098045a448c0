"""Records made of arrays. A state is one row holding every field; `TaskInfo.columns` says where."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Transitions:
    """A batch for a reward. All three are float64 with two axes, even for discrete actions."""

    state: Array
    action: Array
    next_state: Array

    def __len__(self) -> int:
        return len(self.state)

    def __getitem__(self, rows: slice | Array) -> "Transitions":
        return Transitions(self.state[rows], self.action[rows], self.next_state[rows])

    @staticmethod
    def join(batches: Sequence["Transitions"]) -> "Transitions":
        return Transitions(
            np.concatenate([batch.state for batch in batches]),
            np.concatenate([batch.action for batch in batches]),
            np.concatenate([batch.next_state for batch in batches]),
        )


@dataclass(frozen=True)
class ScoredSteps:
    """Transitions with what the simulator said of each. Only `transitions` may go near a proposer."""

    transitions: Transitions
    reference: Array
    """The environment's own reward."""
    step_score: Array
    """Success (0 or 1), or the step's share of the score."""
    sparse: Array
    """What `sparse` pays: the same, but an episode's score only at its end."""


@dataclass(frozen=True)
class Episode:
    """What happened, but not how it was scored. Replaying `actions` from `seed` repeats it."""

    seed: int
    states: Array
    """One row more than `actions`."""
    actions: Array

    def __len__(self) -> int:
        return len(self.actions)

    def transitions(self) -> Transitions:
        return Transitions(self.states[:-1], self.actions, self.states[1:])
