"""Whether one reward is better than another: both are retrained on the same seeds, and scored on the same starts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.evaluate.interval import confirmed, student
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Retraining
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import retrain

FEWEST_SEEDS = 3
"""Two rewards that each work half the time go 2 to 0 on two seeds in one comparison of eight."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compared:
    file: str
    mean: float
    low: float
    high: float
    """The benchmark score, with its 95% interval."""
    seeds: tuple[float, ...]
    """Each seed's score."""
    verdict: str
    """A sentence that compares it with the first reward. Empty for that one."""


def compare_rewards(
    jobs: Sequence[tuple[str, TrainJob]], settings: Settings, task: TaskInfo, resources: Resources
) -> list[Compared]:
    """Each job comes with its reward's file, and the results are in their order."""
    if not jobs:
        raise InputError("There is nothing to confirm. Give one reward or more.")
    if task.measure is None:
        raise InputError(f"{task.ref.name} has nothing to compare rewards by. Give it `success` or `score`.")
    count = settings.report.confirm_seeds
    log.info("Training %d reward(s) on %d fresh seed(s)", len(dict(jobs)), count)
    retrained = retrain(dict(jobs), count, settings, task, resources)
    scores = {file: [_scored(file, run) for run in runs] for file, runs in retrained.items()}
    (first, _), results = jobs[0], []
    for place, (file, _) in enumerate(jobs):
        sure = confirmed(scores[file])
        said = verdict(file, scores[file], first, scores[first], len(jobs) - 1) if place else ""
        results.append(Compared(file, sure.mean, sure.low, sure.high, sure.seeds, said))
    return results


def verdict(name: str, runs: Sequence[Benchmark], first: str, first_runs: Sequence[Benchmark], rivals: int = 1) -> str:
    """By the paired differences: the wider of Student's intervals over seeds and over episodes must exclude 0.

    The 5% chance of a false verdict is shared among the `rivals` of the first reward.
    """
    gaps = np.array([run.scores for run in runs]) - np.array([run.scores for run in first_runs])
    gain, level = gaps.mean(), 1 - 0.05 / rivals
    if not gaps.any():
        return f"No difference was found: {name} and {first} scored the same in every episode."
    if len(runs) < FEWEST_SEEDS:
        return (
            f"{name} scored {gain:+.3g} against {first}, but it takes {FEWEST_SEEDS} seeds or more to tell a "
            "better reward from a lucky training."
        )
    ends = [*student(gaps.mean(axis=1).tolist(), level), *student(gaps.ravel().tolist(), level)]
    figures = f"{gain:+.3g}, {100 * level:.3g}% interval {min(ends):+.3g} to {max(ends):+.3g}, on {len(runs)} seeds"
    if min(ends) > 0 or max(ends) < 0:
        return f"{name} is {'better' if gain > 0 else 'worse'} than {first} ({figures})."
    return f"No clear difference between {name} and {first} ({figures}). More seeds may show one."


def _scored(file: str, run: Retraining) -> Benchmark:
    if run.rollouts and run.rollouts.benchmark:
        return run.rollouts.benchmark
    why = run.result.message or "Its observation failed on an unseen start."
    raise RewardFault(run.result.cause or "error", f"{why} (in {file}, during training)", run.result.line)
