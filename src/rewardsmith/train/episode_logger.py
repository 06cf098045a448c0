"""Logs a training's episodes, and averages them into its learning curves."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.training import Curves
from rewardsmith.tasks.scoring import Ending, Scorer, ScoreTotals
from rewardsmith.train.learner import Snapshot


class EpisodeStats(NamedTuple):
    """The return under the reward being trained on, the task's score and the length of one episode, or their means."""

    own_return: float
    score: float
    length: float


class EpisodeLogger:
    """Collects steps from several environments. Each call of `mark` adds one point to the curves."""

    def __init__(self, environments: int, scorer: Scorer) -> None:
        self.scorer = scorer
        self.points: list[EpisodeStats] = []
        self._returns = [0.0] * environments
        self._totals = [ScoreTotals() for _ in range(environments)]
        self._finished: list[EpisodeStats] = []
        self._sums: dict[str, float] = {}
        self._steps = 0
        self._env_steps: list[int] = []
        self._components: list[dict[str, float]] = []

    def add(
        self, components: Mapping[str, Array], total: Array, step_score: Array, owners: Array, endings: Array
    ) -> None:
        """Takes arrays of shape (steps,), in order of time: `owners` has environment indices, `endings` `Ending`s."""
        for name, values in components.items():
            self._sums[name] = self._sums.get(name, 0.0) + float(values.sum())
        self._steps += len(total)
        for owner, rows in _episode_parts(owners, endings):
            self._returns[owner] += float(total[rows].sum())
            self._totals[owner].add(step_score[rows])
            if ending := Ending(int(endings[rows[-1]])):
                self.end(owner, ending)

    def end(self, owner: int, ending: Ending = Ending.CUT) -> None:
        """Logs the episode that environment `owner` is in, unless it has no steps yet."""
        if self._totals[owner].steps:
            self._finished.append(self._stats(owner, ending))
        self._returns[owner], self._totals[owner] = 0.0, ScoreTotals()

    def final_scores(self, step_score: Array, owners: Array, endings: Array) -> Array:
        """For steps not yet added: each episode's score at its last step, and zero elsewhere."""
        scores = np.zeros_like(step_score)
        totals = [replace(each) for each in self._totals]
        for owner, rows in _episode_parts(owners, endings):
            totals[owner].add(step_score[rows])
            if ending := Ending(int(endings[rows[-1]])):
                scores[rows[-1]] = self.scorer.score_totals(totals[owner], ending)
                totals[owner] = ScoreTotals()
        return scores

    @property
    def has_new_episodes(self) -> bool:
        """Whether an episode ended since the last point."""
        return bool(self._finished)

    def mark(self, env_steps: int) -> EpisodeStats:
        """Adds and returns a point: the mean of the episodes that ended since the last one."""
        # Unfinished episodes are not comparable with whole ones, so they count only before any has ended.
        episodes = self._finished or self.points[-1:]
        episodes = episodes or [self._stats(owner, Ending.RUNNING) for owner in range(len(self._totals))]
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
        state = {name: value for name, value in vars(self).items() if name != "scorer"}
        return state | {"_totals": [astuple(each) for each in self._totals]}

    def restore(self, state: Snapshot) -> None:
        vars(self).update(state)
        self.points = [EpisodeStats(*row) for row in state["points"]]
        self._finished = [EpisodeStats(*row) for row in state["_finished"]]
        self._totals = [ScoreTotals(*row) for row in state["_totals"]]

    def _stats(self, owner: int, ending: Ending) -> EpisodeStats:
        totals = self._totals[owner]
        return EpisodeStats(self._returns[owner], self.scorer.score_totals(totals, ending), float(totals.steps))


def _episode_parts(owners: Array, endings: Array) -> Iterator[tuple[int, Array]]:
    """Splits steps by environment and then by episode. Yields each part's environment and row numbers."""
    order = np.argsort(owners, kind="stable")
    breaks = (np.diff(owners[order]) != 0) | (endings[order][:-1] != 0)
    for rows in np.split(order, np.flatnonzero(breaks) + 1):
        if len(rows):
            yield int(owners[rows[0]]), rows
