"""Logs a training's episodes, and averages them into its learning curves."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.training import Curves
from rewardsmith.tasks.scoring import Ending, Scorer, ScoreTotals
from rewardsmith.train.learner import Snapshot

# The columns of an episode's running totals: its return, and then the attributes of `ScoreTotals`.
_COLUMNS = _RETURN, _STEPS, _TOTAL, _FIRST, _LAST, _LOWEST = range(6)


class EpisodeStats(NamedTuple):
    """The return under the reward being trained on, the task's score and the length of one episode, or their means."""

    own_return: float
    score: float
    length: float


class EpisodeLogger:
    """Collects simulator steps from several copies of an environment. Each call of `mark` adds a point to the curves.

    Steps come as arrays of shape (steps,), with each copy's in order of time. See `SimSteps`.
    """

    def __init__(self, num_envs: int, scorer: Scorer) -> None:
        self.scorer = scorer
        self.points: list[EpisodeStats] = []
        self._running = np.zeros((num_envs, len(_COLUMNS)))
        self._finished: list[EpisodeStats] = []
        self._sums: dict[str, float] = {}
        self._steps = 0
        self._env_steps: list[int] = []
        self._components: list[dict[str, float]] = []

    def add(
        self, components: Mapping[str, Array], total: Array, step_score: Array, copies: Array, endings: Array
    ) -> None:
        for name, values in components.items():
            self._sums[name] = self._sums.get(name, 0.0) + float(values.sum())
        self._steps += len(total)
        lasts, totals = self._episode_totals(total, step_score, copies, endings)
        ended = endings[lasts] != Ending.RUNNING
        self._finished += map(self._stats, totals[ended], endings[lasts[ended]])
        self._running[copies[lasts]] = 0.0
        self._running[copies[lasts[~ended]]] = totals[~ended]

    def end(self, copy: int) -> None:
        """Logs the episode that a copy is in as cut short, unless it has no steps yet."""
        if self._running[copy, _STEPS]:
            self._finished.append(self._stats(self._running[copy], Ending.CUT))
        self._running[copy] = 0.0

    def final_scores(self, step_score: Array, copies: Array, endings: Array) -> Array:
        """For steps not yet added: each episode's score at its last step, and zero elsewhere."""
        scores = np.zeros_like(step_score)
        if endings.any():
            for last, totals in zip(*self._episode_totals(scores, step_score, copies, endings), strict=True):
                if endings[last]:
                    scores[last] = self._stats(totals, endings[last]).score
        return scores

    @property
    def has_new_episodes(self) -> bool:
        """Whether an episode ended since the last point."""
        return bool(self._finished)

    def mark(self, env_steps: int) -> EpisodeStats:
        """Adds and returns a point: the mean of the episodes that ended since the last one."""
        # Unfinished episodes are not comparable with whole ones, so they count only before any has ended.
        episodes = self._finished or self.points[-1:]
        episodes = episodes or [self._stats(totals, Ending.RUNNING) for totals in self._running]
        self.points.append(EpisodeStats(*map(fmean, zip(*episodes, strict=True))))
        self._env_steps.append(env_steps)
        self._components.append({name: total / self._steps for name, total in self._sums.items()})
        self._finished, self._sums, self._steps = [], {}, 0
        return self.points[-1]

    def curves(self) -> Curves:
        names = dict.fromkeys(name for point in self._components for name in point)
        return Curves(
            env_steps=tuple(self._env_steps),
            components={name: tuple(point.get(name, 0.0) for point in self._components) for name in names},
            own_return=tuple(point.own_return for point in self.points),
            episode_length=tuple(point.length for point in self.points),
        )

    def task_curve(self) -> tuple[float, ...]:
        """The task's score at each point. Empty if the task has no score."""
        return tuple(point.score for point in self.points) if self.scorer.measure else ()

    def snapshot(self) -> Snapshot:
        return {name: value for name, value in vars(self).items() if name != "scorer"}

    def restore(self, state: Snapshot) -> None:
        vars(self).update(state)
        self.points = [EpisodeStats(*row) for row in state["points"]]
        self._finished = [EpisodeStats(*row) for row in state["_finished"]]
        self._running = state["_running"].copy()

    def _episode_totals(self, rewards: Array, step_score: Array, copies: Array, endings: Array) -> tuple[Array, Array]:
        """For each episode that these steps belong to: the index of its last one, and its totals up to there."""
        order = np.argsort(copies, kind="stable")
        copies, scores = copies[order], step_score[order]
        new_copy = np.append(True, copies[1:] != copies[:-1])
        new_episode = new_copy | np.append(True, endings[order[:-1]] != Ending.RUNNING)
        firsts = np.flatnonzero(new_episode)
        lasts = np.append(firsts[1:], len(order)) - 1

        # Only a copy's first episode here can have begun earlier.
        totals = np.where(new_copy[firsts, None], self._running[copies[firsts]], 0.0)
        totals[:, _FIRST] = np.where(totals[:, _STEPS] > 0, totals[:, _FIRST], scores[firsts])
        totals[:, _LAST] = scores[lasts]
        totals[:, _LOWEST] = np.minimum(totals[:, _LOWEST], np.minimum.reduceat(scores, firsts))
        totals[:, _STEPS] += lasts - firsts + 1
        # With a zero before each episode's values, `reduceat` rounds their sum exactly as `sum` does.
        padded = np.zeros((2, len(order) + len(firsts)))
        padded[:, np.arange(len(order)) + new_episode.cumsum()] = rewards[order], scores
        totals[:, [_RETURN, _TOTAL]] += np.add.reduceat(padded, firsts + np.arange(len(firsts)), axis=1).T
        return order[lasts], totals

    def _stats(self, totals: Array, ending: int) -> EpisodeStats:
        own_return, steps, *scores = totals.tolist()
        return EpisodeStats(
            own_return, self.scorer.score_totals(ScoreTotals(int(steps), *scores), Ending(ending)), steps
        )
