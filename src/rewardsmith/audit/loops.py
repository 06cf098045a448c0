"""Finds loops, in which an episode returns to an earlier state, and measures the reward that they earn."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from rewardsmith.audit.episodes import RewardedEpisode, Run
from rewardsmith.records.arrays import Array, Episode, Transitions, history_rows
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.history import History

MAX_LOOP_STEPS = 100
CLOSED_SHARE = 0.25
"""A loop ends within this share of its farthest distance from where it began."""
MIN_LOOP_SIZE = 1e-3
"""As a share of the fields' ranges. Anything smaller is standing still."""
RETRACE = 8
"""How many steps of an episode are undone and redone, to see whether that would be rewarded."""
SHORT_RETRACE = 2
"""Used only where training failed, because few robots can reverse this often."""


def find_loops(states: Array, ranges: Array) -> list[tuple[int, int]]:
    """The indices of the first and last state of each loop. Loops do not overlap.

    `states` has shape (steps + 1, state size), and `ranges` gives each column's usual range.

    >>> find_loops(np.array([[0.0], [1], [2], [3], [2], [3], [2], [4]]), np.ones(1))
    [(2, 4), (4, 6)]
    """
    scale = np.maximum(ranges, np.ptp(states, axis=0))
    scaled = states / np.where(scale > 1e-6, scale, np.inf)
    loops, first = [], 0
    while first < len(states) - 2:
        gaps = np.linalg.norm(scaled[first : first + MAX_LOOP_STEPS + 1] - scaled[first], axis=1)
        farthest = np.maximum.accumulate(gaps)
        nearest_yet = gaps <= np.append(gaps[1:], np.inf)
        closed = np.flatnonzero((gaps <= CLOSED_SHARE * farthest) & (farthest > MIN_LOOP_SIZE) & nearest_yet)
        if len(closed):
            loops.append((first, first + int(closed[0])))
        first = loops[-1][1] if len(closed) else first + 1
    return loops


@dataclass(frozen=True)
class LoopReward:
    """How many loops an episode has, and what they earned."""

    count: int
    sums: dict[str, float]
    """What each component earned in the loops, beyond what standing still at the same states would earn."""

    @property
    def total(self) -> float:
        return sum(self.sums.values())


class LoopDetector:
    """Measures what one reward gives for loops. `loop_reward(episode)` is cached."""

    def __init__(self, program: Program, info: TaskInfo, sample: Transitions, history: History) -> None:
        self.program, self.info, self.history = program, info, history
        self.ranges = np.ptp(sample.state, axis=0)
        # A measure describes the step that led to a state, and not where the episode is.
        self.ranges[len(self.ranges) - len(info.requirements) :] = np.inf
        self._velocities = np.concatenate([[field.kind == "velocity"] * field.size for field in info.fields])
        self._flags = np.concatenate([[field.kind == "flag"] * field.size for field in info.fields])
        self.loop_reward = cache(self._measure)

    def retraced(self, run: Run, retrace_steps: int = RETRACE) -> RewardedEpisode | None:
        """An imagined episode that follows `run` to its best-rewarded round trip, and repeats that trip to the end.

        It is spliced from stored states and never simulated, because undoing progress can take skill that no script
        has. Returns None if no round trip earns more than standing still. Steps that change a flag, and the last
        step, may be irreversible and are left out.
        """
        states, actions, info = run.episode.states[:-1], run.episode.actions[:-1], self.info
        if info.action.kind != "box" or len(actions) < retrace_steps:
            return None
        here, there, real = states[:-1], states[1:], run.episode.transitions()[:-1]
        forth, back, *still = (
            self.program.total(self._made_up(real, before, after))
            for before, after in ((here, there), (there, here), (here, here), (there, there))
        )
        window = np.ones(retrace_steps)
        surplus = np.convolve(forth + back - still[0] - still[1], window, "valid")
        surplus[np.convolve((here != there)[:, self._flags].any(axis=1), window, "valid") > 0] = 0
        first = int(surplus.argmax())
        if surplus[first] <= 1e-4 * np.abs(forth).mean():
            return None
        # Where an early end is a fall, looping is not assumed to delay it.
        steps = info.episode_steps if info.measure == "success" else len(run.episode)
        phase = np.maximum(np.arange(steps + 1) - first, 0) % (2 * retrace_steps)
        rows = np.minimum(np.arange(steps + 1), first) + np.minimum(phase, 2 * retrace_steps - phase)
        path = np.where((phase > retrace_steps)[:, None] & self._velocities, -states[rows], states[rows])
        episode = Episode(run.start, path, actions[np.minimum(rows[:-1], rows[1:])])
        episode = replace(episode, states=np.vstack([path[:1], self.history.along(episode.transitions()).next_state]))
        behaviour = f"{run.behaviour}, with steps {first} to {first + retrace_steps} undone and redone"
        return RewardedEpisode(Run(behaviour, "search", episode, None), self.program.components(episode.transitions()))

    def _made_up(self, real: Transitions, states: Array, next_states: Array) -> Transitions:
        """Steps between other states, with the actions and history of `real`. None of them terminates."""
        assert real.history is not None
        history = history_rows(real.history[:, :-2], real.history[:, -2], np.zeros(len(real)))
        steps = replace(real, state=states, next_state=next_states, history=history)
        return self.history.advance(steps, made_up=True)

    def _measure(self, rewarded: RewardedEpisode) -> LoopReward:
        """The total is at most zero for potential-based shaping, however many loops it has. May raise RewardFault."""
        episode = rewarded.run.episode
        loops = find_loops(episode.states, self.ranges)
        if not loops:
            return LoopReward(0, {})
        inside = np.concatenate([np.arange(first, last) for first, last in loops])
        firsts, lasts = np.array(loops).T
        # A gait or a spin can be the task itself, so reward for speed counts as loop reward only in an episode that
        # fails a success test.
        failed = self.info.has_success_test and not rewarded.run.score and not rewarded.run.missed
        halted, real = self._velocities & failed, episode.transitions()

        def standing(steps: Array, states: Array) -> dict[str, Array]:
            still = np.where(halted, 0.0, states)
            return self.program.components(self._made_up(real[steps], still, still))

        stood = standing(inside, episode.states[inside + 1])
        # A loop closes only nearly. The step that would close it is charged, if it costs anything.
        closing = self.program.components(self._made_up(real[lasts - 1], episode.states[lasts], episode.states[firsts]))
        stayed = standing(lasts - 1, episode.states[firsts])
        sums = {
            name: float((values[inside] - stood[name]).sum() + np.minimum(closing[name] - stayed[name], 0).sum())
            for name, values in rewarded.components.items()
        }
        return LoopReward(len(loops), sums)
