"""The learner's settings. `quick` is tuned per suite, never per task."""

from dataclasses import dataclass, replace
from operator import attrgetter

from rewardsmith.tasks.task import Task


@dataclass(frozen=True)
class Profile:
    """Names follow CleanRL's. The defaults are Stable-Baselines3's, which is the `standard` profile."""

    num_envs: int = 1
    num_steps: int = 2048
    """Decisions per environment between updates."""
    update_epochs: int = 10
    num_minibatches: int = 32
    learning_rate: float = 3e-4
    anneal_lr: bool = False
    gamma: float = 0.99
    """Per decision."""
    gae_lambda: float = 0.95
    clip_coef: float = 0.2
    ent_coef: float = 0.0
    vf_coef: float = 0.5
    max_grad_norm: float = 0.5
    log_std: float = 0.0
    """Of the Gaussian policy, at the start."""
    action_repeat: int = 1
    """Simulator steps per decision. The reward is still taken at every step."""
    episode_steps: int | None = None
    """Cuts training episodes short. Scoring always uses whole ones."""
    normalise: bool = False
    """Standardise observations and rewards, and scale actions to their bounds."""
    noise_memory: float = 0.0
    """Correlation of the exploration noise from one decision to the next."""

    hold = property(attrgetter("action_repeat"))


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
_OWN = replace(_QUICK, ent_coef=0.005, noise_memory=0.5)


def profile_for(task: Task, name: str) -> Profile:
    if name == "standard":
        return Profile()
    profile = _BY_SUITE.get(task.suite, _OWN)
    return replace(profile, action_repeat=task.action_repeat) if task.action_repeat else profile
