"""Every 95% interval that rewardsmith prints, for mean scores and their differences, and the tests that studies use.

Trainings are often all-or-nothing, so a few seeds that agree say little: if one training in five fails, three seeds
show no failure half of the time. Student's interval and the plain bootstrap then claim a certainty that is false.
The intervals here allow for trainings of a kind that the sample missed, at the lowest or highest possible score.

The method is the mid-p form of Gaffke's bound on a bounded mean. For scores of 0 or 1 it is
the mid-p binomial interval. `benchmarks/interval_coverage.py` measures how often it holds the truth.
"""

import math
import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

LEVEL = 0.95
FEWEST_UNBOUNDED = 5
"""Fewer values of a score without bounds get no interval: they say too little about its spread."""
_DRAWS = 8000
_SHORT_TAIL, _LONG_TAIL = 2.5, 10.0
"""In standard errors past the sample's extremes: what five normal, or log-normal, values need for 90% coverage."""

Bounds = tuple[float, float]
"""The lowest and the highest value that a score can take."""
RATE: Bounds = (0.0, 1.0)


class Interval(NamedTuple):
    """A mean with its confidence interval. `low` and `high` are NaN where the sample supports no interval."""

    mean: float
    low: float
    high: float


def interval(values: Iterable[float], bounds: Bounds | None = None, *, others: Iterable[float] = ()) -> Interval:
    """The mean of independent `values`, such as one score per training, with its 95% interval.

    Give `bounds` where the score has them, as a success rate does. Otherwise give `others`: what other policies
    scored on the same task, from an idle policy to the best one seen. They show how far a training can fall or
    rise, which seeds that all agree cannot.

    >>> [round(end, 2) for end in interval([1, 1, 1, 1, 1], RATE)]
    [1.0, 0.55, 1.0]
    """
    sample = np.fromiter(values, float)
    mean = float(sample.mean()) if len(sample) else math.nan
    if not len(sample) or (bounds := bounds or _assumed_bounds(sample, others)) is None:
        return Interval(mean, math.nan, math.nan)
    draws = _add_missed_value(_bootstrap_means(np.sort(sample)), len(sample), bounds, seed=0)
    return _central(mean, draws, LEVEL)


def difference(
    first: Iterable[float],
    second: Iterable[float],
    bounds: Bounds | None = None,
    *,
    others: Iterable[float] = (),
    paired: bool = False,
    level: float = LEVEL,
) -> Interval:
    """The mean of `first` minus the mean of `second`, with its interval. `first` is clearly higher if `low > 0`.

    The samples may differ in size and kind: one score per training, say, against one per episode of a fixed
    policy. With `paired`, they list the same tasks and seeds in the same order, and what the two share cancels.
    `bounds` and `others` describe the scores, as in `interval`.

    >>> difference([0.9, 1, 1, 0.95, 0.9], [1] * 4 + [0] * 16, RATE).low > 0
    True
    """
    ours, theirs = np.fromiter(first, float), np.fromiter(second, float)
    mean, seen = float(ours.mean() - theirs.mean()), [*ours, *theirs, *others]
    our_bounds, their_bounds = bounds or _assumed_bounds(ours, seen), bounds or _assumed_bounds(theirs, seen)
    if our_bounds is None or their_bounds is None:
        return Interval(mean, math.nan, math.nan)
    if paired:
        our_means, their_means = _bootstrap_means(ours), _bootstrap_means(theirs)
    else:
        # Reversing the draws gives the two samples independent weights.
        our_means, their_means = _bootstrap_means(np.sort(ours)), _bootstrap_means(np.sort(theirs))[::-1]
    our_draws = _add_missed_value(our_means, len(ours), our_bounds, seed=0)
    their_draws = _add_missed_value(their_means, len(theirs), their_bounds, seed=1)
    return _central(mean, our_draws - their_draws, level)


def describe_interval(low: float | None, high: float | None, spec: str = ".2f") -> str:
    """The interval in words, with its ends in the format `spec`.

    >>> describe_interval(0.549, 1), describe_interval(None, None)
    ('95% interval 0.55 to 1.00', 'too few seeds for an interval')
    """
    if low is None or high is None:
        return "too few seeds for an interval"
    return f"{LEVEL:.0%} interval {low:{spec}} to {high:{spec}}"


def is_constant(values: Iterable[float]) -> bool:
    """Whether the values are equal, but for rounding."""
    sample = np.fromiter(values, float)
    return bool(np.ptp(sample) <= 1e-9 * max(1.0, np.abs(sample).max()))


