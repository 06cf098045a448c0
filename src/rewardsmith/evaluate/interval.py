"""A reward's benchmark score over several trainings, with its 95% interval."""

from collections.abc import Iterable, Sequence
from statistics import fmean, stdev

import numpy as np

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Confirmed
from rewardsmith.statistics import RATE, interval


def confirmed(runs: Sequence[Benchmark], others: Iterable[float] = ()) -> Confirmed:
    """The mean score of `runs`, one per training. The interval is for the mean of all such trainings.

    A success rate needs nothing more. A score without bounds needs `others`: what other policies scored on the
    task, from an idle policy to the best one seen.
    """
    seeds = [run.score for run in runs]
    finals = [flag for run in runs for flag in run.final]
    _, low, high = interval(seeds, RATE if finals else None, others=others)
    if np.isnan(low):
        low, high = student(seeds)
    return Confirmed(
        mean=fmean(seeds),
        low=low,
        high=high,
        seeds=tuple(seeds),
        episodes=len(runs[0].scores),
        final_step=fmean(finals) if finals else None,
    )


# scipy.stats has both, but importing it takes longer than a small search trains.
def student(values: Sequence[float], level: float = 0.95) -> tuple[float, float]:
    spread = 0.0
    if np.ptp(values):
        from scipy.special import stdtrit

        spread = stdtrit(len(values) - 1, (1 + level) / 2) * stdev(values) / len(values) ** 0.5
    return fmean(values) - spread, fmean(values) + spread
