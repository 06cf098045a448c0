"""Environments as people really write them."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliders import slider
from task_files import elsewhere

from rewardsmith import api
from rewardsmith.errors import InputError, SetupError
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.start import make_simulator

ONE_OBJECT = "only = Slider()\nOdd = lambda: only"
ONE_WORLD = """
WORLD = {"x": 0.0}
class Odd(Slider):
    x = property(lambda self: WORLD["x"], lambda self, value: WORLD.update(x=value))
"""
ONE_CONNECTION = """
class Odd(Slider):
    is_open = False
    def __init__(self):
        assert not Odd.is_open, "already connected"
        Odd.is_open = True
    def close(self):
        Odd.is_open = False
"""
INTEGERS = "class Odd(Slider):\n    action_space = gym.spaces.Box(-1, 1, (1,), np.int64)"
HUGE_BOUNDS = """
class Odd(Slider):
    action_space = gym.spaces.Box(-np.finfo(np.float32).max, np.finfo(np.float32).max, (1,), np.float32)
    def step(self, action):
        assert abs(action[0]) < 100
        self.x += 0.05 * float(action[0])
        return super().step([0])
"""
SWITCHES = """
class Odd(Slider):
    action_space = gym.spaces.MultiBinary(2)
    def step(self, action):
        assert self.action_space.contains(action)
        return super().step([action[0] - action[1]])
"""
VERDICT_AT_END = """
class Odd(Slider):
    def step(self, action):
        step = super().step(action)
        return *step[:4], {"is_success": self.goal > 0} if self.t == 40 else {}
"""
ARGUMENTS = """
class Odd(Slider):
    def __init__(self, gain):
        self.gain = gain
    def step(self, action):
        return super().step(self.gain * action)
"""


@pytest.fixture(params=[str, elsewhere])
def odd(request, project):
    """Writes a task on the class `Odd`, for this interpreter and for another."""

    def write(code, **arguments):
        path = Path(slider(project, code, env="Odd", **arguments))
        path.write_text(request.param(path.read_text()))
        return str(path)

    return write


def first_move(name, *action):
    with closing(make_simulator(load_task(name))) as sim:
        sim.reset(0)
        return sim.step(np.array(action))[0][0]


@pytest.mark.slow
@pytest.mark.parametrize("code", [ONE_WORLD, ONE_CONNECTION, INTEGERS, HUGE_BOUNDS], ids=range(4))
def test_it_learns(project, code):
    steps = 12_000 if code is INTEGERS else 4000  # Rounding leaves a young policy standing short of the goal.
    task = slider(project, code, env="Odd")
    assert api.train("gap.py", task, steps=steps, settings={"train.learner": "ppo"}).score > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "why"), [(ONE_OBJECT, "same object"), (ONE_WORLD, "disturbs"), (ONE_CONNECTION, "cannot be opened")]
)
def test_environments_that_cannot_run_side_by_side_are_found(project, code, why):
    name = slider(project, code, env="Odd")
    assert why in describe(name, Store.default()).alone
    with pytest.raises(InputError, match=r"one environment at a time.*num_envs"):
        api.train("sparse", name, settings={"train.options.num_envs": 2})


def test_a_shared_world_is_told_from_separate_ones(odd):
    assert describe(odd(ONE_WORLD), Store.default()).alone
    assert not describe(odd("Odd = Slider"), Store.default()).alone


def test_integer_actions_are_rounded(odd):
    assert [first_move(odd(INTEGERS), action) for action in (0.9, 0.4, -0.6)] == [0.05, 0, -0.05]


def test_huge_bounds_are_none(odd):
    action = describe(odd(HUGE_BOUNDS), Store.default()).action
    assert action.low == action.high == (None,)


def test_multi_binary_actions(odd):
    assert first_move(odd(SWITCHES), 0.0, 1.0) == -0.05


def test_constructor_arguments(odd):
    assert first_move(odd(ARGUMENTS, env_kwargs={"gain": 0.5}), 1.0) == 0.025


def test_constructor_arguments_reach_a_registered_environment(project):
    task = load_task(slider(project, env="'Pendulum-v1'", env_kwargs={"g": 3.7, "render_mode": "human"}))
    assert (task.make_env().unwrapped.g, task.make_env().render_mode) == (3.7, None)


@pytest.mark.slow
def test_success_reported_only_at_the_end_counts(odd):
    name = odd(VERDICT_AT_END, success="'is_success'")
    cut_short = {"train.options.episode_steps": 10}
    result = api.train("sparse", name, steps=200, settings=cut_short)
    assert 0 < result.score == result.final_step < 1


@pytest.mark.parametrize(
    "method",
    ["def reset(self): return super().reset()[0]", "def step(self, action): return super().step(action)[:3] + ({},)"],
)
def test_the_old_interface_is_named_with_its_wrapper(odd, method):
    with pytest.raises(SetupError, match=r"old interface.*GymV21CompatibilityV0"):
        describe(odd(f"class Odd(Slider):\n    {method}"), Store.default())


@pytest.mark.slow
def test_what_c_code_prints_stays_out_of_json(project):
    code = "import ctypes, os\nos.write(1, b'banner')\nctypes.CDLL(None).puts(b'buffered')"
    command = ["verify", "gap.py", "--task", slider(project, code), "--json"]
    done = subprocess.run([sys.executable, "-m", "rewardsmith", *command], capture_output=True, text=True)
    assert json.loads(done.stdout)[0]["ok"] and "banner" in done.stderr and "buffered" in done.stderr
