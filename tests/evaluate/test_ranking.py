import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardsmith.evaluate.preferences import bradley_terry, elo
from rewardsmith.records.evaluation import Preference


def games(*results):
    return [Preference(first=first, second=second, share=share) for first, second, share in results]


def test_three_wins_to_one_is_a_gap_of_ln_3():
    strength = bradley_terry(games(("a", "b", 1), ("a", "b", 1), ("b", "a", 0), ("b", "a", 1)), ridge=0)
    assert strength == pytest.approx({"a": math.log(3) / 2, "b": -math.log(3) / 2})


def test_the_ridge_keeps_an_unbeaten_policy_finite():
    strength = bradley_terry(games(("a", "b", 1), ("b", "c", 1)))
    assert 5 > strength["a"] > strength["b"] > strength["c"]


def test_a_cycle_ties_exactly():
    assert bradley_terry(games(("a", "b", 1), ("b", "c", 1), ("c", "a", 1))) == dict.fromkeys("abc", 0)


def test_elo_by_hand():
    assert elo(games(("a", "b", 1))) == {"a": 1516, "b": 1484}
    # With a lead of 32 the expected share is 0.5459, so a draw costs 32 x 0.0459.
    assert elo(games(("a", "b", 1), ("a", "b", 0.5))) == pytest.approx({"a": 1514.53, "b": 1485.47}, abs=0.01)


@pytest.mark.parametrize("rate", [bradley_terry, elo])
def test_an_unreadable_verdict_is_not_a_loss(rate):
    assert rate(games(("a", "b", 1), ("a", "c", None))) == rate(games(("a", "b", 1)))
    assert rate(games(("a", "c", None))) == {}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*map(st.sampled_from, ("abcde", "abcde", (0, 0.25, 0.5, 1)))), max_size=40))
def test_bradley_terry_is_the_optimum_in_any_order(results):
    strength = bradley_terry(games(*results), ridge=0.01)
    slope = {id: -0.01 * value for id, value in strength.items()}
    for first, second, share in results:
        surprise = share - 1 / (1 + math.exp(strength[second] - strength[first]))
        slope[first] += surprise
        slope[second] -= surprise
    assert slope == pytest.approx(dict.fromkeys(strength, 0), abs=1e-6)
    assert bradley_terry(games(*reversed(results)), ridge=0.01) == strength
