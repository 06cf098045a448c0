"""Tasks that step in another interpreter, which holds Gymnasium 0.29 and an older NumPy than ours."""

import json
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
from task_files import LAKE, MOUNTAIN_CAR, OTHER_PYTHON, WALKER, WALKER_ENV, elsewhere, install, save
from tiny import search

from rewardsmith import api
from rewardsmith.errors import SetupError
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.bridge import interpreter, process, wire
from rewardsmith.tasks.loading.catalog import BUILT_IN, load_task, setup_faults, task_ref
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.tasks.sim.physics import mujoco_of
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.tasks.suite_python import SUITE_PYTHON
from rewardsmith.tasks.suites.external import ExternalTask
from rewardsmith.tasks.video import render
from rewardsmith.train.job import train

pytestmark = pytest.mark.slow
# It imports only under the old pins. `mischief.txt` holds code that it runs at its third step.
PINNED_ENV = """\
import json, os, subprocess, sys, time
from pathlib import Path

import gymnasium
import numpy as np

assert gymnasium.__version__.startswith("0.29") and np.__version__.startswith(("1.", "2.1."))
HERE = Path(__file__).parent


class Slider(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.steps = self.np_random.uniform(0, 1, 1), 0
        return self.at, {}

    def step(self, action):
        self.at += action
        self.steps += 1
        if self.steps == 3 and (HERE / "mischief.txt").exists():
            exec((HERE / "mischief.txt").read_text())
        return self.at, -1.0, self.at[0] > 4, False, {"arrived": self.at[0] > 4}

    def render(self):
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[:, int(self.at[0]) % 32] = 255
        return frame
"""
PINNED = f"""\
from rewardsmith import Field, Task


def make():
    from pinned import Slider

    return Slider()


task = Task(
    env=make,
    python={OTHER_PYTHON!r},
    goal="Slide to the right.",
    fields={{"position": Field(obs=0), "clock": Field(get=lambda env: env.steps)}},
    success="arrived",
    max_steps=12,
)
"""
WITH_HELPER = """
helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
(HERE / "pids.new").write_text(f"{os.getpid()} {helper.pid}")
(HERE / "pids.new").rename(HERE / "pids")
"""
CART = MOUNTAIN_CAR.replace('"MountainCarContinuous-v0"', '"CartPole-v1", hold=3, max_steps=20')
CHEETAH = """\
from rewardsmith import Field, Task

fields = {"speed": Field(info="x_velocity"), "rates": Field(get=lambda env: env.data.qvel[3:])}
task = Task(env="HalfCheetah-v5", goal="Run.", fields=fields, score="return", hold=3, max_steps=50)
"""
EXTERNAL = [name for name, task in BUILT_IN.items() if isinstance(task, ExternalTask)]


@pytest.fixture(autouse=True)
def _the_other_environment():
    assert Path(OTHER_PYTHON).exists(), "Build the tests' second environment with `make install`."


def pinned(folder, mischief=None):
    if mischief:
        (folder / "mischief.txt").write_text(mischief)
    return save(folder, PINNED, pinned=PINNED_ENV)


def push(name, **options):
    with setup_faults(name), closing(make_simulator(load_task(name))) as sim:
        return rollout(sim, lambda sim, row: np.ones(1), 7, **options)


