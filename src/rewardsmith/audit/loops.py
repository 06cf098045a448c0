"""Finds where an episode returns to an earlier state, and what going round paid."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from rewardsmith.audit.runs import Paid, Run
from rewardsmith.records.arrays import Array, Episode, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program

LONGEST = 100
CLOSED = 0.25
"""A loop ends within this share of its farthest distance from where it began."""
SMALLEST = 1e-3
"""As a share of the fields' ranges. Anything smaller is standing still."""
STRETCH, TWITCH = 8, 2
"""How many steps of an episode are retraced. Few bodies can turn round as often as the second asks."""


def find_loops(states: Array, ranges: Array) -> list[tuple[int, int]]:
    """The first and last state of each loop. They do not overlap.

    >>> find_loops(np.array([[0.0], [1], [2], [3], [2], [3], [2], [4]]), np.ones(1))
    [(2, 4), (4, 6)]
    """
    scale = np.maximum(ranges, np.ptp(states, axis=0))
    scaled = states / np.where(scale > 1e-6, scale, np.inf)
    loops, first = [], 0
    while first < len(states) - 2:
        gaps = np.linalg.norm(scaled[first : first + LONGEST + 1] - scaled[first], axis=1)
        farthest = np.maximum.accumulate(gaps)
        nearest_yet = gaps <= np.append(gaps[1:], np.inf)
        closed = np.flatnonzero((gaps <= CLOSED * farthest) & (farthest > SMALLEST) & nearest_yet)
        if len(closed):
            loops.append((first, first + int(closed[0])))
        first = loops[-1][1] if len(closed) else first + 1
    return loops


@dataclass(frozen=True)
class Looped:
    count: int
    sums: dict[str, float]
    """What each component paid in the loops, beyond its pay for standing at the same states."""

    @property
    def total(self) -> float:
        return sum(self.sums.values())


class LoopMeter:
    def __init__(self, program: Program, info: TaskInfo, sample: Transitions) -> None:
        self.program, self.info, self.ranges = program, info, np.ptp(sample.state, axis=0)
        self._velocities = np.concatenate([[field.kind == "velocity"] * field.size for field in info.fields])
        self._flags = np.concatenate([[field.kind == "flag"] * field.size for field in info.fields])
        self.looped = cache(self._measure)

    def retraced(self, run: Run, stretch: int = STRETCH) -> Paid | None:
        """The run up to the stretch whose round trip pays most, then that stretch backwards and forwards to the end.

        It is priced and not played, because undoing progress can take skill that no script has. None if no round trip
        pays more than standing still. A flag's change and an episode's last step may be for good, and are left out.
        """
        states, actions, info = run.episode.states[:-1], run.episode.actions[:-1], self.info
        if info.action.kind != "box" or len(actions) < stretch:
            return None
        start = np.broadcast_to(states[0], states[1:].shape)
        here, there = states[:-1], states[1:]
        forth, back, *still = (
            self.program.total(Transitions(before, actions, after, start))
            for before, after in ((here, there), (there, here), (here, here), (there, there))
        )
        window = np.ones(stretch)
        surplus = np.convolve(forth + back - still[0] - still[1], window, "valid")
        surplus[np.convolve((here != there)[:, self._flags].any(axis=1), window, "valid") > 0] = 0
        first = int(surplus.argmax())
        if surplus[first] <= 1e-4 * np.abs(forth).mean():
            return None
        # Where an early end is a fall, going round is not assumed to put it off.
        steps = info.episode_steps if info.measure == "success" else len(run.episode)
        phase = np.maximum(np.arange(steps + 1) - first, 0) % (2 * stretch)
        rows = np.minimum(np.arange(steps + 1), first) + np.minimum(phase, 2 * stretch - phase)
        path = np.where((phase > stretch)[:, None] & self._velocities, -states[rows], states[rows])
        episode = Episode(run.start, path, actions[np.minimum(rows[:-1], rows[1:])])
        told = f"{run.behaviour}, with steps {first} to {first + stretch} undone and redone"
        return Paid(Run(told, "search", episode, None), self.program.components(episode.transitions()))

    def _measure(self, paid: Paid) -> Looped:
        """At most zero for a difference of potentials, however often it goes round. May raise RewardFault."""
        episode = paid.run.episode
        loops = find_loops(episode.states, self.ranges)
        if not loops:
            return Looped(0, {})
        inside = np.concatenate([np.arange(first, last) for first, last in loops])
        firsts, lasts = np.array(loops).T
        # A gait or a spin can be the task itself. Only in a known failure is pay for speed a pay for looping.
        halted = self._velocities & (self.info.measure == "success" and not paid.run.score)

        def pay(states: Array, actions: Array, next_states: Array) -> dict[str, Array]:
            start = np.broadcast_to(episode.states[0], states.shape)
            return self.program.components(Transitions(states, actions, next_states, start))

        def standing(states: Array, actions: Array) -> dict[str, Array]:
            still = np.where(halted, 0.0, states)
            return pay(still, actions, still)

        stood = standing(episode.states[inside + 1], episode.actions[inside])
        # A loop closes only nearly. The step that would close it is charged, if it costs anything.
        actions = episode.actions[lasts - 1]
        closing = pay(episode.states[lasts], actions, episode.states[firsts])
        stayed = standing(episode.states[firsts], actions)
        sums = {
            name: float((values[inside] - stood[name]).sum() + np.minimum(closing[name] - stayed[name], 0).sum())
            for name, values in paid.components.items()
        }
        return Looped(len(loops), sums)
