"""An export holds the task that was searched, keeps it apart from other code, and offers it as it was confirmed."""

import runpy
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliding import SMALL
from tiny import search

from rewardsmith import api
from rewardsmith.errors import InputError

pytestmark = [pytest.mark.usefixtures("project"), pytest.mark.slow]

SIM = """
import gymnasium as gym
import numpy as np

SPEED = %s

class Belt(gym.Env):
    observation_space = gym.spaces.Box(-999, 999, (1,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 0.0
        return np.array([self.x]), {}

    def step(self, action):
        import sim

        self.x += sim.SPEED * float(action[0])
        return np.array([self.x]), 1.0, False, False, {}
"""
TASK = """
import importlib
import gymnasium as gym
from rewardsmith import Field, Task

%s

task = Task(env=env, goal="Move.", fields={"x": Field(obs=0)}, success=lambda s: s.x > 5, max_steps=20)
"""
FACTORIES = {
    "late import": "def env():\n    import sim\n    return sim.Belt()",
    "also a script": "from rewardsmith import api\nfrom sim import Belt as env\nif __name__ == '__main__': api.tasks()",
    "import_module": "def env():\n    return importlib.import_module('sim').Belt()",
    "computed name": "import sys\nsys.path.append(__file__[:-8])\nenv = importlib.import_module('SIM'.lower()).Belt",
    "id of a path": "env = 'Belt-v0'\ngym.register(env, entry_point='sim:Belt')",
    "id of a class": "import sim\nenv = 'Belt-v0'\ngym.register(env, entry_point=sim.Belt)",
}
REWARD = "def reward(state, action, next_state):\n    return {'moved': next_state.x - state.x}\n"


def write_task(folder, speed, factory="late import"):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "sim.py").write_text(SIM % speed)
    Path(folder, "belt.py").write_text(TASK % FACTORIES[factory])
    Path(folder, "mine.py").write_text(REWARD)


def run_without_rewardsmith(script, folder):
    script = f"import sys\nsys.modules['rewardsmith'] = None\nimport numpy as np\n{script}"
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def first_reward(path):
    env = runpy.run_path(str(path))["make_env"]()
    env.reset(seed=0)
    return env.step(np.ones(1))[1]


@pytest.mark.parametrize("factory", FACTORIES)
def test_two_exports_and_the_users_program_each_keep_their_own_module_of_one_name(factory, monkeypatch):
    search_path = sys.path
    for name, speed in (("slow", 1), ("fast", 10)):
        monkeypatch.setattr(sys, "path", list(search_path))
        write_task(name, speed, factory)
        api.export(f"{name}/mine.py", f"out/{name}/belt.py", task=f"{name}/belt.py")
    Path("out/sim.py").write_text("SPEED = 'mine'")
    script = """
import slow.belt as slow, sim, fast.belt as fast
envs = [slow.make_env(), fast.make_env(), slow.make_env()]
for env in envs:
    env.reset(seed=0)
assert [env.step(np.ones(1))[1] for env in envs] == [1, 10, 1]
assert sim.SPEED == "mine" and sys.modules["sim"] is sim and "belt" not in sys.modules
"""
    run_without_rewardsmith(script, "out")


def test_the_export_holds_the_searched_task_and_its_data_whatever_lies_around(monkeypatch, project):
    write_task("theirs", "float(open(__file__.replace('sim.py', 'speed.txt')).read())")
    Path("theirs/speed.txt").write_text("2")
    Path("theirs/.env").write_text("KEY=private")
    with Path("theirs/sim.py").open("a") as file:
        file.write("import os\nif os.path.exists('.env'):\n    open('.env').read()\n")
    monkeypatch.chdir("theirs")
    search("run", SMALL, task="belt.py", search__start_from=["mine.py"], search__candidates=1)
    write_task(".", 30)
    write_task("../mine", 400)
    monkeypatch.chdir("../mine")

    paths = api.export("../theirs/run")
    assert [path.name for path in paths] == ["reward_1.py", "reward_1.npz", "speed.txt"]
    assert first_reward(paths[0]) == 2
    assert "may no longer hold" not in paths[0].read_text()

    Path("../theirs/speed.txt").write_text("3")
    with pytest.raises(InputError, match=r"speed\.txt, which has changed since the search"):
        api.export("../theirs/run", "again")


@pytest.mark.parametrize("folder", [".", "tasks"])
def test_a_relative_path_leads_to_the_exports_own_copy_from_any_folder(folder, monkeypatch, project):
    write_task(folder, 1)
    sim = Path(folder, "sim.py")
    sim.write_text(sim.read_text().replace("sim.SPEED", "float(open('speed.txt').read())"))
    Path("speed.txt").write_text("2")
    path = api.export(f"{folder}/mine.py", "out/belt.py", task=f"{folder}/belt.py")[0].resolve()
    assert "Needs:" not in path.read_text()
    Path("speed.txt").write_text("3")
    assert first_reward(path) == 2
    monkeypatch.chdir(project.parent)
    assert first_reward(path) == 2 and Path.cwd() == project.parent


def test_a_database_travels_with_the_changes_in_its_log():
    connected = "__import__('sqlite3').connect('file:a.db?mode=ro', uri=True)"
    write_task(".", f"{connected}.execute('select v from a').fetchone()[0]")
    with closing(sqlite3.connect("a.db")) as database:
        database.executescript("pragma journal_mode=wal; create table a(v); insert into a values (4)")
        path = api.export("mine.py", "out/belt.py", task="belt.py")[0]
        database.executescript("update a set v = 5")
    assert first_reward(path) == 4


def test_no_file_that_holds_a_key_travels(monkeypatch):
    monkeypatch.setenv("ROBOT_API_KEY", key := "made-up-0123456789")
    write_task(".", "len(open('robot.json').read())")
    Path("robot.json").write_text(f'{{"token": "{key}"}}')
    (path,) = api.export("mine.py", "out/belt.py", task="belt.py")
    assert "robot.json (it holds a key)" in path.read_text() and key not in path.read_text()
    write_task(".", f"len({key!r})")
    with pytest.raises(InputError, match=r"sim\.py holds a key"):
        api.export("mine.py", "again/belt.py", task="belt.py")


def test_the_training_environment_is_the_one_that_the_reward_was_confirmed_in():
    write_task(".", 1)
    options = {"action_repeat": 3, "episode_steps": 8, "gamma": 0.9}
    search("run", SMALL, task="belt.py", search__start_from=["mine.py"], search__candidates=1, train__options=options)
    path = api.export("run")[0]
    assert "= make_training_env()   # train on this: each action lasts 3 simulator steps" in path.read_text()
    script = """
from reward_1 import DISCOUNT, load_policy, make_env, make_training_env

def episode(env, act):
    obs, steps = env.reset(seed=0)[0], []
    while not steps or not steps[-1][3]:
        steps.append(env.step(act(obs)))
        obs = steps[-1][0]
    return steps

steps = episode(make_training_env(), lambda obs: np.ones(1))
assert [step[1] for step in steps] == [3, 3, 2] and DISCOUNT == 0.9
assert steps[0][4]["reward_components"] == {"moved": 3} and steps[0][4]["original_reward"] == 3

held, single = make_training_env(whole_episodes=True), make_env()
by_action, by_step = episode(held, load_policy(held)), episode(single, load_policy(single))
assert (len(by_action), len(by_step)) == (7, 20) and by_action[-1][0] == by_step[-1][0]
"""
    run_without_rewardsmith(script, path.parent)