def sign_flip_p(differences: Iterable[float]) -> float:
    """The two-sided p of a paired permutation test. Unlike a t-test, it holds where scores pile up at 0 and 1."""
    from scipy import stats

    moved = np.array([difference for difference in differences if abs(difference) > 1e-12])
    if len(moved) < 2:
        return 1.0
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        test = stats.permutation_test(
            (moved,), np.mean, permutation_type="samples", n_resamples=9999, batch=2000, rng=0
        )
    return float(test.pvalue)


def gain_p(gains: Sequence[float]) -> float:
    """The p of a one-sided t-test that paired `gains` are above 0. It is 0 if they are positive and all equal."""
    from scipy.special import stdtr  # A climb tests after every search, and `stats.ttest_1samp` is slow.

    if not gains or (mean := np.mean(gains)) <= 1e-12:
        return 1.0
    if max(gains) - min(gains) <= 1e-9 * max(gains):
        return 0.0
    return float(stdtr(len(gains) - 1, -mean / np.std(gains, ddof=1) * math.sqrt(len(gains))))


def detectable(error: float, freedom: int, level: float, power: float) -> float:
    """The true effect that a one-sided t-test at `level` detects with the chance `power`.

    `error` is the standard error of the measured effect, and `freedom` the test's degrees of freedom.

    >>> round(detectable(0.23 * math.sqrt(2 / 85), 84, 0.025, 0.8), 3)
    0.1
    """
    from scipy.special import stdtrit

    return float(error * (stdtrit(freedom, 1 - level) + stdtrit(freedom, power))) if freedom > 0 else math.inf


def enough_pairs(pairs: int, tests: int = 1) -> bool:
    """Whether `sign_flip_p` would detect winning every pair, after correcting for so many `tests`.

    >>> enough_pairs(5), enough_pairs(6), enough_pairs(6, tests=2)
    (False, True, False)
    """
    return tests * 2 * 0.5**pairs < 1 - LEVEL


def holm(p_values: Iterable[float]) -> list[float]:
    """The p-values after Holm's correction for multiple tests. A test that could not be made (NaN) still counts."""
    # statsmodels has it too, but runs the garbage collector on each call, which takes half a second beside MLflow.
    p = np.nan_to_num(np.fromiter(p_values, float), nan=1.0)
    order = np.argsort(p)
    corrected = np.empty_like(p)
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1).tolist()


def _bootstrap_means(sample: np.ndarray) -> np.ndarray:
    """Randomly weighted means of the sample (the Bayesian bootstrap), shape (_DRAWS,)."""
    return (_dirichlet_weights(len(sample)) * sample).sum(axis=1)


@lru_cache(maxsize=8)
def _dirichlet_weights(count: int) -> np.ndarray:
    return np.random.default_rng(count).dirichlet(np.ones(count), _DRAWS)


def _add_missed_value(means: np.ndarray, count: int, bounds: Bounds, seed: int) -> np.ndarray:
    """Mixes each of the `means` of `count` values with one more value, which the sample might have missed.

    That value is the lower bound in half of the draws and the upper bound in the rest.
    """
    weights, is_upper = _missed_value_draws(count, seed)
    missed = np.where(is_upper, bounds[1], bounds[0])
    return np.clip(means + weights * (missed - means), *bounds)


@lru_cache(maxsize=32)
def _missed_value_draws(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Its weight, which is Beta(1, count), and its side. Shuffled quantiles add less noise than random draws would."""
    is_upper, rank = np.divmod(np.random.default_rng([count, seed, 1]).permutation(_DRAWS), _DRAWS // 2)
    quantiles = (rank + 0.5) / (_DRAWS // 2)
    return 1 - quantiles ** (1 / count), is_upper


def _assumed_bounds(sample: np.ndarray, others: Iterable[float]) -> Bounds | None:
    """Bounds for a score that has none: they hold every score seen, and a margin for the sample's own tails."""
    seen = [*sample, *others]
    if len(sample) < FEWEST_UNBOUNDED or is_constant(seen):
        return None
    error = sample.std(ddof=1) / math.sqrt(len(sample))
    # Other policies show how low a failed training falls. Nothing shows how high a lucky one may rise.
    below = _SHORT_TAIL if len(seen) > len(sample) else _LONG_TAIL
    return min(*seen, sample.min() - below * error), max(*seen, sample.max() + _LONG_TAIL * error)


def _central(mean: float, draws: np.ndarray, level: float) -> Interval:
    """The central `level` of the draws, widened if need be to hold the mean."""
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    return Interval(mean, float(np.minimum(low, mean)), float(np.maximum(high, mean)))
