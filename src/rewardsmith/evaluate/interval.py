"""A 95% interval for a reward's score over several trainings."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Confirmed


def confirmed(runs: Sequence[Benchmark]) -> Confirmed:
    """The wider of two intervals on each side: Student's over the seeds, and one over all the episodes.

    The first knows that trainings differ. The second (Wilson's, for success) keeps seeds that happen to
    agree from claiming a certainty that a few dozen episodes cannot give.
    """
    from scipy import stats

    def student(values: Sequence[float]) -> tuple[float, ...]:
        spread = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if np.ptp(values) else 0.0
        return fmean(values) - spread, fmean(values) + spread

    seeds = [run.score for run in runs]
    episodes = [score for run in runs for score in run.scores]
    finals = [flag for run in runs for flag in run.final]
    if finals:
        wilson = stats.binomtest(round(sum(episodes)), len(episodes)).proportion_ci(method="wilson")
        ends = np.clip([*student(seeds), *wilson], 0, 1)
    else:
        ends = np.array([*student(seeds), *student(episodes)])
    return Confirmed(
        mean=fmean(seeds),
        low=float(ends.min()),
        high=float(ends.max()),
        seeds=tuple(seeds),
        episodes=len(runs[0].scores),
        final_step=fmean(finals) if finals else None,
    )
