import pytest

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.search.finish.confirm import confirmed


def successes(count, of=20):
    flags = (1.0,) * count + (0.0,) * (of - count)
    return Benchmark(scores=flags, final=flags)


@pytest.mark.parametrize("seeds", [1, 3, 5, 14])
def test_perfect_seeds_leave_room_for_trainings_that_fail(seeds):
    found = confirmed([successes(20)] * seeds)
    assert (found.mean, found.high) == (1, 1)
    assert found.low == pytest.approx(0.05 ** (1 / seeds), abs=0.003)


def test_five_good_trainings_are_clearly_above_a_half_and_above_five_failures():
    good, failed = confirmed([successes(n) for n in (18, 19, 20, 18, 20)]), confirmed([successes(0)] * 5)
    assert good.low > 0.5 > failed.high


def test_more_episodes_do_not_stand_in_for_more_trainings():
    assert confirmed([successes(1000, of=1000)] * 3).low == confirmed([successes(5, of=5)] * 3).low


def test_a_score_leaves_room_for_a_training_that_does_no_better_than_an_idle_policy():
    found = confirmed([Benchmark(scores=(-150.0, -150.0))] * 5, others=[-1200.0])
    assert (found.low, found.high) == pytest.approx((-1200 + 1050 * 0.05**0.2, -150), abs=2)


@pytest.mark.parametrize(("seeds", "others"), [(4, [20.0]), (14, [])])
def test_a_score_gets_no_interval_from_too_few_seeds_or_without_other_policies_scores(seeds, others):
    found = confirmed([Benchmark(scores=(3000.0 + seed,)) for seed in range(seeds)], others)
    assert (found.low, found.high) == (None, None) and found.mean > 3000
