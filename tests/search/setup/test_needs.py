"""A method that the task cannot support says so before any work."""

from pathlib import Path

import pytest
from tiny import search

from rewardsmith.errors import InputError

OWN = """
from rewardsmith import Field, Task

task = Task(env="{}", goal="Do well.", fields={{"x": Field({})}}, score="return")
"""


@pytest.mark.parametrize(
    ("method", "task", "more", "said"),
    [
        ("l2r", "minigrid/door-key-5x5", {}, "has discrete ones"),
        ("l2r", ("Pendulum-v1", "obs=0"), {}, "plans on a MuJoCo model, and the task has none"),
        ("dreureka", "minigrid/door-key-5x5", {}, "changes a MuJoCo model.*report.randomisations=0"),
        ("optimal-reward-search", "mujoco/reacher", {}, "Discrete.*task=gridworld/hungry-thirsty"),
        ("optimal-reward-search", ("FrozenLake-v1", "info='prob'"), {}, "reads `info`"),
        ("optimal-reward-search", ("FrozenLake-v1", "obs=0"), {}, "flags, and the task has 0"),
        ("optimal-reward-search", "gridworld/hungry-thirsty", {"search.candidates": 2045}, "grid of 4,088"),
        ("optimal-reward-search", "gridworld/hungry-thirsty", {"train.learner": "ppo"}, "lockstep needs"),
        ("dreureka", "mujoco/reacher", {"train.learner": "mpc"}, "which `mpc` cannot"),
    ],
)
def test_refused_before_any_work(project, method, task, more, said):
    if isinstance(task, tuple):
        Path("own.py").write_text(OWN.format(*task))
    with pytest.raises(InputError, match=said):
        search("out", more, method=method, task=task if isinstance(task, str) else "own.py")
    assert not Path("out/rounds").exists()


def test_a_table_is_not_trusted_under_a_wrapper(project):
    wrapped = "lambda: gymnasium.wrappers.TransformReward(gymnasium.make('FrozenLake-v1'), abs)"
    Path("own.py").write_text("import gymnasium" + OWN.format("ENV", "obs=0").replace('"ENV"', wrapped))
    with pytest.raises(InputError, match="wrapped in TransformReward"):
        search("out", task="own.py", train__learner="q-learning")
