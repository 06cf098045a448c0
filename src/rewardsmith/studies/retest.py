"""How a climb allows for its own luck: a trial that leads must beat the incumbent again, on fresh seeds.

The first test, on the climb's own seeds, is lenient and only picks leaders. The re-tests share one allowance for
error, so the chance of keeping a useless change does not grow with the number of trials.
`benchmarks/climb_power.py` measures that chance, and how often a real gain is found.
"""

import math
from collections.abc import Sequence

from rewardsmith.records.base import derive_seed
from rewardsmith.statistics import detectable, gain_p
from rewardsmith.studies.sampler import KEEP_BELOW
from rewardsmith.studies.spec import ClimbStudy

FALSE_GAINS = 0.1
"""The highest chance that any of the re-tests against one incumbent passes by luck."""
STAGE_POWER = 0.94
"""Each of the two tests is sized for this. With pruning, a gain then passes both at least four times in five."""
PRUNE_BELOW = 0.02
PRUNE_AFTER = 3
LAG_AFTER = 6
_MANY = 10**6


def is_hopeless(gains: Sequence[float], pairs: int) -> bool:
    """Whether a test of so many `pairs` can stop: the `gains` so far show a clear loss, or no lead by half-way."""
    if len(gains) >= max(LAG_AFTER, pairs / 2) and sum(gains) <= 1e-12:
        return True
    return len(gains) >= PRUNE_AFTER and gain_p([-gain for gain in gains]) < PRUNE_BELOW


def retest_level(attempt: int) -> float:
    """The p that the `attempt`th re-test against one incumbent must go below. These add up to `FALSE_GAINS`.

    >>> [round(retest_level(attempt), 3) for attempt in (1, 2, 3)]
    [0.05, 0.017, 0.008]
    """
    return FALSE_GAINS / (attempt * (attempt + 1))


def retest_size(study: ClimbStudy, attempt: int) -> int:
    """The number of seeds that makes a re-test as sensitive as the first test, at its stricter level."""
    level = retest_level(attempt)
    growth = (detectable(1, _MANY, level, STAGE_POWER) / detectable(1, _MANY, KEEP_BELOW, STAGE_POWER)) ** 2
    fewest_pairs = math.floor(-math.log2(level)) + 1
    return math.ceil(max(growth * len(study.seeds), fewest_pairs / len(study.tasks)))


def retest_seeds(study: ClimbStudy, incumbent: int, attempt: int) -> tuple[int, ...]:
    """The seeds of the `attempt`th re-test against the trial numbered `incumbent`.

    All of its re-tests begin with the same seeds, so its searches there run only once. That is sound, because
    leaders are picked on other seeds. A new incumbent was picked on these, so it gets new ones.
    """
    return tuple(derive_seed("re-test", study.seeds[0], incumbent, n) for n in range(retest_size(study, attempt)))


def retest_p(gains: Sequence[float]) -> float:
    """The p of a one-sided paired t-test, but no less than the chance of winning so many tosses of a coin.

    Without that floor, two equal gains would count as proof.
    """
    return max(gain_p(gains), 0.5 ** sum(abs(gain) > 1e-12 for gain in gains))


def detectable_gain(pairs: int, deviation: float) -> float:
    """The smallest gain that four climbs in five keep, once a trial on so many pairs of task and seed tries it."""
    return detectable(deviation * math.sqrt(2 / pairs), pairs - 1, KEEP_BELOW, STAGE_POWER)
