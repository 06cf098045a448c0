from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from rewardsmith.methods.mira.combining import Gates, gated_code, loss
from rewardsmith.methods.mira.pathologies import DEAD_GATE
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import Limits, TrainJob
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train

TASK = "mujoco/inverted-pendulum"
FACTORS = """
def reward(state, action, next_state):
    return {"alive": 1.0, "misleading": -3.0 + 10 * np.abs(next_state.pole_angle)}
"""


def fitted(*columns):
    """Gates fitted to 100 episodes. Each column gives a factor's level from the outcome and from noise."""
    rng = np.random.default_rng(0)
    outcomes = rng.integers(2, size=100).astype(float)
    episodes = [
        np.array([f(outcome, rng.normal()) for f in columns]) + rng.normal(0, 0.1, (5, len(columns)))
        for outcome in outcomes
    ]
    gates = start = Gates.start([f"f{i}" for i in range(len(columns))], {})
    for _ in range(3):
        gates = gates.fitted(episodes, outcomes, start)
    return gates(np.concatenate(episodes)).mean(axis=0)


@pytest.mark.parametrize("other", [lambda outcome, noise: 2 * noise, lambda outcome, noise: 0.3 * noise - 2 * outcome])
def test_an_irrelevant_or_misleading_factor_loses_influence(other):
    useful, harmful = fitted(lambda outcome, noise: outcome + 0.3 * noise, other)
    assert harmful < 0.2 * useful


def test_a_factor_that_is_only_less_telling_is_not_switched_off():
    better, worse = fitted(lambda outcome, noise: outcome + 0.1 * noise, lambda outcome, noise: outcome + 0.4 * noise)
    assert 2 * DEAD_GATE < worse < better


def test_without_both_outcomes_the_sum_stays_plain():
    gates, episodes = Gates.start("ab", {}), list(np.random.default_rng(0).normal(size=(9, 4, 2)))
    assert np.array_equal(gates.fitted(episodes, np.zeros(9), gates)(episodes[0]), np.ones((4, 2)))


def test_the_written_out_gradient_equals_finite_differences():
    rng = np.random.default_rng(0)
    table, anchor, factors = rng.normal(0, 0.5, (3, 17)), rng.normal(0, 0.5, (3, 17)), rng.normal(size=(24, 3))
    known = (anchor, factors, factors / 2, np.arange(24) // 4, rng.normal(size=6))
    expected = approx_fprime(table.ravel(), lambda flat: loss(flat, *known)[0], 1e-7)
    assert np.allclose(loss(table.ravel(), *known)[1], expected, atol=1e-5)


def test_after_an_edit_factors_keep_their_weights_by_name():
    before = Gates.start(["kept", "dropped"], {})
    before = replace(before, table=before.table + 1)
    after = Gates.start(["added", "kept"], before.rows())
    assert after.rows()["kept"] == before.rows()["kept"]
    assert after.table[0, 0] == 0


@pytest.mark.parametrize(
    "result",
    [
        "{'a \"quoted\\' {name}': n.pole_angle, 'flag': n.cart_position > 0, 'constant': 2}",
        "n.pole_angle",
        "n.pole_angle, {}",
        "n.pole_angle + 1, {'angle': n.pole_angle, 'one': 1}",
        "n.pole_angle + n.cart_position, {'angle': n.pole_angle}",
    ],
)
def test_the_frozen_program_pays_what_training_paid(project, result):
    store, code = Store.default(), f"plain_factors = 0\ndef reward(s, a, n):\n    return {result}\n"
    info, moves = describe(TASK, store), sample(TASK, store)
    with Program(code, info, Limits()) as program:
        parts = program.components(moves)
        gates = Gates.start(list(parts), {})
        noise = np.random.default_rng(0).normal(size=gates.table.shape)
        gates = replace(gates, table=noise, mean=gates.mean + 0.1, std=gates.std / 5)
        program.load(gated_code(code, gates.rows()))
        frozen = program.components(moves)
    factors = np.column_stack([*parts.values()])
    assert list(frozen) == list(parts)
    assert np.allclose(np.column_stack([*frozen.values()]), gates(factors) * factors, atol=1e-5)


def trained(**job):
    store = Store.default()
    info = describe(TASK, store)
    return train(TrainJob(**{"task": info.ref, "reward": FACTORS, "seed": 0, "steps": 3072} | job), info, store)[0]


@pytest.mark.slow
def test_in_training_a_misleading_factor_is_turned_down_and_the_policy_gains(project):
    fixed, learned = trained(), trained(combine=True)
    assert fixed.combination is None
    assert learned.combination.gates["misleading"] < 0.5
    assert learned.combination.agreement > 0.9
    assert learned.task_curve[-1] > 3 * fixed.task_curve[-1]

    # One decision is too few to fit anything, so these gates are inherited.
    child = trained(combine=True, steps=4, start_policy=learned.policy)
    rows = [Policy(*Store.default().get_arrays(result.policy)).about["gates"] for result in (learned, child)]
    assert rows[0] == rows[1]


@pytest.mark.slow
def test_a_paused_training_resumes_exactly(project):
    whole = trained(combine=True, steps=1536)
    assert trained(combine=True, steps=1536, until=1000).env_steps == 1024
    assert trained(combine=True, steps=1536) == whole


def test_a_misleading_factor_that_drowns_the_rest_is_turned_down_too():
    useful, harmful = fitted(lambda outcome, noise: outcome + 0.3 * noise, lambda outcome, noise: noise - 20 * outcome)
    assert 20 * harmful < useful
