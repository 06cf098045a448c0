"""The findings on a task's requirements: episodes that end early, and each limit that is missed."""

from statistics import fmean, median

from rewardsmith.records.audit import Finding
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.requirements import requirement_results, with_unit
from rewardsmith.records.task import TaskInfo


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
