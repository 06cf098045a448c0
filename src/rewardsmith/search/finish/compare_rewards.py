"""Whether one reward is better than another: both are retrained on the same seeds, and scored on the same starts."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Retraining
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import confirmed, retrain
from rewardsmith.search.stages.findings import untrained_rollouts
from rewardsmith.statistics import FEWEST_UNBOUNDED, LEVEL, RATE, difference

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compared:
    """One reward's result in `rewardsmith confirm`."""

    file: str
    mean: float
    low: float | None
    high: float | None
    """The benchmark score, with its 95% interval. A score without bounds has none on too few seeds."""
    seeds: tuple[float, ...]
    """Each seed's score."""
    verdict: str
    """A sentence that compares it with the first reward. Empty for that one."""


def compare_rewards(
    jobs: Sequence[tuple[str, TrainJob]], settings: Settings, task: TaskInfo, resources: Resources
) -> list[Compared]:
    """Retrains each reward and compares it with the first. `jobs` pairs each reward's file with its training."""
    if not jobs:
        raise InputError("There is nothing to confirm. Give one reward or more.")
    if task.measure is None:
        raise InputError(f"{task.ref.name} has nothing to compare rewards by. Give it `success` or `score`.")
    count = settings.report.confirm_seeds
    log.info("Training %d reward(s) on %d fresh seed(s)", len(dict(jobs)), count)
    retrained = retrain(dict(jobs), count, settings, task, resources)
    scores = {file: [_scored(file, run) for run in runs] for file, runs in retrained.items()}
    seen = [run.score for runs in scores.values() for run in runs]
    if task.measure == "score":
        seen += [each.benchmark.score for each in untrained_rollouts(task, resources).values() if each.benchmark]
    (first, _), results = jobs[0], []
    for place, (file, _) in enumerate(jobs):
        sure = confirmed(scores[file], seen)
        said = verdict(file, scores[file], first, scores[first], len(jobs) - 1, seen) if place else ""
        results.append(Compared(file, sure.mean, sure.low, sure.high, sure.seeds, said))
    return results


def verdict(
    name: str,
    runs: Sequence[Benchmark],
    first: str,
    first_runs: Sequence[Benchmark],
    rivals: int = 1,
    others: Iterable[float] = (),
) -> str:
    """A sentence that says whether reward `name` beats reward `first`, given one run per training of each.

    The 5% chance of a false verdict is shared among the `rivals` of the first reward. `others` is what other
    policies scored on the task, which a score without bounds needs.
    """
    if [run.scores for run in runs] == [run.scores for run in first_runs]:
        return f"No difference was found: {name} and {first} scored the same in every episode."
    ours, theirs = [run.score for run in runs], [run.score for run in first_runs]
    level = 1 - (1 - LEVEL) / rivals
    gain, low, high = difference(ours, theirs, RATE if runs[0].final else None, others=others, level=level)
    if math.isnan(low):
        return (
            f"{name} scored {gain:+.3g} against {first}, but it takes {FEWEST_UNBOUNDED} seeds or more to tell a "
            "better reward from a lucky training."
        )
    figures = f"{gain:+.3g}, {100 * level:.3g}% interval {low:+.3g} to {high:+.3g}, on {len(runs)} seeds"
    if low > 0 or high < 0:
        return f"{name} is {'better' if gain > 0 else 'worse'} than {first} ({figures})."
    return f"No clear difference between {name} and {first} ({figures}). More seeds may show one."


def _scored(file: str, run: Retraining) -> Benchmark:
    if run.rollouts and run.rollouts.benchmark:
        return run.rollouts.benchmark
    why = run.result.message or "Its observation failed on an unseen start."
    raise RewardFault(run.result.cause or "error", f"{why} (in {file}, during training)", run.result.line)
