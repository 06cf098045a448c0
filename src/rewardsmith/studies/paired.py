"""Whether one configuration beats another on the same tasks and seeds."""

from collections.abc import Mapping
from functools import lru_cache
from statistics import fmean

KEEP_BELOW = 0.15
"""Lenient, since a climb has few pairs; yet one lucky pair among ties gives t = 1, whose p is above 0.158."""
PRUNE_BELOW = 0.05
PRUNE_AFTER = 3
LAG_AFTER = 6

Scores = Mapping[int, float]


def differences(challenger: Scores, incumbent: Scores) -> tuple[float, ...]:
    return tuple(challenger[pair] - incumbent[pair] for pair in sorted(challenger.keys() & incumbent.keys()))


def wins(challenger: Scores, incumbent: Scores) -> bool:
    """A one-sided paired t-test. With one pair, the higher score wins."""
    return _p_of_gain(differences(challenger, incumbent)) < KEEP_BELOW


def clearly_loses(challenger: Scores, incumbent: Scores) -> bool:
    losses = differences(incumbent, challenger)
    return len(losses) >= PRUNE_AFTER and _p_of_gain(losses) < PRUNE_BELOW


def lags(challenger: Scores, incumbent: Scores) -> bool:
    """Half of the incumbent's pairs have been met, and it has gained nothing. The rest would have to gain double."""
    gains = differences(challenger, incumbent)
    return len(gains) >= max(LAG_AFTER, len(incumbent) / 2) and fmean(gains) <= 1e-12


# The path is derived anew from all trials at every proposal.
@lru_cache(maxsize=10_000)
def _p_of_gain(gains: tuple[float, ...]) -> float:
    from scipy import stats

    if not gains or fmean(gains) <= 1e-12:
        return 1.0
    if max(gains) - min(gains) <= 1e-9 * max(gains):
        return 0.0
    return float(stats.ttest_1samp(gains, 0.0, alternative="greater").pvalue)
