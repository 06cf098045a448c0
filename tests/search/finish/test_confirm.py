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


def test_baselines_keep_the_same_checkpoint_as_the_winner(project, no_distances):
    search(search__rounds=1, train__checkpoint="peak_reward", report__baselines=True)
    kept = {name: runs[0].job.checkpoint for name, runs in files().confirmation().rewards.items()}
    assert kept == dict.fromkeys(("winner", "reference", "sparse"), "peak_reward")


def test_the_cost_holds_every_step_that_the_environment_took(lone_project):
    Path("counted.py").write_text(COUNTED.format(log=str(lone_project / "steps")))
    cost = search(task="counted.py", search__rounds=1).cost
    uncounted = len(Path("steps").read_text()) - cost.env_steps - cost.evaluation_steps - cost.confirmation_steps
    assert 0 <= uncounted < 30  # Each new simulator takes one step to learn its fields' shapes.
