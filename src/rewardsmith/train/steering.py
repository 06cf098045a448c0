"""Connects a `Controller` to one training: it is shown each batch of steps, and told each measurement."""

from statistics import fmean
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.train.controller import Controller, Limit
from rewardsmith.train.learner import Snapshot

STEER_EVERY = 6144
"""Simulator steps between two measurements, unless that would give a training too few or too many."""
FEWEST_MEASUREMENTS, MOST_MEASUREMENTS = 20, 80
_STATE = ("weights", "alive_bonus", "links", "start", "steps", "recent")


def measurements_in(steps: int) -> int:
    """How often a steered training of so many simulator steps is measured."""
    return min(max(steps // STEER_EVERY, FEWEST_MEASUREMENTS), MOST_MEASUREMENTS)


def limits_of(task: TaskInfo) -> dict[str, Limit]:
    return {each.name: Limit(each.min, each.max, each.scale, is_goal=not each.idle_meets) for each in task.requirements}


def can_fall(task: TaskInfo) -> bool:
    """Whether a longer episode is better. Where success ends it, a bonus for each step would teach delay."""
    return (task.can_terminate or task.truncates_early) and not task.terminates_on_success


class Steering:
    def __init__(self, job: TrainJob, task: TaskInfo) -> None:
        self._controller = Controller(
            limits_of(task), can_fall=can_fall(task), has_success=task.has_success_test, ranges=job.weight_ranges
        )
        self._columns = {each.name: task.columns()[each.field].start for each in task.requirements}
        self._path: list[list[Any]] = []

    def terms(self, components: dict[str, Array], next_states: Array) -> list[Array]:
        """What `factors` multiply: the components, and ones for the alive bonus. It must see each step once."""
        self._controller.observe(components, {name: next_states[:, at] for name, at in self._columns.items()})
        return [*(components[name] for name in self._controller.weights), np.ones(len(next_states))]

    @property
    def factors(self) -> Array:
        return np.array([*self._controller.weights.values(), self._controller.alive_bonus])

    def _path_until_now(self) -> list[list[Any]]:
        return [*self._path, [self._controller.steps, self.factors.tolist()]]

    def adjust(self, measured: Benchmark) -> None:
        self._path = self._path_until_now()
        self._controller.adjust(measured.requirements, measured.lasted, fmean(measured.success or [1.0]))

    def about(self) -> dict[str, Any]:
        """The fields of a `TrainResult` as they stand now."""
        controller = self._controller
        return {
            "weights": dict(controller.weights),
            "alive_bonus": controller.alive_bonus,
            "weight_path": self._path_until_now(),
            "links": controller.links,
        }

    def snapshot(self) -> Snapshot:
        return {name: getattr(self._controller, name) for name in _STATE} | {"path": self._path}

    def restore(self, state: Snapshot) -> None:
        vars(self._controller).update({name: state[name] for name in _STATE}, recent=state["recent"].copy())
        self._path = state["path"]
