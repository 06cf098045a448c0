"""A reward's benchmark score over several trainings, with its 95% interval."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Confirmed
from rewardsmith.statistics import RATE, interval


def confirmed(runs: Sequence[Benchmark], others: Iterable[float] = ()) -> Confirmed:
    """The mean score of `runs`, one per training. The interval is for the mean of all such trainings.

    A success rate needs nothing more. A score without bounds needs `others`: what other policies scored on the
    task, from an idle policy to the best one seen. Without them, or with too few seeds, `low` and `high` are None.
    """
    seeds = [run.score for run in runs]
    finals = [flag for run in runs for flag in run.final]
    others = list(others)
    _, low, high = interval(seeds, RATE if finals else None, others=others)
    supported = bool(finals or others) and not math.isnan(low)
    return Confirmed(
        mean=fmean(seeds),
        low=low if supported else None,
        high=high if supported else None,
        seeds=tuple(seeds),
        episodes=len(runs[0].scores),
        final_step=fmean(finals) if finals else None,
    )
