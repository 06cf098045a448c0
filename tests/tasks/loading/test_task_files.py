"""Task files that are right: loading, describing, and what an edit invalidates."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from task_files import LAKE, MOUNTAIN_CAR, WALKER, WALKER_ENV, install, save

from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading import fingerprint
from rewardsmith.tasks.loading.catalog import load_task, task_files, task_names, task_ref
from rewardsmith.tasks.sim import describe as describing
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.start import make_simulator


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


def test_the_mountain_car_is_described(tmp_path, store, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "my tasks", MOUNTAIN_CAR, "car 1.py")
    info = describe("my tasks/car 1.py", store)
    assert info.ref.name == "my tasks/car 1.py"
    assert [(f.name, f.shape, f.kind, f.source) for f in info.fields] == [
        ("position", (), "position", "obs[0]"),
        ("velocity", (), "velocity", "obs[1]"),
    ]
    assert -1.2 <= info.fields[0].low < -0.5 < info.fields[0].high
    assert (info.action.kind, info.action.low, info.observation_size) == ("box", (-1,), 2)
    assert (info.measure, info.episode_steps, info.can_terminate) == ("success", 999, True)
    assert "last step" in info.measure_doc and "0.45" not in info.model_dump_json(exclude={"fields", "ref"})
    assert not list(tmp_path.rglob("__pycache__"))


def test_every_source_of_a_field_and_nothing_on_stdout(tmp_path, store, capsys):
    name = save(tmp_path, WALKER, walker_env=WALKER_ENV)
    info = describe(name, store)
    assert {f.name: (f.kind, f.source) for f in info.fields} == {
        "place": ("position", "obs['at']"),
        "x": ("position", "obs['at'][0]"),
        "parity": ("flag", "obs['parity']"),
        "last_move": ("velocity", "info['last_move']"),
        "clock": ("other", "lambda env: env.steps"),
        "double": ("other", "lambda env: 2 * env.steps"),
    }
    assert (info.action.kind, info.action.low, info.observation_size) == ("multi_discrete", (-1, -1), 4)
    sim = make_simulator(load_task(name))
    x, y, *rest = sim.reset(3)
    assert rest == [x, 0, 0, 0, 0, 0]
    row, terminated, truncated = sim.step(np.array([1.0, -1.0]))
    assert (row.tolist(), terminated, truncated) == ([x + 1, y - 1, x + 1, 1, 1, -1, 1, 2], False, False)
    assert sim.observation().tolist() == [x + 1, y - 1, 0, 1]
    assert sim.spec.step_score(row[None], np.zeros((1, 2))).tolist() == [x + 1]
    printed = capsys.readouterr()
    assert printed.out == "" and "loading" in printed.err and "stepping" in printed.err
    assert task_files(name) == [tmp_path / "my_task.py", tmp_path / "walker_env.py"]


def test_discrete_observations_are_one_hot_for_the_policy_and_a_number_for_the_reward(tmp_path, store):
    info = describe(save(tmp_path, LAKE), store)
    assert (info.observation_size, info.action.kind, info.action.shape) == (16, "discrete", ())
    assert info.fields[0].shape == () and info.fields[0].high > 1 and info.measure == "score"
    assert describe(save(tmp_path, LAKE.replace(', score="return"', "")), store).measure is None


def test_max_steps_replaces_the_limit_of_an_id(tmp_path):
    sim = make_simulator(load_task(save(tmp_path, MOUNTAIN_CAR.replace("    goal=", "    max_steps=1200, goal="))))
    sim.reset(0)
    assert [sim.step(np.zeros(1))[2] for _ in range(1200)].index(True) == 1199


def test_an_environment_method_is_named_but_never_quoted(tmp_path, store):
    text = WALKER.replace("get=lambda env: env.steps", "get=Walker.secret")
    env = WALKER_ENV + "\n    def secret(self):\n        return 12345\n"
    assert describe(save(tmp_path, text, walker_env=env), store).fields[4].source == "secret(env)"


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("angular_velocity", [0.1, 2], "velocity"),
        ("qvel", [[0.1, 2, 3], [1, 2, 3]], "velocity"),
        ("poleAngle", [0.1, 2], "angle"),
        ("cos_angle", [0.1, 1], "other"),
        ("fuel_level", [0.1, 2], "other"),
        ("has_key", [0, 0], "flag"),
        ("touching", [0, 1], "flag"),
        ("unused", [0, 0], "other"),
        ("target", [[0, 1], [0, 1]], "position"),
    ],
)
def test_kinds_are_inferred(name, values, kind):
    assert describing._infer_kind(name, np.array(values)) == kind


def test_a_file_is_run_once_until_it_or_a_module_beside_it_is_edited(tmp_path):
    name = save(tmp_path, WALKER, walker_env=WALKER_ENV)
    first, before = load_task(name), task_ref(name)
    assert load_task(name) is first
    # Same size and time: a bytecode cache would not notice.
    sibling = tmp_path / "walker_env.py"
    times = sibling.stat()
    sibling.write_text(WALKER_ENV.replace("STRIDE = 1", "STRIDE = 2"))
    os.utime(sibling, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert stride(name) == 2 and task_ref(name) != before


def stride(name):
    sim = make_simulator(load_task(name))
    start = sim.reset(0)[0]
    return sim.step(np.ones(2))[0][0] - start


def test_modules_of_one_name_in_two_folders_stay_apart(tmp_path):
    late = WALKER.replace("from walker_env import Walker", "import importlib")
    late = late.replace("env=Walker", "env=lambda: importlib.import_module('walker_env').Walker()")
    one = save(tmp_path / "one", late, walker_env=WALKER_ENV)
    two = save(tmp_path / "two", late, walker_env=WALKER_ENV.replace("STRIDE = 1", "STRIDE = 3"))
    assert [stride(one), stride(two), stride(one)] == [1, 3, 1]


def test_packages_and_entry_point_strings_are_followed(tmp_path):
    register = "import gymnasium\ngymnasium.register('Walk-v0', entry_point='worlds.flat:Walker')"
    text = WALKER.replace("from walker_env import Walker", register).replace("env=Walker", "env='Walk-v0'")
    flat = WALKER_ENV.replace("STRIDE = 1", "from .sizes import STRIDE")
    save(tmp_path / "worlds", flat, "flat.py", sizes="STRIDE = 4\n", unused="")
    name = save(tmp_path, text)
    assert stride(name) == 4
    assert [path.name for path in task_files(name)] == ["my_task.py", "flat.py", "sizes.py"]


def test_a_file_named_like_a_library_does_not_hide_it(tmp_path):
    name = save(tmp_path, "import gymnasium\ngymnasium.spec('CartPole-v1')\n" + LAKE, "gymnasium.py")
    assert load_task(name).goal == "Cross the lake."


def test_windows_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    (tmp_path / "saved.py").write_bytes(MOUNTAIN_CAR.replace("\n", "\r\n").encode("utf-8-sig"))
    assert task_ref(str(tmp_path / "saved.py")).fingerprint == task_ref(save(tmp_path, MOUNTAIN_CAR)).fingerprint


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        ("task = ", '"""Words."""\n# More words.\n\ntask  =  ', False),
        ("Drive the car", "Steer the car", False),
        ('doc="per step"', 'kind="other", role="object"', False),
        ("    goal=", "    action_doc='push', goal=", False),
        ('task = Task(\n    env="', 'task = Task(env="', False),
        ("0.45", "0.5", True),
        ("obs=1", "obs=0", True),
        ('"velocity"', '"speed"', True),
        ("    goal=", "    hold=2, goal=", True),
        ("MountainCarContinuous", "MountainCar", True),
    ],
)
def test_the_fingerprint_follows_behaviour_not_wording(tmp_path, old, new, changes):
    before = task_ref(save(tmp_path, MOUNTAIN_CAR))
    assert old in MOUNTAIN_CAR
    assert (task_ref(save(tmp_path, MOUNTAIN_CAR.replace(old, new))) != before) == changes


def test_only_the_tasks_own_goal_is_wording(tmp_path):
    text = LAKE.replace('"Cross the lake."', "GOAL").replace("task =", "GOAL = 'A'\nX = dict(goal=1)\ntask =")
    before = task_ref(save(tmp_path, text))
    assert task_ref(save(tmp_path, text.replace("'A'", "'B'"))) == before
    assert task_ref(save(tmp_path, text.replace("goal=1", "goal=2"))) != before


def test_the_fingerprint_follows_the_simulators_version(tmp_path, monkeypatch):
    names = [save(tmp_path, LAKE.replace("FrozenLake-v1", "Hopper-v5")), "mujoco/ant", "minigrid/key-corridor"]
    before, version = [task_ref(name) for name in names], fingerprint.package_version
    monkeypatch.setattr(fingerprint, "package_version", lambda name: "0.1" if name == "mujoco" else version(name))
    assert [task_ref(name) != ref for name, ref in zip(names, before, strict=True)] == [True, True, False]


def test_a_description_is_reused_but_never_stale(tmp_path, store, monkeypatch):
    name = save(tmp_path, MOUNTAIN_CAR)
    first = describe(name, store)
    moved = str(shutil.copy(name, tmp_path / "moved.py"))
    with monkeypatch.context() as patch:
        patch.setattr(describing, "make_vec_env", None)
        again = describe(moved, store)
    assert (again.ref.name, again.ref.fingerprint, again.fields) == (moved, first.ref.fingerprint, first.fields)
    Path(name).write_text(MOUNTAIN_CAR.replace('doc="per step"', 'doc="per step", role="goal"'))
    assert describe(name, store).fields[1].role == "goal"


def test_an_environment_that_ignores_its_seed_draws_a_warning_every_time(tmp_path, store, caplog):
    describe(save(tmp_path, WALKER, walker_env=WALKER_ENV), store)
    assert not caplog.records
    careless = WALKER_ENV.replace("self.np_random.integers(", "np.random.default_rng().integers(10**9 * ")
    for count in (1, 2):
        describe(save(tmp_path, WALKER, walker_env=careless), store)
        assert caplog.text.count("ignores its seed") == count


def test_a_package_adds_a_task_through_an_entry_point(tmp_path, store, monkeypatch):
    install(tmp_path, monkeypatch, "from .limits import FLAG\n" + MOUNTAIN_CAR.replace("0.45", "FLAG"))
    assert "acme/Car" in task_names() and task_files("acme/car") == []
    before = describe("ACME/car", store).ref
    assert before.name == "acme/Car"
    (tmp_path / "acme_robots" / "limits.py").write_text("FLAG = 0.5\n")
    assert task_ref("acme/Car") != before
