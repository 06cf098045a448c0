"""The built-in tasks with requirements."""

import runpy
from contextlib import closing

import numpy as np
import pytest

from rewardsmith import api
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.suites.limits import adroit_pen
from rewardsmith.tasks.suites.quadruped_env import Quadruped

GOALS = {
    "quadruped/walk": ["speed_error"],
    "quadruped/commands": ["speed_error", "turn_error"],
    "quadruped/trot": ["speed_error", "trot"],
    "quadruped/jump": ["peak"],
    "limits/hopper": ["speed_error"],
    "limits/walker": ["speed_error"],
    "limits/ant": ["speed_error"],
    "limits/backflip": ["turn_error", "head_room"],
    "limits/push": [],  # Its success test states the goal.
    "limits/pen": ["angle_error"],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", GOALS)
def test_only_the_goal_is_missed_by_doing_nothing(name):
    info = describe(name, Store.default())
    assert [each.name for each in info.requirements if not each.idle_meets] == GOALS[name]
    assert all(each.doc for each in (*info.requirements, *info.fields))


def test_dropping_the_pen_ends_the_episode():
    with closing(adroit_pen()) as env:
        env.reset(seed=0)
        assert not env.step(np.zeros(24))[2]
        env.unwrapped.data.qpos[-6:-3] += 0.2
        assert env.step(np.zeros(24))[2]


def test_a_quadruped_moves_alike_alone_and_beside_copies_that_are_reset():
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 3, 12))
    with closing(Quadruped(1)) as alone, closing(Quadruped(3)) as batch:
        alone.reset(seed=7)
        batch.reset(seed=[1, 7, 2])
        for step in actions:
            np.testing.assert_array_equal(alone.step(step[1:2])[0][0], batch.step(step)[0][1])
            batch.reset(options={"reset_mask": [True, False, False]})


def test_a_standing_quadruped_carries_its_weight_on_its_feet():
    with closing(Quadruped(1)) as env:
        env.reset(seed=0)
        for _ in range(100):
            _, _, fallen, _, info = env.step(np.zeros((1, 12)))
        assert info["foot_forces"].sum() == pytest.approx(9.81 * env.model.body_mass.sum(), rel=0.01)
    assert not fallen[0] and info["foot_contact"].all() and not info["knee_contact"].any()
    assert info["tilt"][0] < 0.05 and np.abs(info["velocity"]).max() < 0.05  # It still sways a little.


@pytest.mark.slow
def test_an_export_measures_the_force_on_the_gripper(tmp_path):
    (tmp_path / "soft.py").write_text("def reward(state, action, next_state):\n    return -next_state.force\n")
    [path] = api.export(tmp_path / "soft.py", tmp_path / "exported.py", task="limits/push")
    with closing(runpy.run_path(str(path))["make_env"]()) as env:
        env.reset(seed=0)
        rewards = [env.step(np.array([0, 0, -1, 0], np.float32))[1] for _ in range(50)]
    assert rewards[0] == 0 and rewards[-1] < -1  # From the air down onto the table.


@pytest.mark.slow
def test_an_export_measures_the_pen(tmp_path):
    (tmp_path / "turn.py").write_text("def reward(state, action, next_state):\n    return -next_state.angle_error\n")
    [path] = api.export(tmp_path / "turn.py", tmp_path / "exported.py", task="limits/pen")
    with closing(runpy.run_path(str(path))["make_env"]()) as env:
        env.reset(seed=0)
        obs, reward, *_ = env.step(np.zeros(24, np.float32))
    assert np.cos(reward) == pytest.approx(obs[33:36] @ obs[36:39])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["quadruped/walk", "limits/hopper"])
def test_an_export_measures_the_requirements(tmp_path, name):
    (tmp_path / "fast.py").write_text("def reward(state, action, next_state):\n    return -next_state.speed_error\n")
    [path] = api.export(tmp_path / "fast.py", tmp_path / "exported.py", task=name)
    with closing(runpy.run_path(str(path))["make_env"]()) as env:
        env.reset(seed=0)
        _, reward, _, _, info = env.step(np.zeros(env.action_space.shape))
    assert reward == -info["requirement_measures"]["speed_error"] == pytest.approx(-1, abs=0.2)
