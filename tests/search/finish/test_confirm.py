from pathlib import Path

import pytest
from tiny import files, search

pytestmark = pytest.mark.slow
COUNTED = """
import gymnasium
from rewardsmith import Field, Task

class Counted(gymnasium.Wrapper):
    def step(self, action):
        with open({log!r}, "a") as log:
            log.write(".")
        return self.env.step(action)

task = Task(env=lambda: Counted(gymnasium.make("CartPole-v1")), goal="Balance.", score="return",
            fields={{"angle": Field(obs=2)}})
"""
# The action is the cart's speed. The environment's own reward pays for reversing.
CART = """
import gymnasium, numpy as np
from rewardsmith import Field, Requirement, Task

class Cart(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,), float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-0.1, 0.1, 1), {}

    def step(self, action):
        return np.array(action, float), -float(action[0]), False, False, {}

task = Task(env=Cart, goal="Drive at 0.5 m/s.", max_steps=20, fields={"speed": Field(obs=0, kind="velocity")},
            requirements={"speed_error": Requirement(lambda s: abs(s.speed - 0.5), max=0.2)})
"""


def test_baselines_keep_the_same_checkpoint_as_the_winner(project, no_distances):
    search(search__rounds=1, train__checkpoint="peak_reward", report__baselines=True)
    kept = {name: runs[0].job.checkpoint for name, runs in files().confirmation().rewards.items()}
    assert kept == dict.fromkeys(("winner", "reference", "sparse"), "peak_reward")


def test_the_cost_holds_every_step_that_the_environment_took(lone_project):
    Path("counted.py").write_text(COUNTED.format(log=str(lone_project / "steps")))
    cost = search(task="counted.py", search__rounds=1).cost
    uncounted = len(Path("steps").read_text()) - cost.env_steps - cost.evaluation_steps - cost.confirmation_steps
    assert 0 <= uncounted < 30  # Each new simulator takes one step to learn its fields' shapes.


def test_hopeless_baselines_give_up_half_way_if_that_was_enough_for_the_winner(project, no_distances):
    Path("cart.py").write_text(CART)
    settings = {"task": "cart.py", "method": "racing", "train.steps": None, "train.max_steps": 8192}
    summary = search("out", settings, search__rounds=1, report__confirm_seeds=3, report__baselines=True)
    assert summary.winner.confirmed.mean > 0.9 and max(summary.winner.confirmed.env_steps) < 4096
    for baseline in summary.baselines.values():
        assert baseline.seeds == (0, 0) and all(4096 <= steps < 4600 for steps in baseline.env_steps)
