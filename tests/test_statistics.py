import math
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rewardsmith.statistics import RATE, difference, holm, interval, sign_flip_p

SIMULATION = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "interval_coverage.py"))


def outcomes(worked, of):
    return [1] * worked + [0] * (of - worked)


@pytest.mark.parametrize("seeds", [1, 2, 3, 5, 8, 14, 30])
def test_all_or_nothing_trainings_are_covered_at_every_failure_rate(seeds):
    rates = np.linspace(0, 1, 201)
    coverage = np.zeros_like(rates)
    for worked in range(seeds + 1):
        _, low, high = interval(outcomes(worked, seeds), RATE)
        coverage += stats.binom.pmf(worked, seeds, rates) * ((low <= rates) & (rates <= high))
    assert coverage.min() >= 0.9 and coverage.mean() >= 0.95


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("seeds", [1, 2, 3, 5, 8])
def test_a_difference_between_all_or_nothing_rewards_is_covered_at_every_two_failure_rates(seeds, paired):
    ours, theirs = np.meshgrid(np.linspace(0, 1, 41), np.linspace(0, 1, 41))
    coverage = np.zeros_like(ours)
    # How many seeds worked for both rewards, for ours only, for theirs only, and for neither.
    kinds = np.array([(1, 1), (1, 0), (0, 1), (0, 0)])
    chances = np.stack([ours * theirs, ours * (1 - theirs), (1 - ours) * theirs, (1 - ours) * (1 - theirs)], axis=-1)
    for counts in (counts for counts in np.ndindex(*[seeds + 1] * 4) if sum(counts) == seeds):
        _, low, high = difference(*kinds.repeat(counts, axis=0).T, RATE, paired=paired)
        orders = math.factorial(seeds) / math.prod(map(math.factorial, counts))
        coverage += orders * (chances**counts).prod(axis=-1) * ((low <= ours - theirs) & (ours - theirs <= high))
    assert coverage.min() >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in SIMULATION["FAMILIES"] if "all or nothing" not in name])
def test_every_simulated_scenario_is_covered_on_five_seeds(family):
    for scenario in SIMULATION["FAMILIES"][family]:
        coverage, _ = SIMULATION["mean_coverage"](scenario, seeds=5, samples=200)
        assert coverage >= 0.9


def test_many_seeds_give_about_students_width():
    rates = np.random.default_rng(0).beta(4, 2, 200)
    _, low, high = interval(rates, RATE)
    assert high - low == pytest.approx(2 * 1.97 * stats.sem(rates), rel=0.15)


def test_a_good_reward_on_five_seeds_beats_an_idle_policys_episodes_and_a_useless_one_does_not():
    idle = outcomes(4, of=20)
    assert difference([0.9, 0.9, 0.9, 0.9, 0.9], idle, RATE).low > 0
    assert difference([0.3, 0.2, 0.25, 0.3, 0.3], idle, RATE).low < 0


def test_pairing_removes_what_tasks_share():
    tasks = np.linspace(0, 0.88, 60)
    assert difference(tasks + 0.08, tasks, RATE, paired=True).low > 0 > difference(tasks + 0.08, tasks, RATE).low


@pytest.mark.parametrize(("values", "others"), [([], [0, 9]), ([1, 2, 3, 4], [0, 9]), ([7] * 5, [7])])
def test_a_score_without_bounds_gets_no_interval_from_too_little(values, others):
    _, low, high = interval(values, others=others)
    assert math.isnan(low) and math.isnan(high)


def test_hand_worked_tests():
    assert sign_flip_p([1, 2, 3, 0, 0]) == pytest.approx(2 / 8)
    assert sign_flip_p([0, 0, 0]) == 1
    assert holm([0.01, 0.04, math.nan]) == pytest.approx([0.03, 0.08, 1])


def test_holm_agrees_with_statsmodels():
    from statsmodels.stats.multitest import multipletests

    p = [0.04, 0.001, 0.6, 0.03, 0.03, 0.9, 0.011]
    assert holm(p) == multipletests(p, method="holm")[1].tolist()
    assert holm([]) == []


def test_an_interval_needs_no_scipy():
    program = "import sys, rewardsmith.statistics as s; s.interval([0, 1], s.RATE); assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