def soon(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def all_gone(folder):
    def gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return soon(lambda: all(gone(int(pid)) for pid in (folder / "pids").read_text().split()))


def test_a_hand_worked_episode_under_other_pins(tmp_path):
    absent = subprocess.run([OTHER_PYTHON, "-E", "-c", "import rewardsmith"], capture_output=True, text=True)
    assert "No module named 'rewardsmith'" in absent.stderr
    played = push(pinned(tmp_path), action_repeat=3)
    start = np.random.default_rng(7).uniform()
    np.testing.assert_allclose(played.episode.states, [[start + step, step] for step in range(5)])
    assert played.step_score.tolist() == [0, 0, 0, 1] and played.reference.tolist() == [-1] * 4 and played.terminated


@pytest.mark.parametrize("text", [WALKER, LAKE, CART], ids=["dict", "discrete", "box"])
def test_episodes_and_descriptions_equal_those_in_process(tmp_path, text):
    found = []
    for folder, where in (("here", str), ("there", elsewhere)):
        name = save(tmp_path / folder, where(text), walker_env=WALKER_ENV)
        with closing(make_simulator(load_task(name))) as sim:
            blind, seen = random_actor(sim.action, np.random.default_rng(0)), []

            def actor(sim, row, blind=blind, seen=seen):
                seen.append(sim.observation().tolist())
                return blind(sim, row)

            played = [
                rollout(sim, actor, seed, action_repeat=3, limit=limit)
                for seed, limit in ((0, None), (1, 7), (2, None))
            ]
        episodes = [
            (p.episode.states.tolist(), p.step_score.tolist(), p.reference.tolist(), p.terminated) for p in played
        ]
        found.append((episodes, seen, describe(name, Store(tmp_path / "cache")).model_dump(exclude={"ref"})))
    assert found[0] == found[1]


@pytest.mark.parametrize(("text", "python"), [(CART, OTHER_PYTHON), (CHEETAH, sys.executable)], ids=["cart", "cheetah"])
def test_training_gives_the_same_policy_with_one_exchange_per_decision(tmp_path, monkeypatch, text, python):
    store, results, sent, send = Store(tmp_path / "cache"), [], [], wire.send
    for name in (save(tmp_path / "here", text), save(tmp_path / "there", elsewhere(text, python))):
        info = describe(name, store)
        monkeypatch.setattr(wire, "send", lambda link, kind, body: (sent.append(kind), send(link, kind, body)))
        sent.clear()
        results.append(train(TrainJob(task=info.ref, reward=REFERENCE, steps=600, seed=0), info, store)[0])
    assert results[0].policy and results[0] == results[1]
    assert wire.LOAD not in sent, "the process that described the task serves again"
    assert 600 / 12 <= sent.count(wire.STEP) < 600 / 8, "4 environments, each held for up to 3 steps"


def test_a_search_runs_is_cached_and_exports(project, monkeypatch):
    name = pinned(project)
    first = search("first", task=name, search__rounds=1)
    assert first.winner and first.cost.env_steps >= 1024
    sent, send = [], wire.send
    monkeypatch.setattr(wire, "send", lambda *message: sent.append(message) or send(*message))
    assert search("second", task=name, search__rounds=1) == first
    assert len(sent) < 100  # Only to see that the environment still behaves the same.

    exported = next(path for path in api.export("first") if path.suffix == ".py")
    script = f"""
import {exported.stem} as exported
env = exported.make_env()
obs, _ = env.reset(seed=0)
print(sorted(env.step(exported.load_policy(env)(obs))[4]))
"""
    done = subprocess.run([OTHER_PYTHON, "-c", script], cwd=exported.parent, capture_output=True, text=True)
    assert "'reward_components'" in done.stdout, done.stderr


def test_frames_show_the_recorded_states(tmp_path):
    name = pinned(tmp_path)
    frames = render.frames(name, push(name).episode, [0, 3], 32)
    assert [frame[0, :, 0].argmax() for frame in frames] == [0, 3]


def test_there_is_no_model_to_reach(tmp_path):
    with closing(make_simulator(load_task(save(tmp_path, elsewhere(CHEETAH, sys.executable))))) as sim:
        assert mujoco_of(sim) is None


def test_printing_and_reading_input_do_no_harm(tmp_path, capfd):
    noise = "print('from Python'); os.write(1, b'\\x00\\xff' * 100_000); assert sys.stdin.read() == ''"
    assert len(push(pinned(tmp_path, noise)).episode) == 4
    said = capfd.readouterr()
    assert said.out == "" and "from Python" in said.err


@pytest.mark.parametrize(
    ("mischief", "says"),
    [
        ("os.abort()", "was ended by signal 6"),
        ("os._exit(3)", "exited with status 3"),
        ("os.kill(os.getpid(), 9)", "short of memory"),
        ("sys.exit('no licence')", r"pinned.py, line 24: SystemExit: no licence"),
        ("raise OSError('the robot is unplugged')", r"pinned.py, line 24: OSError: the robot is unplugged"),
        ("time.sleep(300)", "gave no answer for 3 s, and was stopped"),
    ],
)
def test_a_crash_or_hang_is_named_and_leaves_nothing_running(tmp_path, monkeypatch, mischief, says):
    monkeypatch.setattr(process, "STEP_LIMIT_S", 3 if "sleep" in mischief else 60)
    name = pinned(tmp_path, WITH_HELPER + mischief)
    with pytest.raises(SetupError, match=says):
        push(name)
    assert all_gone(tmp_path)
    (tmp_path / "mischief.txt").unlink()
    assert push(name).terminated, "the next job gets a new process"


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_us(tmp_path, ending):
    # `sum` never lets another thread or a signal handler run.
    name = pinned(tmp_path, WITH_HELPER + ("sum(range(10**15))" if ending else ""))
    script = f"""
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.start import make_simulator
sim = make_simulator(load_task({name!r}))
sim.reset(0)
[sim.step([0.0]) for _ in range(3)]
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as ours:
        assert soon((tmp_path / "pids").exists)
        if ending:
            ours.send_signal(ending)
    assert ours.returncode == -(ending or 0) and all_gone(tmp_path)


def test_no_key_reaches_it(tmp_path, monkeypatch):
    names = ["OPENAI_API_KEY", "REWARDSMITH_JUDGE_API_KEY", "HF_TOKEN", "AWS_ACCESS_KEY_ID", "PGPASSWORD", "PYTHONPATH"]
    for name in names:
        monkeypatch.setenv(name, "hush")
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:hush@localhost/simple")
    monkeypatch.setenv("XLA_FLAGS", "kept")
    monkeypatch.setenv("MUJOCO_GL", "nonsense")
    monkeypatch.setattr("rewardsmith.tasks.loading.catalog.drop_broken_backend", lambda: None)
    push(pinned(tmp_path, "(HERE / 'seen').write_text(json.dumps(dict(os.environ)))"))
    seen = json.loads((tmp_path / "seen").read_text())
    assert "hush" not in str(seen) and seen["XLA_FLAGS"] == "kept" and "MUJOCO_GL" not in seen


def test_the_interpreter_is_found_beside_the_file_and_its_packages_count(tmp_path, project):
    folder = tmp_path / "my robot"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    name = save(folder, elsewhere(MOUNTAIN_CAR, "venv"))
    assert load_task(name).interpreter() == str(folder / "venv/bin/python")
    with pytest.raises(SetupError, match=r"No module named 'numpy', in .*venv/bin/python. Install it there"):
        push(name)

    before = task_ref(name)
    (package := next(folder.glob("venv/lib/*/site-packages")) / "sim-2.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: sim\nVersion: 2.0\n")
    interpreter.inventory.cache_clear()
    assert task_ref(name) != before


def test_a_task_from_a_package(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, "from .limits import FLAG\n" + elsewhere(MOUNTAIN_CAR))
    assert len(push("acme/car", limit=5).episode) == 5


@pytest.mark.parametrize("name", EXTERNAL)
def test_a_suite_that_is_not_installed_points_to_its_guide(tmp_path, monkeypatch, name):
    task = load_task(name)
    assert name.startswith(f"{task.suite}/") and "contact_force" in task.fields
    assert all(field.doc and field.kind and not field.get for field in task.fields.values())
    with pytest.raises(SetupError, match=f"suite_python.*{task.guide}"):
        task_ref(name)
    monkeypatch.setenv(SUITE_PYTHON, OTHER_PYTHON)
    with pytest.raises(SetupError, match=f"No module named '(jax|humanoid_bench)'.*{task.guide}"):
        describe(name, Store(tmp_path))


@pytest.mark.parametrize("command", [api.run, lambda out, values: api.compare(out, None, values)])
def test_the_setting_alone_names_a_suites_interpreter(project, monkeypatch, command):
    monkeypatch.setenv(SUITE_PYTHON, "")  # So that what the setting exports is undone.
    with pytest.raises(SetupError, match="No module named 'humanoid_bench'"):
        command("out", {"task": "humanoid-bench/walk", "suite_python": OTHER_PYTHON})
