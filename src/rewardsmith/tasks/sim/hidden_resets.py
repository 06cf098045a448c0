"""Detects an environment that starts over inside `step`, without calling `reset` or reporting its last observation.

Such an environment ends its episodes with a jump to an initial state. A success would be scored as a failure.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.faults import resets_itself

EPISODES_KEPT = 32
LEAST_JUMPS = 3
"""One jump may be chance, such as a respawn that falls on the time limit."""


class _Summary(NamedTuple):
    """The arrays have one value for each column of a state row."""

    terminated: bool
    first: Array
    last: Array
    jumped: Array
    """Whether the last step changed it by over three times as much as any earlier step."""
    changed: Array


class ResetDetector:
    """Watches the whole episodes of one environment."""

    def __init__(self) -> None:
        self._episodes: deque[_Summary] = deque(maxlen=EPISODES_KEPT)

    def check(self, states: Array, terminated: bool) -> None:
        """Takes an episode's state rows. Raises TaskFault once most episodes that ended in this way look reset."""
        moves = np.abs(np.diff(states, axis=0))
        if len(moves) < 4 or not moves[:-1].any():
            return
        jumped = moves[-1] > 3 * moves[:-1].max(axis=0)
        self._episodes.append(_Summary(terminated, states[0].copy(), states[-1].copy(), jumped, moves.max(axis=0) > 0))
        starts = np.array([episode.first for episode in self._episodes])
        low, high = starts.min(axis=0), starts.max(axis=0)
        alike = [episode for episode in self._episodes if episode.terminated == terminated]
        resets = sum(_looks_reset(episode, low, high) for episode in alike)
        if resets >= LEAST_JUMPS and resets > len(alike) / 2:
            raise resets_itself("the state that it returns")


def _looks_reset(episode: _Summary, low: Array, high: Array) -> bool:
    """`low` and `high` bound the initial states seen so far."""
    margin = (high - low) / 2
    if ((episode.last < low - margin) | (episode.last > high + margin)).any():
        return False
    # A collision also makes velocities jump, but leaves the positions, which are at least as many, where they were.
    return bool(episode.jumped.sum() > np.count_nonzero(episode.changed | (high > low)) / 2)
