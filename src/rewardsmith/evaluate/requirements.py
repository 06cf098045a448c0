"""What a policy's episodes show about a task's requirements: figures, findings, and how far it is from passing.

These reveal the task's score, so an unsupervised search may see only `statement`.
"""

from collections.abc import Sequence
from statistics import fmean, median

from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import RequirementResult
from rewardsmith.records.task import RequirementInfo, TaskInfo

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


def falls(benchmark: Benchmark, task: TaskInfo) -> list[Finding]:
    """A finding if episodes fail by ending early."""
    lasted = [share for share, ended in zip(benchmark.lasted, benchmark.terminated, strict=True) if ended]
    if not lasted:
        return []
    message = (
        f"{len(lasted)} of {len(benchmark.scores)} episodes end early, typically after "
        f"{median(lasted) * task.episode_steps:.0f} of {task.episode_steps} steps, and so fail whatever they measure."
    )
    return [Finding(kind="falls", message=message)]


def missed_requirements(benchmark: Benchmark, task: TaskInfo) -> list[Finding]:
    """A finding for each requirement that an episode misses: those that state the goal first, and then the worst.

    Its `components` holds the requirement's name, which is also that of its component by convention.
    """
    results = requirement_results([benchmark], task.requirements)
    missed = [each for each in task.requirements if results[each.name].met < 1]
    missed.sort(key=lambda each: (each.idle_meets, -each.ratio(results[each.name].value)))
    findings = []
    for each in missed:
        values = benchmark.requirements[each.name]
        message = (
            f"`{each.name}` must be {each.limit}, and misses that in {sum(not each.meets(v) for v in values)} of "
            f"{len(values)} episodes: it is {with_unit(fmean(values), each)} on average, "
            f"and {with_unit(max(values, key=each.ratio), each)} at worst."
        )
        findings.append(Finding(kind="requirement_missed", message=message, components=(each.name,)))
    return findings
