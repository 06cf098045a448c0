import pytest
from scipy import stats

from rewardsmith.evaluate.interval import confirmed
from rewardsmith.records.evaluation import Benchmark


@pytest.mark.parametrize("successes", [0, 1, 13, 20])
def test_one_seeds_interval_is_wilsons(successes):
    flags = (1.0,) * successes + (0.0,) * (20 - successes)
    found = confirmed([Benchmark(scores=flags, final=flags)])
    assert (found.low, found.high) == pytest.approx(stats.binomtest(successes, 20).proportion_ci(method="wilson"))


def test_a_scores_interval_is_students():
    found = confirmed([Benchmark(scores=(score,)) for score in (1.0, 2.0, 6.0)])
    assert (found.low, found.high) == pytest.approx(stats.t.interval(0.95, 2, 3.0, stats.sem([1, 2, 6])))
