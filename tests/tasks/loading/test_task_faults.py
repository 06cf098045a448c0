"""Task files that are wrong: each message names the cause, the fix and the user's line."""

import pickle

import numpy as np
import pytest
from task_files import MOUNTAIN_CAR, WALKER, WALKER_ENV, elsewhere, save

from rewardsmith.errors import InputError, RewardFault, SetupError
from rewardsmith.store.cache import Store
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.start import make_simulator

TEST = "state.position >= 0.45"
ID = '"MountainCarContinuous-v0"'
CAR_FAULTS = [
    ("obs=1", "obs=7", 8, "'velocity' reads index 7, which is out of range for 2 values. Use 0 to 1"),
    ("obs=1", "obs=slice(0, 3)", 8, "index 0:3, which is out of range"),
    ("obs=1", "obs=[0, -3]", 8, "out of range"),
    ("obs=1", "obs=slice(1, 1)", 8, "is empty"),
    ("obs=1", "obs=(0, 0)", 8, "cannot be read: IndexError"),
    ("obs=1", "obs='speed'", 8, "not a Dict"),
    ("obs=1", "info='speed'", 8, "key 'speed', which is not in the `info` of any of 1,000 random steps"),
    ("obs=1", "get=lambda env: env.speed", 8, "no attribute 'speed'"),
    ("obs=1", "get=lambda env: None", 8, "NaN, infinite or None"),
    ("obs=1", "get=lambda env: [0] * 10_001", 6, "more than 10,000 numbers"),
    ("obs=1", "get=3", 8, "not a function"),
    ("obs=1", "obs=1, info='v'", 8, "exactly one of"),
    ("obs=1, ", "", 8, "exactly one of"),
    ("obs=1", "obs=1, kind='velocty'", 8, "Did you mean 'velocity'"),
    ("obs=1", "obs=1, role='target'", 8, "effector, gripper, object, goal"),
    ("obs=1", "obs=1, unit='m'", 8, "unexpected keyword argument 'unit'"),
    ('"velocity"', '"car speed"', 8, "cannot be written as `state.<name>`"),
    ('"velocity"', '"lambda"', 8, "cannot be written as `state.<name>`"),
    ('Field(obs=1, doc="per step")', "1", 8, "must be a Field"),
    (ID, '"MountainCarContinous-v0"', 4, "Did you mean 'MountainCarContinuous-v0'"),
    (ID, '"MountainCarContinuous-v7"', 4, "Did you mean 'MountainCarContinuous-v0'"),
    (ID, '"no such id!"', 4, "Cannot build the environment"),
    (ID, "__import__('gymnasium').make('CartPole-v1')", 4, "a function that builds a new environment"),
    (ID, "lambda: 3", 4, "must return one gymnasium.Env"),
    ('"Drive the car up to the flag on the right."', '" "', 5, "what the agent should do"),
    ("    goal=", "    max_steps=10**9, goal=", 5, "from 1 to 100,000"),
    ("    success=", "    score='return', success=", 10, "both `success` and `score`"),
    (TEST, "state.position >= 0.45 and state.velocity > 0", 10, "& or | for `and`"),
    (TEST, "state.position[0] >= 0.45", 10, "one value per state"),
    (TEST, "state.position > state.position.mean()", 10, "depends on the other states"),
    (TEST, "state.positon >= 0.45", 10, "Did you mean 'position'"),
    (f"lambda state: {TEST}", "'won'", 10, "key 'won', which is not in"),
    ("    goal=", "    python=3, goal=", 5, "the path of an interpreter"),
    ("    goal=", "    python='venv/bin/pyhton', goal=", 5, "no interpreter at 'venv/bin/pyhton'"),
    ("    goal=", "    python=__file__, goal=", 5, "(Permission denied). It must be Python 3.8 or newer"),
    ("    goal=", "    python='false', goal=", 5, "(it gave no answer). It must be Python"),
    ("    goal=", "    python=__import__('pinned_sim').PYTHON, goal=", 5, "import it inside the `env` function"),
    ("Task\n\n", "Task\n1 / 0\n", 2, "ZeroDivisionError"),
    ("Task\n\n", "Task\nimport not_installed_anywhere\n", 2, "Install it"),
    ("Task\n\n", "Task\nraise SystemExit(0)\n", 2, "called exit"),
    ("Task\n\n", "Task\nreturn\n", 2, "SyntaxError"),
    ("Task\n\n", "Task\nif\n", 2, "SyntaxError"),
    ("task = ", "car = ", None, "defines no `task`. Rename `car` to `task`"),
    (MOUNTAIN_CAR, "", None, "defines no `task`"),
    (MOUNTAIN_CAR, "task = 3", None, "must be a rewardsmith.Task"),
]


def fault(name, tmp_path):
    with pytest.raises(SetupError) as caught:
        describe(name, Store(tmp_path / "cache"))
    assert not (tmp_path / "cache").exists()
    return str(caught.value)


