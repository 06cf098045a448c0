"""The hyperparameters of `train.learner=rsl_rl`. Those of PPO have rsl_rl's names."""

from typing import Annotated, Literal, Self

from pydantic import Field
from pydantic.dataclasses import dataclass

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.task import Task
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions, Positive, Share, Widths


@dataclass(frozen=True, config=TYPED)
class RslRlOptions(LearnerOptions):
    num_envs: Annotated[int, Field(ge=2, le=16_384)] = 1024
    """Copies of the environment."""
    num_steps: Count = 24
    """Agent steps per environment between updates."""
    hidden: Widths = (128, 128)
    """The hidden layers' widths."""
    activation: Literal["relu", "tanh"] = "relu"
    init_std: Positive = 0.5
    """Of the Gaussian policy, at the start. The actions' bounds are at -1 and 1."""
    num_learning_epochs: Count = 5
    num_mini_batches: Count = 4
    learning_rate: Positive = 1e-3
    """At the start. It is then adapted to keep each update's divergence near `desired_kl`."""
    desired_kl: Positive = 0.01
    lam: Share = 0.95
    clip_param: Positive = 0.2
    entropy_coef: Share = 0.005

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        return cls(action_repeat=(profile == "quick" and task.action_repeat) or 1)
