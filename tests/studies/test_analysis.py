import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.task import RequirementInfo
from rewardsmith.statistics import RATE, difference
from rewardsmith.studies.analysis import distance_by_task, variance_split
from rewardsmith.studies.factorial import two_level_design
from rewardsmith.studies.grading import grades
from rewardsmith.studies.power import detectable_difference
from rewardsmith.studies.retest import is_hopeless, retest_level, retest_p


def test_only_a_clear_and_repeated_loss_is_pruned():
    assert is_hopeless([-0.5, -0.4, -0.6], 20)
    assert not is_hopeless([-0.9, -0.5], 20)
    assert not is_hopeless([-0.8, 0.1, -0.6], 20)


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
    level = [0.4, -0.4, 0, 0, 0.1, -0.1, 0]
    assert is_hopeless(level, 14)
    assert not is_hopeless(level[:6], 14)
    assert not is_hopeless([*level[:6], 0.1], 14)
    assert not is_hopeless(level[:4], 6)


def test_a_few_equal_gains_are_no_proof_and_all_retests_share_one_allowance():
    assert retest_p([1, 1, 0, 0, 0, 0]) == 0.25
    gains = [0.3, -0.1, 0.2, 0.4, -0.2, 0.1, 0.3]
    assert retest_p(gains) == pytest.approx(stats.ttest_1samp(gains, 0, alternative="greater").pvalue)
    assert sum(map(retest_level, range(1, 10_000))) < 0.1


@pytest.mark.parametrize(("factors", "arms"), [(1, 2), (4, 8), (7, 16), (16, 32)])
def test_no_factor_of_a_design_is_mixed_up_with_another_or_with_a_pair_of_others(factors, arms):
    signs = 2 * two_level_design(factors, arms) - 1
    assert np.array_equal(signs.T @ signs, arms * np.eye(factors)) and not signs.sum(axis=0).any()
    assert not np.einsum("ri,rj,rk->ijk", signs, signs, signs).any()


def test_an_episode_is_graded_by_its_worst_requirement_its_success_and_how_long_it_lasted():
    limits = [RequirementInfo(name="slip", field="slip", max=0.1), RequirementInfo(name="top", field="top", min=2)]
    episodes = Benchmark(
        scores=(1, 0, 0, 0, 0),
        requirements={"slip": (0.05, 0.2, 0.11, 0.05, 0.05), "top": (3, 1.5, 1, 3, 3)},
        terminated=(False, False, False, True, False),
        lasted=(1, 1, 1, 0.4, 1),
    )
    assert grades(episodes, limits) == pytest.approx((1, 0.5, 2 / 3, 0.2, 1))
    assert grades(episodes.model_copy(update={"success": (1, 1, 1, 0, 0)}), limits)[3:] == (0, 0)


@pytest.mark.parametrize("pairs", [12, 90])
def test_the_stated_difference_is_detected_by_about_four_intervals_in_five(pairs):
    rng, effect = np.random.default_rng(0), detectable_difference(pairs, 0.23)

    def scores(mean):
        size = mean * (1 - mean) / 0.23**2 - 1
        return rng.beta(mean * size, (1 - mean) * size, pairs)

    found = [difference(scores(0.5 + effect / 2), scores(0.5 - effect / 2), RATE, paired=True) for _ in range(200)]
    assert 0.75 <= np.mean([each.low > 0 for each in found]) <= 0.92
