"""Means with 95% intervals, and verdicts on paired differences."""

import math
import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

LEVEL = 0.95
BOOTSTRAP_FROM = 6
NO_DIFFERENCE = "no detectable difference"
_TAIL = (1 - LEVEL) / 2

Bounds = tuple[float, float]


class Interval(NamedTuple):
    """NaN stands for undefined."""

    mean: float
    low: float
    high: float


def interval(values: Iterable[float], bounds: Bounds | None = None) -> Interval:
    """The mean, with a BCa bootstrap interval. `bounds` are the limits that no value can pass.

    Plain BCa is too narrow for the few seeds of a study, so its level is raised by as much as Student's
    interval exceeds the normal one (Hesterberg's expansion). A bootstrap cannot reach past the data, so
    fewer than `BOOTSTRAP_FROM` values get Student's interval itself.
    """
    from scipy import stats
    from statsmodels.stats.proportion import proportion_confint

    sample = np.sort(np.fromiter(values, float))
    n = len(sample)
    mean = float(sample.mean()) if n else math.nan
    if n < 2 or (bounds is None and is_constant(sample)):
        return Interval(mean, math.nan, math.nan)
    if bounds is not None and is_constant(sample):
        # Equal values show no spread, yet this share of all seeds could lie anywhere and have been missed.
        unseen = proportion_confint(0, n, alpha=1 - LEVEL, method="beta")[1]
        low, high = (mean + unseen * (bound - mean) for bound in bounds)
    elif n < BOOTSTRAP_FROM:
        low, high = stats.t.interval(LEVEL, n - 1, mean, stats.sem(sample))
    else:
        level = 1 - 2 * stats.norm.cdf(math.sqrt(n / (n - 1)) * stats.t.ppf(_TAIL, n - 1))
        low, high = stats.bootstrap(
            (sample,), np.mean, method="BCa", confidence_level=level, n_resamples=4999, batch=1000, rng=0
        ).confidence_interval
    floor, ceiling = bounds or (-math.inf, math.inf)
    return Interval(mean, float(max(low, floor)), float(min(high, ceiling)))


def is_constant(values: Iterable[float]) -> bool:
    sample = np.fromiter(values, float)
    return bool(np.ptp(sample) <= 1e-9 * max(1.0, np.abs(sample).max()))


def sign_flip_p(differences: Iterable[float]) -> float:
    """The two-sided p of a paired permutation test. Scores pile up at 0 and 1, which a t-test cannot bear."""
    from scipy import stats

    moved = np.array([difference for difference in differences if abs(difference) > 1e-12])
    if len(moved) < 2:
        return 1.0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        test = stats.permutation_test(
            (moved,), np.mean, permutation_type="samples", n_resamples=9999, batch=2000, rng=0
        )
    return float(test.pvalue)


def enough_pairs(pairs: int, tests: int = 1) -> bool:
    """Whether winning every pair would be detected.

    >>> enough_pairs(5), enough_pairs(6), enough_pairs(6, tests=2)
    (False, True, False)
    """
    return tests * 2 * 0.5**pairs < 1 - LEVEL


def holm(p_values: Iterable[float]) -> list[float]:
    """Corrected for being many. A test that could not be made (NaN) still counts as one."""
    from statsmodels.stats.multitest import multipletests

    p = np.nan_to_num(np.fromiter(p_values, float), nan=1.0)
    return multipletests(p, method="holm")[1].tolist() if len(p) else []


def verdict(effect: float, p: float) -> str:
    if not p < 1 - LEVEL:
        return NO_DIFFERENCE
    return "better" if effect > 0 else "worse"
