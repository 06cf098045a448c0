"""Describes a task's requirements from idle and random episodes, and finds those that contradict each other."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from statistics import median
from types import FunctionType
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Transitions
from rewardsmith.records.task import FieldInfo, RequirementInfo, TaskInfo
from rewardsmith.tasks.history import History
from rewardsmith.tasks.requirements import Requirement
from rewardsmith.tasks.sim.rollout import Trajectory, idle_action, rollout
from rewardsmith.tasks.sim.simulator import Simulator

IDLE_EPISODES = 3


def describe_requirements(info: TaskInfo, sim: Simulator, random: Sequence[Trajectory]) -> tuple[TaskInfo, int]:
    """`info` with its requirements and their fields, and the simulator steps that an idle policy took to find out."""
    history, action = sim.spec.history, idle_action(info.action)
    if not history.measures:
        return info, 0
    idle = [rollout(sim, lambda sim, row: action, seed) for seed in range(IDLE_EPISODES)]
    goals = _missed_by_idling(history, idle)
    seen = history.named(np.concatenate([each.episode.states[1:] for each in (*random, *idle)]))
    requirements, fields = [], []
    for name, field in history.measures.items():
        stated = sim.task.requirements[name]
        over: Any = stated.over if isinstance(stated.over, str) else "custom"
        requirements.append(
            RequirementInfo(
                name=name,
                field=field,
                over=over,
                min=None if stated.min is None else float(stated.min),
                max=None if stated.max is None else float(stated.max),
                unit=stated.unit,
                doc=stated.doc,
                idle_meets=name not in goals,
                spread=max(abs(each.requirements[name]) for each in (*random, *idle)) or 1.0,
            )
        )
        doc = f"what the requirement `{name}` measures of the step that led here"
        fields.append(
            FieldInfo(
                name=field,
                shape=(),
                doc=f"{doc}, in {stated.unit}" if stated.unit else doc,
                low=float(seen[field].min()),
                high=float(seen[field].max()),
                appended="requirement",
            )
        )
    described = info.model_copy(update={"requirements": tuple(requirements), "fields": (*info.fields, *fields)})
    return described, sum(len(each.episode) for each in idle)


def _missed_by_idling(history: History, idle: Sequence[Trajectory]) -> list[str]:
    """A robot that topples misses a limit on its tilt too, though that is no goal. So the fall is left out at first."""
    before_falling = [
        history.values(each.episode.states[1 : 2 + len(each.episode) // 2]) if each.terminated else each.requirements
        for each in idle
    ]
    early, whole = (
        history.missed({name: median(each[name] for each in values) for name in history.measures})
        for values in (before_falling, [each.requirements for each in idle])
    )
    return early or whole


def contradictions(info: TaskInfo, history: History, sample: Transitions) -> Iterator[tuple[str, bool]]:
    """For each pair of requirements that limit one measure in ways that exclude each other: a sentence, and whether
    that is certain. It is not if their code differs, and their measures only agree on `sample`.
    """
    values, stated = history.named(sample.next_state), history.task.requirements
    for one, other in combinations(info.requirements, 2):
        same_code = _code(stated[one.name]) == _code(stated[other.name])
        agree = np.allclose(values[one.field], values[other.field], rtol=1e-9, atol=0)
        if not (agree and (same_code or np.ptp(values[one.field]))):
            continue
        if _excludes(one, other, info) or _excludes(other, one, info):
            limits = " and ".join(f"`{each.name}` ({each.over} {each.limit})" for each in (one, other))
            same = "they measure the same thing" if same_code else "their measures agree on every step that was tried"
            yield f"The requirements {limits} contradict each other: {same}.", same_code


def _code(requirement: Requirement) -> Any:
    """Equal for measures that are one function, or the same code with the same constants."""
    function = requirement.measure
    if not isinstance(function, FunctionType) or function.__closure__ or function.__defaults__:
        return id(function)
    return function.__code__.co_code, function.__code__.co_consts, function.__code__.co_names


def _excludes(floor: RequirementInfo, ceiling: RequirementInfo, info: TaskInfo) -> bool:
    """Whether no episode is at or above the first one's `min` and at or below the second one's `max`."""
    if floor.min is None or ceiling.max is None or "custom" in (floor.over, ceiling.over):
        return False
    if floor.over == ceiling.over:
        return floor.min > ceiling.max
    # An episode's minimum is at most its mean and its last value, and those are at most its maximum.
    if floor.over != "min" and ceiling.over != "max" and {floor.over, ceiling.over} != {"mean", "sum"}:
        return False
    # A sum is the mean times the length of an episode that passes.
    always_whole = info.terminates_on_success is False or not info.can_terminate
    lengths = (info.episode_steps,) if always_whole else (1, info.episode_steps)
    lowest = min(floor.min / length for length in lengths) if floor.over == "sum" else floor.min
    highest = max(ceiling.max / length for length in lengths) if ceiling.over == "sum" else ceiling.max
    return lowest > highest and not math.isclose(lowest, highest)
