"""Turns the steps of a training into curves."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.task import SuccessAt
from rewardsmith.records.training import Curves
from rewardsmith.train.snapshot import Snapshot


class Tally(NamedTuple):
    """Of one episode, or the mean of several."""

    own_return: float
    score: float
    length: float


class Progress:
    def __init__(self, environments: int, measure: str | None, success_at: SuccessAt = "any") -> None:
        self.measure, self.success_at = measure, success_at
        self.points: list[Tally] = []
        self._running = np.zeros((environments, 3))
        self._finished: list[Tally] = []
        self._sums: dict[str, float] = {}
        self._steps = 0
        self._env_steps: list[int] = []
        self._components: list[dict[str, float]] = []

    def add(self, components: Mapping[str, Array], total: Array, step_score: Array, owners: Array, over: Array) -> None:
        """Takes steps in order of time. `owners` names each one's environment; `over` marks episodes' ends."""
        for name, values in components.items():
            self._sums[name] = self._sums.get(name, 0.0) + float(values.sum())
        self._steps += len(total)
        table = np.stack([total, self._counted(step_score, over), np.ones_like(total)], axis=1)
        for i, running in enumerate(self._running):
            *whole, rest = np.split(table[owners == i], np.flatnonzero(over[owners == i]) + 1)
            for part in whole:
                self._finished.append(self._tally(running + part.sum(axis=0)))
                running[:] = 0
            running += rest.sum(axis=0)

    def end(self, owner: int) -> None:
        """Counts an episode that its learner cut short."""
        if self._running[owner, 2]:
            self._finished.append(self._tally(self._running[owner]))
        self._running[owner] = 0

    def final_scores(self, step_score: Array, owners: Array, over: Array) -> Array:
        """For steps not yet added: each episode's whole score at its last step, and zero elsewhere."""
        paid, step_score = np.zeros_like(step_score), self._counted(step_score, over)
        for i, running in enumerate(self._running):
            so_far = running[1] + np.cumsum(step_score[owners == i])
            paid[(owners == i) & over] = np.diff(so_far[over[owners == i]], prepend=0.0)
        return paid

    @property
    def pays_at_end(self) -> bool:
        """Whether `sparse` waits for an episode's last step."""
        return self.measure == "score" or self.success_at == "last"

    @property
    def has_news(self) -> bool:
        """Whether an episode ended since the last point."""
        return bool(self._finished)

    def mark(self, env_steps: int) -> Tally:
        """Adds a point for the steps since the last one."""
        # A part of an episode is not comparable with whole ones, so it counts only when there are none.
        episodes = self._finished or self.points[-1:] or [self._tally(running) for running in self._running]
        self.points.append(Tally(*map(fmean, zip(*episodes, strict=True))))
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
        return tuple(point.score for point in self.points) if self.measure else ()

    def snapshot(self) -> Snapshot:
        return dict(vars(self))

    def restore(self, state: Snapshot) -> None:
        vars(self).update(state | {name: [Tally(*row) for row in state[name]] for name in ("points", "_finished")})

    def _tally(self, sums: Array) -> Tally:
        own_return, step_score, length = sums.tolist()
        if self.measure == "success":
            step_score = step_score / max(length, 1) if self.success_at == "share" else float(step_score > 0)
        return Tally(own_return, step_score, length)

    def _counted(self, step_score: Array, over: Array) -> Array:
        return step_score * over if self.success_at == "last" else step_score
