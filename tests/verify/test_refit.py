import re

import numpy as np
import pytest
from toy_rewards import LIMITS, TASK, batch, reward

from rewardsmith.methods.r_star.literals import rewrite, tunable
from rewardsmith.methods.r_star.refit import label_segments, refit
from rewardsmith.records.arrays import Episode
from rewardsmith.sandbox.program import Program

EPISODES = [Episode(seed, batch(51, seed).state, batch(50, seed).action) for seed in range(6)]
NEAR = reward("return -np.linalg.norm(next_state.hand - next_state.goal, axis=1)")
FAST, SLOW, SILENT = (reward(f"return {sign} * next_state.speed") for sign in (1, -1, 0))


def label(critics, episodes=EPISODES):
    return label_segments(critics, episodes, TASK, LIMITS, np.random.default_rng(0))


def fit(code, pairs):
    return refit(code, pairs, TASK, LIMITS, np.random.default_rng(0))


@pytest.fixture(scope="module")
def pairs():
    return label([NEAR])


def faster(pairs):
    return [pair.better.next_state[:, 6].sum() > pair.worse.next_state[:, 6].sum() for pair in pairs]


@pytest.mark.slow
def test_agreement_relaxes_only_as_far_as_needed():
    assert faster(label([FAST, FAST, NEAR])) == [True] * len(label([FAST, NEAR]))
    assert faster(label([FAST, SLOW, FAST, SLOW, FAST])) == [True] * 100
    assert label([FAST, SLOW, SILENT]) == []


def test_broken_critics_and_short_episodes_give_no_votes():
    assert faster(label([FAST, reward("return state.x")])) == [True] * 100
    assert label([FAST], [Episode(0, batch(5).state, batch(4).action)]) == label([]) == []


def test_a_wrong_sign_is_repaired_and_only_numbers_change(pairs):
    code = reward(
        "d = np.linalg.norm(next_state.hand - next_state.goal, axis=1)  # é",
        "return {'θ': 2 * d, 'effort': -0.5 * action[:, 0] ** 2}",
    )
    fitted = fit(code, pairs)
    assert "'θ': -" in fitted and "axis=1)" in fitted and "[:, 0] ** 2}" in fitted
    assert re.sub(r"-?[\d.]+(e-\d+)? \*", "", fitted) == re.sub(r"-?[\d.]+ \*", "", code)
    with Program(fitted, TASK, LIMITS) as program:
        assert np.mean([program.total(p.better).sum() > program.total(p.worse).sum() for p in pairs]) > 0.9
    assert fit(code, pairs) == fitted


def test_nothing_gained_changes_nothing(pairs):
    for code in (NEAR.replace("-np", "-3.0 * np"), NEAR, reward("return 2.0 * state.x")):
        assert fit(code, pairs) == code
    assert fit(FAST, []) == FAST


def test_which_numbers_are_tuned():
    code = reward(
        "d = np.linalg.norm(state.hand[:, 0:2 * 1], 2.0, axis=-1) ** P + np.power(action[:, I], 3.0)",
        "return W * np.exp(-d / 0.25) - 4 * (d < R) / (S + 1e-8) + 2.0 ** d + (d == 1.0)",
        top="P = 2.0\nI = 1\nW = -1.5\nR = 0.05\nS = 7.0\ndef observation(s):\n    return 0.3 * S * s.hand\n",
    )
    found = tunable(code)
    assert [(x.value, x.is_weight) for x in found] == [(-1.5, True), (0.05, False), (0.25, False), (4, True)]
    assert rewrite(code, found, [1.23456, 0.05, 0.25, -4]) == code.replace("-1.5", "1.235").replace("- 4", "- -4.0")
