"""PPO's options. `quick` is tuned per suite, never per task."""

from dataclasses import asdict, replace
from typing import Annotated, Self

from pydantic import Field
from pydantic.dataclasses import dataclass

from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.task import Task
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions, Positive, Share, Widths
from rewardsmith.train.learners.timescales import timescales


@dataclass(frozen=True, config=TYPED)
class Profile(LearnerOptions):
    """Names follow CleanRL's. The defaults are Stable-Baselines3's, which is the `standard` profile."""

    hidden: Widths = (64, 64)
    """The hidden layers' widths."""
    num_steps: Count = 2048
    """Decisions per environment between updates."""
    update_epochs: Count = 10
    num_minibatches: Count = 32
    learning_rate: Positive = 3e-4
    anneal_lr: bool = False
    gae_lambda: Share = 0.95
    clip_coef: Positive = 0.2
    ent_coef: float = 0.0
    vf_coef: Positive = 0.5
    max_grad_norm: Positive = 0.5
    log_std: Annotated[float, Field(ge=-20, le=5)] = 0.0
    """Of the Gaussian policy, at the start."""
    normalise: bool = False
    """Standardise observations and rewards, and scale actions to their bounds."""
    noise_memory: Share = 0.0
    """Correlation of the exploration noise from one decision to the next."""

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        if profile == "standard":
            return cls()
        return cls().changed(
            asdict(profile_for(task, profile)) | ({} if task.suite in _BY_SUITE else timescales(task, info))
        )


_QUICK = Profile(
    num_envs=4,
    num_steps=128,
    update_epochs=8,
    num_minibatches=4,
    learning_rate=1e-3,
    anneal_lr=True,
    gamma=0.98,
    log_std=-0.3,
    normalise=True,
)
_BY_SUITE = {
    "metaworld": replace(
        _QUICK,
        num_steps=15,
        update_epochs=10,
        num_minibatches=2,
        gamma=0.85,
        gae_lambda=0.85,
        log_std=-0.5,
        action_repeat=8,
        episode_steps=120,
        noise_memory=0.4,
    ),
    "mujoco": replace(_QUICK, gae_lambda=0.9, log_std=-0.5),
    "minigrid": replace(_QUICK, gamma=0.95, gae_lambda=0.9, ent_coef=0.02, episode_steps=128),
}
_BY_SUITE["humanoid-bench"] = _BY_SUITE["mujoco"]
_OWN = replace(_QUICK, num_steps=64, update_epochs=10, learning_rate=2e-3, ent_coef=0.005, noise_memory=0.5)


def profile_for(task: Task, name: str) -> Profile:
    if name == "standard":
        return Profile()
    profile = _BY_SUITE.get(task.suite, _OWN)
    return replace(profile, action_repeat=task.action_repeat) if task.action_repeat else profile
