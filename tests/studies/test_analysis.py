import math

import pandas as pd
import pytest

from rewardsmith.studies.analysis import distance_by_task, glass_delta, variance_split
from rewardsmith.studies.sampler import clearly_loses, is_behind_halfway


def test_glass_delta_is_in_deviations_of_the_control():
    assert glass_delta(pd.Series([0, 5, 10]), pd.Series([0, 2, 4])) == 1.5


def test_only_a_clear_and_repeated_loss_is_pruned():
    incumbent = dict(enumerate([0.9, 0.5, 0.7, 0.8]))
    assert clearly_loses(dict(enumerate([0.4, 0.1, 0.1])), incumbent)
    assert not clearly_loses(dict(enumerate([0.0, 0.0])), incumbent)
    assert not clearly_loses(dict(enumerate([0.1, 0.6, 0.1])), incumbent)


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
    [row] = distance_by_task(pd.concat([one.assign(arm="x"), one.assign(arm="y")]), {}).to_dict("records")
    assert (row["candidates"], row["left_out"], row["spearman"]) == (4, 1, pytest.approx(-0.8))


def test_a_trial_that_is_not_ahead_by_half_way_is_pruned():
    incumbent = dict.fromkeys(range(14), 0.5)
    level = [0.9, 0.1, 0.5, 0.5, 0.6, 0.4, 0.5]
    assert is_behind_halfway(dict(enumerate(level)), incumbent)
    assert not is_behind_halfway(dict(enumerate(level[:6])), incumbent)
    assert not is_behind_halfway(dict(enumerate([*level[:6], 0.6])), incumbent)
    assert not is_behind_halfway(dict(enumerate(level[:4])), dict.fromkeys(range(6), 0.5))
