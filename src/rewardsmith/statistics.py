"""95% confidence intervals for mean scores and their differences. Every interval that rewardsmith prints is from here.

Trainings are often all-or-nothing, so a few seeds that agree say little: if one training in five fails, three seeds
show no failure half of the time. Student's interval and the plain bootstrap then claim a certainty that is false.
The intervals here allow for trainings of a kind that the sample missed, at the lowest or highest possible score.

The method is the mid-p form of Gaffke's bound on a bounded mean. For scores of 0 or 1 it is
the mid-p binomial interval. `benchmarks/interval_coverage.py` measures how often it holds the truth.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

LEVEL = 0.95
FEWEST_UNBOUNDED = 5
"""Fewer values of a score without bounds get no interval: they say too little about its spread."""
_DRAWS = 4000
_SHORT_TAIL, _LONG_TAIL = 2.5, 7.0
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
    return _central(mean, _plausible_means(sample, bounds, others), LEVEL)


def difference(
    first: Iterable[float],
    second: Iterable[float],
    bounds: Bounds | None = None,
    *,
    others: Iterable[float] = (),
    level: float = LEVEL,
) -> Interval:
    """The mean of `first` minus the mean of `second`, with its interval. `first` is clearly higher if `low > 0`.

    The samples may differ in size and kind: one score per training, say, against one per episode of a fixed
    policy. `bounds` and `others` describe the scores, as in `interval`.

    >>> difference([0.9, 1, 1, 0.95, 0.9], [1] * 4 + [0] * 16, RATE).low > 0
    True
    """
    ours, theirs = np.fromiter(first, float), np.fromiter(second, float)
    seen = [*ours, *theirs, *others]
    our_means, their_means = _plausible_means(ours, bounds, seen), _plausible_means(theirs, bounds, seen)
    # Shuffled, because samples of one size get the same weights, and the two means must vary independently.
    gaps = our_means - np.random.default_rng(1).permutation(their_means)
    return _central(float(ours.mean() - theirs.mean()), gaps, level)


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


def _plausible_means(sample: np.ndarray, bounds: Bounds | None, others: Iterable[float]) -> np.ndarray:
    """Draws of what the true mean could be, shape (2 * _DRAWS,). All are NaN if the sample supports no interval.

    Each is a randomly weighted mean of the sample and of one value that it missed: the lower bound in half of the
    draws, and the upper bound in the rest.
    """
    bounds = bounds or _assumed_bounds(sample, others)
    if bounds is None or not len(sample):
        return np.full(2 * _DRAWS, math.nan)
    weights, missed = _weights(len(sample))
    observed = (weights * np.sort(sample)).sum(axis=1)
    return np.concatenate([np.clip(observed + missed * (bound - observed), *bounds) for bound in bounds])


def _assumed_bounds(sample: np.ndarray, others: Iterable[float]) -> Bounds | None:
    """Bounds for a score that has none: they hold every score seen, and a margin for the sample's own tails."""
    seen = [*sample, *others]
    if len(sample) < FEWEST_UNBOUNDED or is_constant(seen):
        return None
    error = sample.std(ddof=1) / math.sqrt(len(sample))
    # Other policies show how low a failed training falls. Nothing shows how high a lucky one may rise.
    below = _SHORT_TAIL if len(seen) > len(sample) else _LONG_TAIL
    return min(*seen, sample.min() - below * error), max(*seen, sample.max() + _LONG_TAIL * error)


@lru_cache(maxsize=16)
def _weights(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Uniform Dirichlet weights: how `count` values share theirs, shape (_DRAWS, count), and the missed value's."""
    weights = np.random.default_rng(0).dirichlet(np.ones(count), _DRAWS)
    # Evenly spaced quantiles of Beta(1, count) add less noise than random draws would.
    quantiles = (np.arange(_DRAWS) + 0.5) / _DRAWS
    return weights, 1 - quantiles ** (1 / count)


def _central(mean: float, draws: np.ndarray, level: float) -> Interval:
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
    return Interval(mean, float(np.minimum(low, mean)), float(np.maximum(high, mean)))
