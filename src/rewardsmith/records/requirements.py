"""How a policy's episodes did on a task's requirements, as figures and in words.

The figures reveal the task's score, so an unsupervised search may see only `statement`.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean

from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.task import RequirementInfo

PROGRESS_DISCOUNT = 0.9
"""The share of its violation that a policy is forgiven for bringing the object all the way to the goal."""

_OVER = {
    "mean": "mean over the episode",
    "max": "highest value in the episode",
    "min": "lowest value in the episode",
    "sum": "sum over the episode",
    "last": "value at the last step",
    "custom": "value by the task's own function of all steps",
}


class RequirementResult(Record):
    """How some episodes did on one requirement."""

    value: float
    """The mean over the episodes."""
    met: float
    """The share of them that meet it."""


def requirement_metrics(results: Mapping[str, RequirementResult]) -> dict[str, float]:
    """The results under the names that DVC and MLflow show, such as `requirements/power/met`."""
    return {f"requirements/{name}/{key}": figure for name, result in results.items() for key, figure in result}


def statement(requirement: RequirementInfo) -> str:
    """A requirement as a sentence for a prompt. It holds no measured value."""
    doc = f" ({requirement.doc.rstrip('.')})" if requirement.doc else ""
    return f"`{requirement.name}`{doc}: its {_OVER[requirement.over]} must be {requirement.limit}."


def with_unit(value: float, requirement: RequirementInfo) -> str:
    """A value with its unit, and with enough digits to show on which side of the limit it lies."""
    roundings = (float(f"{value:.{digits}g}") for digits in range(3, 18))
    shown = next(each for each in roundings if requirement.meets(each) == requirement.meets(value))
    return f"{repr(shown).removesuffix('.0')} {requirement.unit}".rstrip()


def requirement_results(
    benchmarks: Sequence[Benchmark], requirements: Sequence[RequirementInfo]
) -> dict[str, RequirementResult]:
    """Each requirement's mean value over all the benchmarks' episodes, and the share of them that meet it."""
    results = {}
    for each in requirements:
        values = [value for benchmark in benchmarks for value in benchmark.requirements[each.name]]
        results[each.name] = RequirementResult(value=fmean(values), met=fmean(map(each.meets, values)))
    return results


def shortfall(benchmark: Benchmark, requirements: Sequence[RequirementInfo], progress: float) -> float:
    """What ranks policies while none passes: their violation, which is 0 without requirements. Lower is better.

    A policy that never moves keeps to most limits. So that one which tries ranks above it, `progress` towards the
    goal, from 0 to 1, lowers the figure.
    """
    return benchmark.violation(requirements) * (1 - PROGRESS_DISCOUNT * progress) if requirements else 0.0
