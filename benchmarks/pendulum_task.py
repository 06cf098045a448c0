"""Gymnasium's pendulum as a task file, for sac_against_sb3.py."""

from rewardsmith import Field, Task

task = Task(
    env="Pendulum-v1",
    goal="Swing the pendulum up and hold it there.",
    fields={"height": Field(obs=0), "side": Field(obs=1), "spin": Field(obs=2)},
    score="return",
    can_terminate=False,
)
