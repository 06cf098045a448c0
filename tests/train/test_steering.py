"""Steered trainings: they meet limits that the written weights miss, and keep every other promise of a training."""

import numpy as np
import pytest
from cart import WEAK, cart

from rewardsmith.config.resolve import resolve
from rewardsmith.records.training import Limits, TrainJob, TrainResult
from rewardsmith.sandbox.program import Program
from rewardsmith.search.setup.preflight import fitted
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import STEP_CAP, train

SMALL = {"hidden": [32, 32], "batch_size": 64, "actor_average": 256, "buffer_size": 1500}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def info(tmp_path_factory, store):
    return describe(cart(tmp_path_factory.mktemp("task")), store)


def job_on(info, **more):
    usual = {"reward": WEAK, "learner": "sac", "options": SMALL, "steps": 8000, "seed": 1, "steer": True}
    return TrainJob(task=info.ref, **usual | more)


@pytest.mark.slow
def test_steering_meets_a_limit_that_the_written_weights_miss(info, store):
    steered, _ = train(job_on(info, until_solved=True), info, store)
    assert steered.solved and steered.violation_curve[-1] < 0.01 < steered.violation_curve[0]
    assert steered.links == {"track": "speed_error", "burn": "fuel"}
    assert steered.weights["track"] == 1 and steered.weights["burn"] > 100 and steered.alive_bonus > 0
    plain, _ = train(job_on(info, until_solved=True, steer=False), info, store)
    assert not plain.solved and not plain.weights
    least = plain.violation_curve.index(min(plain.violation_curve))
    assert plain.policy_env_steps == plain.curves.env_steps[least]


@pytest.mark.slow
@pytest.mark.parametrize("learner", [{}, {"learner": "ppo", "options": {}}])
def test_a_pause_leaves_no_trace(info, store, learner):
    job = job_on(info, steps=2400, **learner)
    unbroken, _ = train(job, info, store)
    paused, _ = train(job.model_copy(update={"until": 1750}), info, store)
    assert paused.env_steps < 2400 and unbroken.weights["burn"] > 1
    assert train(job, info, store)[0] == unbroken


def test_measuring_counts_as_test_steps_and_obeys_the_cap(info, store):
    job = job_on(info, steps=640)
    whole, _ = train(job, info, store)
    assert whole.extra_steps == len(whole.violation_curve) * 4 * 20
    capped, _ = train(job, info, store, step_cap=1000)
    assert capped.cause == STEP_CAP and 900 < capped.env_steps + capped.extra_steps <= 1000


@pytest.mark.parametrize("returned", ["parts", "sum(parts.values()), parts", "sum(parts.values()) + 3 * x, parts"])
def test_the_final_code_is_the_reward_at_its_weights(info, store, returned):
    code = "def reward(state, action, next_state):\n    x = next_state.speed\n"
    code += f"    parts = {{'a': x**2, 'b': action[:, 0]}}\n    return {returned}\n"
    batch = sample(info.ref.name, store)
    with Program(code, info, Limits()) as program:
        plain = program.components(batch)
    weights = dict(zip(plain, (2.0, 0.0, 0.5), strict=False))
    with Program(TrainResult(weights=weights, alive_bonus=7).final_code(code), info, Limits()) as program:
        final = program.components(batch)
    assert list(final) == [*plain, "alive_bonus"] and (final["alive_bonus"] == 7).all()
    for name, weight in weights.items():
        np.testing.assert_allclose(final[name], weight * plain[name], atol=1e-12)


def test_the_default_method_steers_only_code_on_a_task_with_requirements(info, store):
    settings, _ = fitted(resolve(), info, store)
    assert (settings.train.steer, settings.train.learner, settings.train.steps) == (True, "sac", 300_000)
    steered = [TrainJob.of(settings.train, info.ref, reward, 0).steer for reward in (WEAK, "reference", "sparse")]
    assert steered == [True, False, False]
    assert fitted(resolve({"train.max_steps": 9000}), info, store)[0].train.steps == 9000
    plain, said = fitted(resolve(), info.model_copy(update={"requirements": ()}), store)
    assert (plain.train.steer, plain.train.steps) == (False, 120_000) and "steer" not in said


def test_a_search_that_cannot_steer_says_so(info, store):
    settings, said = fitted(resolve({"method": "mira", "train.steer": True}), info, store)
    assert not settings.train.steer and "not steered, because train.combine=learned" in said
