import numpy as np
import pytest

from rewardsmith.evaluate.benchmark import benchmark
from rewardsmith.evaluate.interval import confirmed
from rewardsmith.records.evaluation import Benchmark


def successes(count, of=20):
    flags = (1.0,) * count + (0.0,) * (of - count)
    return Benchmark(scores=flags, final=flags)


def test_touching_the_goal_and_leaving_succeeds_but_not_at_the_last_step():
    scored = benchmark([np.array([0.0, 1.0, 0.0])], "success")
    assert (scored.scores, scored.final) == ((1.0,), (0.0,))
    assert benchmark([np.array([1.0, 2.0])], "score").score == 3


def test_perfect_seeds_do_not_claim_certainty():
    result = confirmed([successes(20)] * 3)
    assert (result.mean, result.high) == (1, 1)
    assert result.low == pytest.approx(60 / (60 + 1.96**2), abs=1e-4)


def test_seeds_that_disagree_widen_the_interval():
    result = confirmed([successes(8), successes(10), successes(12)])
    margin = 4.3027 * 0.1 / 3**0.5
    assert (result.low, result.high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=1e-4)


def test_a_score_is_not_clipped_to_a_rate():
    result = confirmed([Benchmark(scores=(100.0, 100.0)), Benchmark(scores=(300.0, 300.0))])
    assert (result.low, result.high) == pytest.approx((200 - 1270.62, 200 + 1270.62), abs=0.01)