@pytest.mark.parametrize(("old", "new", "line", "says"), CAR_FAULTS, ids=[case[1] for case in CAR_FAULTS])
def test_a_wrong_task_file(tmp_path, old, new, line, says):
    name = save(tmp_path, MOUNTAIN_CAR.replace(old, new))
    message = fault(name, tmp_path)
    assert says in message
    assert message.startswith(f"{name}, line {line}: " if line else f"{name}: ")


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ("obs=1", "obs=7", 8, "'velocity' reads index 7, which is out of range for 2 values"),
        ("obs=1", "info='speed'", 8, "key 'speed', which is not in the `info` of any of 1,000 random steps"),
        ("obs=1", "get=lambda env: env.speed", 8, "no attribute 'speed'"),
        ("obs=1", "get=lambda env: None", 8, "must give a number"),
        ("obs=1", "get=lambda env: []", 8, "is empty"),
        (ID, '"MountainCarContinous-v0"', 4, "Did you mean"),
        (ID, "lambda: 3", 4, "Return one gymnasium.Env"),
        (ID, "lambda: __import__('mlflow')", 4, "No module named 'mlflow', in /"),
        (ID, "'CartPole-v1', can_terminate=False", 4, "Remove can_terminate=False"),
        (f"lambda state: {TEST}", "'won'", 10, "key 'won', which is not in"),
    ],
)
def test_a_wrong_task_in_another_interpreter(tmp_path, old, new, line, says):
    name = save(tmp_path, elsewhere(MOUNTAIN_CAR.replace(old, new)))
    message = fault(name, tmp_path)
    assert says in message and message.startswith(f"{name}, line {line}: ")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "place", "says"),
    [
        ('print("stepping")', "assert self.steps < 9, 'tired'", "walker_env.py, line 20", "tired"),
        ('print("stepping")', "self.at *= np.nan if self.steps > 3 else 1", "my_task.py, line 9", "NaN"),
        ("-1.0, False, False", "-1.0, False", "my_task.py, line 6", "terminated, truncated, info"),
        ("self.observe(), {}", "self.observe()", "my_task.py, line 6", "(observation, info)"),
        ("-1.0, False", "np.nan, False", "my_task.py, line 6", "reward is nan"),
        ('"last_move": action', '"last_move": action[: 2 - self.steps // 5]', "line 12", "changed shape"),
        ('obs="parity"', 'obs="party"', "my_task.py, line 11", "It has at, parity. Did you mean 'parity'"),
        ('("at", 0)', '("at", 2)', "my_task.py, line 10", "out of range for 2 values"),
        ("    max_steps=20,\n", "", "my_task.py, line 6", "max_steps=500"),
        ("spaces.MultiDiscrete([3, 3], start=[-1, -1])", "spaces.Tuple([spaces.Discrete(2)])", "line 6", "Wrap it as"),
        ("spaces.Discrete(2)", "spaces.Sequence(spaces.Discrete(2))", "line 6", "Box, Discrete or Dict"),
        ("STRIDE = 1", "STRIDE = = 1", "walker_env.py, line 5", "SyntaxError"),
    ],
)
@pytest.mark.parametrize("where", [str, elsewhere])
def test_a_wrong_environment(tmp_path, where, old, new, place, says):
    name = save(tmp_path, where(WALKER.replace(old, new)), walker_env=WALKER_ENV.replace(old, new))
    message = fault(name, tmp_path)
    assert f"{place}: " in message and says in message


def test_a_nan_that_only_the_policy_sees_is_found(tmp_path):
    spoil = f"lambda: gym.wrappers.TransformObservation(gym.make({ID}), lambda o: o * [1, float('nan')], None)"
    text = "import gymnasium as gym\n" + MOUNTAIN_CAR.replace(ID, spoil).replace("obs=1", "obs=0")
    assert "The observation is NaN or infinite at index 1" in fault(save(tmp_path, text), tmp_path)


def test_a_broken_promise_not_to_terminate_is_a_fault(tmp_path):
    text = MOUNTAIN_CAR.replace(ID, "'CartPole-v1', can_terminate=False")
    assert "Remove can_terminate=False" in fault(save(tmp_path, text), tmp_path)


def test_a_mended_file_loads_in_the_same_process(tmp_path):
    fault(save(tmp_path, "1 / 0\n" + MOUNTAIN_CAR), tmp_path)
    sim = make_simulator(load_task(save(tmp_path, MOUNTAIN_CAR)))
    assert np.isfinite(sim.reset(0)).all()


def test_a_missing_or_huge_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        load_task(str(tmp_path / "absent.py"))
    with pytest.raises(InputError, match="larger than the limit"):
        load_task(save(tmp_path, "#" * 2_000_000))


def test_other_errors_of_ours_pass_through_unchanged():
    error = RewardFault("shape", "wrong")
    with pytest.raises(RewardFault) as caught, setup_faults("mujoco/ant"):
        raise error
    assert caught.value is error


def test_a_fault_survives_the_trip_from_a_worker():
    fault = pickle.loads(pickle.dumps(TaskFault("is empty.", "x", field=True)))
    assert (str(fault), fault.about) == ("The field 'x' is empty.", "x")
