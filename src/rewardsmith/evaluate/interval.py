"""A 95% interval for a reward's score over several trainings."""

from collections.abc import Sequence
from statistics import NormalDist, fmean, stdev

import numpy as np

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.summary import Confirmed


def confirmed(runs: Sequence[Benchmark]) -> Confirmed:
    """The wider of two intervals on each side: Student's over the seeds, and one over all the episodes.

    The first knows that trainings differ. The second (Wilson's, for scores of 0 or 1) keeps seeds that happen to
    agree from claiming a certainty that a few dozen episodes cannot give.
    """
    seeds = [run.score for run in runs]
    episodes = [score for run in runs for score in run.scores]
    finals = [flag for run in runs for flag in run.final]
    if finals:
        ends = np.clip([*student(seeds), *(_wilson if {*episodes} <= {0, 1} else student)(episodes)], 0, 1)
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


# scipy.stats has both, but importing it takes longer than a small search trains.
def student(values: Sequence[float], level: float = 0.95) -> tuple[float, float]:
    spread = 0.0
    if np.ptp(values):
        from scipy.special import stdtrit

        spread = stdtrit(len(values) - 1, (1 + level) / 2) * stdev(values) / len(values) ** 0.5
    return fmean(values) - spread, fmean(values) + spread


def _wilson(scores: Sequence[float]) -> tuple[float, float]:
    count, share = len(scores), round(sum(scores)) / len(scores)
    doubt = NormalDist().inv_cdf(0.975) ** 2 / count
    middle, spread = share + doubt / 2, (doubt * share * (1 - share) + doubt**2 / 4) ** 0.5
    return (middle - spread) / (1 + doubt) if share else 0.0, (middle + spread) / (1 + doubt) if share < 1 else 1.0
