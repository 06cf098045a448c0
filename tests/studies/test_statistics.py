import math

import numpy as np
import pandas as pd
import pytest

from rewardsmith.studies import distances, paired
from rewardsmith.studies.effects import glass_delta, variance_split
from rewardsmith.studies.intervals import holm, interval, sign_flip_p


@pytest.mark.parametrize("seeds", [3, 8])
def test_intervals_cover_at_about_their_nominal_rate(seeds):
    rng = np.random.default_rng(0)
    found = [interval(rng.beta(4, 2, seeds), (0, 1)) for _ in range(200)]
    assert 0.9 <= np.mean([low <= 2 / 3 <= high for _, low, high in found]) <= 0.99


def test_the_bootstrap_follows_skew():
    mean, low, high = interval([0, 0, 1, 1, 2, 2, 3, 20])
    assert high - mean > 2 * (mean - low) > 0


def test_equal_or_single_scores_claim_no_certainty():
    assert interval([1, 1, 1], (0, 1)) == pytest.approx((1, 0.025 ** (1 / 3), 1))
    assert math.isnan(interval([7, 7, 7]).low) and math.isnan(interval([0.5], (0, 1)).high)


def test_hand_worked_tests():
    assert sign_flip_p([1, 2, 3, 0, 0]) == pytest.approx(2 / 8)
    assert sign_flip_p([0, 0, 0]) == 1
    assert holm([0.01, 0.04, math.nan]) == pytest.approx([0.03, 0.08, 1])
    assert glass_delta(pd.Series([0, 5, 10]), pd.Series([0, 2, 4])) == 1.5


def test_only_a_clear_and_repeated_loss_is_pruned():
    incumbent = dict(enumerate([0.9, 0.5, 0.7, 0.8]))
    assert paired.clearly_loses(dict(enumerate([0.4, 0.1, 0.1])), incumbent)
    assert not paired.clearly_loses(dict(enumerate([0.0, 0.0])), incumbent)
    assert not paired.clearly_loses(dict(enumerate([0.1, 0.6, 0.1])), incumbent)


def test_variance_is_split_between_search_and_training_seeds():
    rows = pd.DataFrame({"arm": "a", "task": "t", "seed": [0, 0, 1, 1, 2, 2], "score": [0, 2, 4, 6, 8, 10]})
    [split] = variance_split(rows).to_dict("records")
    # Within: 2. The means 1, 5 and 9 vary by 16, of which 2 / 2 is the training seeds' doing.
    assert (split["training_variance"], split["search_variance"]) == pytest.approx((2, 15))
    assert math.isnan(variance_split(rows.iloc[::2]).at[0, "search_share"])


def test_candidates_shared_by_arms_count_once_in_the_correlation():
    one = pd.DataFrame({"task": "t", "seed": 0, "id": list("abcde"), "epic": [0.1, 0.2, 0.3, 0.4, None]}).assign(
        benchmark_score=[0.9, 0.5, 0.6, 0.0, 1.0]
    )
    [row] = distances.by_task(pd.concat([one.assign(arm="x"), one.assign(arm="y")]), {}).to_dict("records")
    assert (row["candidates"], row["left_out"], row["spearman"]) == (4, 1, pytest.approx(-0.8))


def test_a_trial_that_is_not_ahead_by_half_way_is_pruned():
    incumbent = dict.fromkeys(range(14), 0.5)
    level = [0.9, 0.1, 0.5, 0.5, 0.6, 0.4, 0.5]
    assert paired.lags(dict(enumerate(level)), incumbent)
    assert not paired.lags(dict(enumerate(level[:6])), incumbent)
    assert not paired.lags(dict(enumerate([*level[:6], 0.6])), incumbent)
    assert not paired.lags(dict(enumerate(level[:4])), dict.fromkeys(range(6), 0.5))
