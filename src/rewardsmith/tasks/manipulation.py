"""Measures how far a policy got in a reaching or manipulation task, from the fields' roles and without the score."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.task import FieldInfo, TaskInfo


@dataclass(frozen=True)
class Roles:
    """The position fields that say what must move where."""

    mover: FieldInfo
    """What must get to the goal: the object or, without one, the effector."""
    goal: FieldInfo | None
    effector: FieldInfo | None
    """Set if it handles an object."""

    @staticmethod
    def of(task: TaskInfo) -> "Roles | None":
        """Takes the last effector, since fingertips follow their hand, and the first object, which may be a tool."""
        effectors, objects, goals = task.having("effector")[-1:], task.having("object")[:1], task.having("goal")[:1]
        if not (objects or effectors):
            return None
        [mover] = objects or effectors
        goal, effector = (
            next((f for f in some if f.size == mover.size and f != mover), None) for some in (goals, effectors)
        )
        return Roles(mover, goal, effector) if goal or effector else None


@dataclass(frozen=True)
class ManipulationStats:
    """Distances in the fields' units, as medians over the episodes. One that the task has no roles for is 0."""

    roles: Roles
    first_distance_to_object: float
    least_distance_to_object: float
    """From the effector to the object."""
    moved: float
    rose: float
    """The furthest that the mover got from its start, and the highest above it."""
    first_distance_to_goal: float
    least_distance_to_goal: float
    last_distance_to_goal: float
    """From the mover to the goal."""
    remaining: Array
    """The goal minus the mover at the end."""
    covered: float
    """The share of the way to the goal that it held over the second half, averaged over the axes that need travel."""

    @staticmethod
    def of(episodes: Sequence[Episode], task: TaskInfo) -> "ManipulationStats | None":
        if not (episodes and (roles := Roles.of(task))):
            return None
        figures = zip(*(_figures(episode.states, roles, task) for episode in episodes), strict=True)
        medians: list[Any] = [np.median(np.array(values), axis=0) for values in figures]
        return ManipulationStats(roles, *medians)

    @property
    def progress(self) -> float:
        """From 0 to 1: a quarter for reaching the object, and the rest for bringing it to the goal."""
        reached = (
            1 - self.least_distance_to_object / self.first_distance_to_object if self.first_distance_to_object else 0.0
        )
        if not self.roles.effector:
            return float(self.covered)
        return float(0.25 * reached + 0.75 * self.covered if self.roles.goal else reached)


def progress(episodes: Sequence[Episode], task: TaskInfo) -> float:
    """How far the episodes got, from 0 to 1. 0 for a task without roles."""
    found = ManipulationStats.of(episodes, task)
    return found.progress if found else 0.0


def _figures(states: Array, roles: Roles, task: TaskInfo) -> tuple[float | Array, ...]:
    mover, effector, goal = (
        states[:, task.columns()[(f or roles.mover).name]] for f in (roles.mover, roles.effector, roles.goal)
    )
    gap, moved, left = (np.linalg.norm(x, axis=1) for x in (mover - effector, mover - mover[0], goal - mover))
    rose = (mover[:, 2] - mover[0, 2]).max() if roles.mover.size == 3 else 0.0
    # By axis, or an object that was shoved to below its goal would seem ahead of one that is being lifted.
    route = np.abs(goal - mover)
    needed = route[0] > 0.2 * route[0].max()
    shares = (1 - route[len(route) // 2 :, needed].mean(axis=0) / route[0, needed]).clip(0, 1)
    covered = shares.mean() if needed.any() else 0.0
    return gap[0], gap.min(), moved.max(), rose, left[0], left.min(), left[-1], (goal - mover)[-1], covered
