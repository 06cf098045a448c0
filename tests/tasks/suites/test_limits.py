"""The built-in tasks with requirements."""

import runpy
from contextlib import closing

import numpy as np
import pytest

from rewardsmith import api
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.suites.quadruped_env import Quadruped


@pytest.mark.parametrize("name", ["quadruped/walk", "limits/hopper"])
def test_only_the_speed_is_missed_by_doing_nothing(name):
    info = describe(name, Store.default())
    assert [each.name for each in info.requirements if not each.idle_meets] == ["speed_error"]
    assert all(each.doc for each in (*info.requirements, *info.fields))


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
@pytest.mark.parametrize("name", ["quadruped/walk", "limits/hopper"])
def test_an_export_measures_the_requirements(tmp_path, name):
    (tmp_path / "fast.py").write_text("def reward(state, action, next_state):\n    return -next_state.speed_error\n")
    [path] = api.export(tmp_path / "fast.py", tmp_path / "exported.py", task=name)
    with closing(runpy.run_path(str(path))["make_env"]()) as env:
        env.reset(seed=0)
        _, reward, _, _, info = env.step(np.zeros(env.action_space.shape))
    assert reward == -info["requirement_measures"]["speed_error"] == pytest.approx(-1, abs=0.2)
