"""Exports of a reward's file: the usage that they print, hindsight replay, and what a task may ask for."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sliding import SMALL, pull, slider
from tiny import search

from rewardsmith import api
from rewardsmith.errors import InputError, RewardFault

pytestmark = pytest.mark.usefixtures("project")

FETCH = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Task

class Fetch(gym.Env):
    observation_space = gym.spaces.Dict(
        {key: gym.spaces.Box(-9, 9, (2,), np.float64) for key in ("observation", "achieved_goal", "desired_goal")}
    )
    action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return self.step(np.zeros(2))[0], {}

    def step(self, action):
        self.at = self.at + 0.1 * action
        obs = {"observation": np.float64(action), "achieved_goal": self.at, "desired_goal": self.goal}
        return obs, -7.0, False, False, {"gap": np.linalg.norm(self.at - self.goal)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.full(len(achieved_goal), -7.0)

fields = {"at": Field(obs="achieved_goal"), "goal": Field(obs=("desired_goal", slice(0, 2))), "gap": Field(info="gap")}
task = Task(env=Fetch, goal="Reach.", fields=fields, success=lambda s: s.gap < 0.1, max_steps=8)
"""
COUNTER = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Task

class Counter(gym.Env):
    observation_space = gym.spaces.Box(-99, 99, (1,), np.float64)

    def __init__(self, space, first=0):
        self.action_space, self.first = space, first

    def reset(self, *, seed=None, options=None):
        self.count = self.first
        return np.array([float(self.count)]), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count += int(np.sum(action))
        return np.array([float(self.count)]), 0.0, False, False, {}

