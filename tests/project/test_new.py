"""`new` drafts a task file that runs."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sliders import SLIDER
from task_files import save

from rewardsmith import api
from rewardsmith.errors import InputError, SetupError, WaitingForReplies
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.start import make_simulator

GOALS = f"""{SLIDER}
import time

PLACE = gym.spaces.Box(-9, 9, (1,))

class Goals(Slider):
    observation_space = gym.spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)

    def __init__(self, length):
        self.length = length

    def reset(self, **kwargs):
        return dict(zip(self.observation_space, super().reset(**kwargs)[0][:, None])), {{}}

    def step(self, action):
        obs = dict(zip(self.observation_space, super().step(action)[0][:, None]))
        info = {{"class": self.t, "reward_gap": 1.0, "profit": self.x, "clock": time.perf_counter(), "note": "text"}}
        if self.t == self.length:
            info["is_success"] = False
        return obs, self.x, False, self.t == self.length, info
"""


def test_an_environment_that_never_ends_is_still_seen_from_several_starts(project):
    Path("endless.py").write_text(SLIDER)
    api.new("endless:Slider", "Move to the goal.", "task.py")
    [goal] = [line for line in Path("task.py").read_text().splitlines() if "obs=1" in line]
    low, high = map(float, goal.partition("seen ")[2].split(" to "))
    assert low < 0 < high


def test_names_come_from_an_environments_documentation(project):
    draft = api.new("MountainCar-v0", 'Reach the "flag".\n', "car.py")
    task = load_task("car.py")
    assert draft.ok and task.goal == 'Reach the "flag".' and task.score == "return"
    assert [(f.obs, f.doc) for f in task.fields.values()][1] == (1, "velocity of the car")
    assert draft.guesses == 3 and "`success`" in draft.todo[0]


def test_a_goal_conditioned_factory_with_arguments(project):
    save(project, GOALS, "goal_world.py")
    assert api.new("goal_world:Goals", "Get there.", env_kwargs={"length": 30}).ok
    task = load_task("task.py")
    assert {name: f.role for name, f in task.fields.items()} == {
        "achieved_goal": "effector",
        "desired_goal": "goal",
        "class_": None,
    }
    assert (task.success, task.max_steps) == ("is_success", 30)


def answered(reply):
    arguments = {"env": "MountainCar-v0", "goal": "Stop at the flag.", "settings": {"model.name": "exchange"}}
    with pytest.raises(WaitingForReplies):
        api.new(**arguments)
    [prompt] = Path("exchange").rglob("*.prompt.txt")
    assert "velocity of the car" in prompt.read_text() and "penalised" not in prompt.read_text()
    Path(str(prompt).replace(".prompt.", ".reply.")).write_text(f"Here:\n```json\n{json.dumps(reply)}\n```")
    return api.new(**arguments)


def test_a_model_names_the_fields_and_its_words_stay_text(lone_project):
    words = "it's \"here\"'),\n1 / 0"
    fields = [{"name": "at", "source": "obs", "indices": [0], "doc": words, "role": "effector"}]
    fields += [{"name": "both", "source": "obs", "indices": [0, 1]}]
    success = [{"field": "at", "above": 0.5}, {"field": "both", "below": 1}]
    assert answered({"fields": fields, "success": success, "success_at": "last"}).ok
    task = load_task("task.py")
    assert (task.fields["at"].doc, task.fields["both"].obs, task.success_at) == (words, slice(0, 2), "last")
    with closing(make_simulator(task)) as sim:
        rows = np.array([[0.6, 0.6, 0], [0.4, 0.4, 0], [0.6, 0.6, 0.9]])
        assert sim.spec.step_score(rows, np.zeros((3, 2))).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot.",
        {"fields": [{"name": "at", "source": "obs", "indices": [7]}]},
        {"fields": [{"name": "at", "source": "obs"}], "success": [{"field": "at or exit()", "above": 0}]},
        {"fields": [{"name": "at", "source": "obs"}], "success_key": "won"},
    ],
)
def test_a_useless_answer_leaves_the_plain_draft(lone_project, reply):
    draft = answered(reply)
    assert draft.ok and "could not be used" in draft.todo[0] and load_task("task.py").score == "return"


@pytest.mark.parametrize(
    ("env", "out", "says"),
    [
        ("MountainCra-v0", "task.py", "Did you mean 'MountainCar-v0'"),
        ("no_such_package:Thing-v0", "task.py", "Install it"),
        ("other_world:Gaols", "task.py", "Did you mean 'Goals'"),
        ("other_world:Goals", "task.py", "missing 1 required positional argument: 'length'"),
        ("MountainCar-v0", "other_world.py", "already exists"),
    ],
)
def test_what_cannot_be_drafted_writes_nothing(project, env, out, says):
    save(project, GOALS, "other_world.py")
    with pytest.raises((InputError, SetupError), match=says):
        api.new(env, "Go.", out)
    assert [path.read_text() for path in project.glob("*.py")] == [GOALS]