task = Task(
    env=Counter, env_kwargs={"space": gym.spaces.%s, "first": 3}, goal="Count to 4.", fields={"count": Field(obs=0)},
    success=lambda state: state.count == 4, success_at=%r, max_steps=3,
)
"""
HEAD = "def reward(state, action, next_state):\n    "
GAP = "-np.linalg.norm(next_state.at - next_state.goal, axis=1)"


def exported(code, task, out="out.py"):
    Path("mine.py").write_text(code)
    if "\n" in task:
        Path("task.py").write_text(task)
    [path] = api.export("mine.py", out, task="task.py" if "\n" in task else task)
    return path


def run_as_printed(path, then=""):
    """The header's lines that are indented as code."""
    lines = path.read_text().partition("\n\n")[0].split("\n")
    code = "\n".join(
        line[6:]
        for line in lines[next(i for i, line in enumerate(lines) if "import " in line) :]
        if line[2:6].isspace()
    )
    script = f"import sys\nsys.modules['rewardsmith'] = None\n{code}\n{then}"
    done = subprocess.run([sys.executable, "-c", script], cwd=path.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_file_is_exported_without_scores_and_its_usage_runs():
    path = exported(
        HEAD + "return float(abs(state.start.goal) - abs(next_state.x - state.goal))", slider(), "my-1.0.py"
    )
    assert "no search made this reward" in path.read_text()
    run_as_printed(path, "assert abs(reward - (abs(obs[1]) - abs(obs[0] - obs[1]))) < 1e-12")
    assert exported(pull(1), slider(), "folder") == Path("folder/mine.py")


@pytest.mark.slow
def test_eurekas_form_is_exported():
    code = "@torch.jit.script\ndef compute_reward(x: torch.Tensor, goal):\n    return -(x - goal).abs(), {'x': x}\n"
    path = exported(code, slider())
    assert "NumPy, torch, Gymnasium" in path.read_text()
    run_as_printed(path, "assert reward == -abs(obs[0] - obs[1]) and info['reward_components'] == {'x': obs[0]}")


def test_what_is_in_the_way_or_makes_no_sense_is_refused():
    task = slider()
    Path("out.npz").write_text("another reward's policy")
    with pytest.raises(InputError, match=r"out\.npz already exists"):
        exported(pull(1), task)
    with pytest.raises(InputError, match=r"mine\.py already exists"):
        exported(pull(1), task, "mine.py")
    with pytest.raises(InputError, match="--task"):
        api.export("mine.py")
    with pytest.raises(InputError, match="not a reward's file"):
        api.export(".", task=task)
    with pytest.raises(RewardFault, match="no field"):
        exported(HEAD + "return state.y", task, "other.py")
    assert not Path("out.py").exists() and not Path("other.py").exists()


@pytest.mark.slow
def test_a_winners_usage_runs_and_hindsight_replay_pays_its_reward_for_the_new_goals():
    Path("task.py").write_text(FETCH)
    Path("mine.py").write_text(HEAD + f"return {{'gap': {GAP}, 'effort': -(action**2).sum(axis=1)}}")
    search("run", SMALL, task="task.py", search__start_from=["mine.py"], train__options={"action_repeat": 1})
    path, _ = api.export("run")
    check = """
import numpy as np
model.learn(104)
b = model.replay_buffer.sample(64)
gap = (b.next_observations["achieved_goal"] - b.next_observations["desired_goal"]).norm(dim=1)
np.testing.assert_allclose(b.rewards[:, 0], -gap - (b.actions**2).sum(1), atol=1e-5)
assert (gap == 0).any()
"""
    run_as_printed(path, check)


@pytest.mark.slow
def test_hindsight_without_the_steps_info_works_on_goals_alone_or_says_what_it_needs():
    def relabel(code, out):
        env = runpy.run_path(str(exported(HEAD + code, FETCH, out)))["make_env"]()
        return env.get_wrapper_attr("compute_reward")(
            np.array([[3.0, 4], [1, 1]]), np.array([[0.0, 0], [1, 1]]), [{}, {}]
        )

    assert list(relabel(f"return {GAP}", "a.py")) == [-5, 0]
    for out, more in {"b.py": "(action[:, 0] == 1)", "c.py": "state.start.at[:, 0]"}.items():
        with pytest.raises(ValueError, match="copy_info_dict"):
            relabel(f"return {GAP} + {more}", out)
    with pytest.raises(ValueError, match="reads `gap`"):
        relabel("return -next_state.gap", "d.py")
    assert "cannot be used with hindsight" in Path("d.py").read_text().partition("\n\n")[0]


def test_hindsight_replay_sums_over_the_steps_of_a_repeated_action():
    task = FETCH.replace("max_steps=8", "max_steps=8, action_repeat=3")
    env = runpy.run_path(str(exported(HEAD + f"return {GAP}", task)))["make_training_env"]()
    env.reset(seed=0)
    observations, rewards, _, _, infos = zip(*(env.step(np.array([1.0, 0])) for _ in range(3)), strict=True)
    achieved, desired = (np.array([obs[key] for obs in observations]) for key in ("achieved_goal", "desired_goal"))
    assert env.compute_reward(achieved, desired, infos) == pytest.approx(rewards)
    assert env.compute_reward(achieved, achieved, infos) == pytest.approx([-0.3, -0.3, -0.1])
    with pytest.raises(ValueError, match="copy_info_dict"):
        env.compute_reward(achieved, desired, [{}] * 3)


@pytest.mark.parametrize(
    ("space", "success_at", "actions", "scores"),
    [
        ("Box(-1, 1, (1,), np.int64)", "any", [[0.2], [0.9], [0.9]], [0, 1, 1]),
        ("MultiBinary(2)", "last", [[0, 0], [0, 1], [1, 0]], [0, 1, 0]),
        ("Discrete(2)", "share", [0, 1, 1], [0, 1 / 2, 1 / 3]),
    ],
)
def test_an_export_honours_the_tasks_arguments_actions_and_rule_of_success(space, success_at, actions, scores):
    code = HEAD + "return next_state.count + 10 * action.reshape(len(action), -1).sum(axis=1)"
    env = runpy.run_path(str(exported(code, COUNTER % (space, success_at))))["make_env"]()
    env.reset(seed=0)
    steps = [env.step(np.array(action)) for action in actions]
    assert [step[1] for step in steps] == [3, 14, 15]
    assert [step[4]["benchmark_score"] for step in steps] == scores


def test_an_export_leaves_out_the_functions_that_only_a_search_calls():
    Path("pull.py").write_text(pull(1))
    [file] = api.export("pull.py", "exported", task=slider())
    assert "def adapt_env(" in file.read_text() and "def explain(" not in file.read_text()
    env = runpy.run_path(str(file))["make_env"]()
    (x, goal), _ = env.reset(seed=0)
    assert env.step(np.zeros(1))[1] == pytest.approx(-abs(x - goal))
