"""SAC's options. `quick` is tuned per suite, never per task, and follows what was measured on any other task."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.task import VECTOR_COPIES, Task
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions, Positive, Share, Widths, timescales

_QUICK: dict[str, Any] = {
    "num_envs": 4,
    "hidden": (128, 128),
    "batch_size": 128,
    "learning_rate": 3e-3,
    "tau": 0.05,
    "alpha": 0.05,
    "learning_starts": 256,
    "updates_per_decision": 0.5,
    "target_entropy": 0.0,
    "critics": 1,
    "n_steps": 3,
    "critic_value": "mean",
    "layer_norm": True,
    "normalise": True,
    "noise_memory": 0.5,
}
_WITH_REQUIREMENTS: dict[str, Any] = {
    "num_envs": 8,
    "learning_rate": 2e-3,
    "tau": 0.1,
    "learning_starts": 1024,
    "policy_frequency": 2,
    "target_entropy": -0.5,
    "critics": 2,
    "critic_value": "min",
    "buffer_size": 40_000,
    "actor_average": 2048,
}
"""Meeting limits takes a longer and steadier training than reaching a goal does. One critic overrates large actions."""
_STEPS_PER_UPDATE = 8
"""With requirements, the simulator steps for each update. More updates save few steps, and cost more time."""
_BY_SUITE: dict[str, dict[str, Any]] = {
    "metaworld": {
        "action_repeat": 4,
        "gamma": 0.88,
        "episode_steps": 120,
        "difference_unit": 0.03,
    },
    "mujoco": {"gamma": 0.98},
}


@dataclass(frozen=True, config=TYPED)
class SacOptions(LearnerOptions):
    """Names follow CleanRL's. The defaults are Stable-Baselines3's, which is the `standard` profile."""

    hidden: Widths = (256, 256)
    """The hidden layers' widths."""
    batch_size: Annotated[int, Field(ge=1, le=16_384)] = 256
    learning_rate: Positive = 3e-4
    tau: Share = 0.005
    alpha: Positive = 1.0
    """The weight of entropy at the start."""
    target_entropy: float = -1.0
    """Per action value. `alpha` is tuned to keep the policy at it."""
    learning_starts: Count = 100
    """Agent steps taken at random before the first update."""
    buffer_size: Annotated[int, Field(ge=1000)] | None = None
    """The latest agent steps that are kept. Never more than fit in 128 MiB."""
    actor_average: Annotated[int, Field(ge=0)] = 0
    """The policy that is tested and kept is the actor's running mean over about so many agent steps."""
    updates_per_decision: Annotated[float, Field(gt=0, le=32)] = 1.0
    policy_frequency: Count = 1
    """Updates of the critics for one of the actor."""
    n_steps: Annotated[int, Field(ge=1, le=100)] = 1
    """Agent steps whose rewards are summed before the critics' estimate takes over."""
    critics: Annotated[int, Field(ge=1, le=16)] = 2
    critic_value: Literal["min", "mean"] = "min"
    layer_norm: bool = False
    """Divide the critics' hidden layers by their root mean square."""
    normalise: bool = False
    """Standardise observations and rewards."""
    noise_memory: Share = 0.0
    """Correlation of the exploration noise from one agent step to the next."""
    differences: tuple[tuple[str, str], ...] = ()
    """Pairs of fields with roles. The policy also sees each second minus first."""
    difference_unit: Positive = 1.0
    """The policy sees each such difference divided by this, and the tanh of that."""
    obs_gain: Annotated[float, Field(gt=0, le=1)] = 0.3
    """Scales down the rest of the observation, because those differences generalise better to new initial states."""

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        if profile == "standard":
            return cls()
        measured = timescales(task, info) | {"difference_unit": float(f"{(info.pace.length or 6) / 6:.2g}")}
        if info.requirements:
            updates = min(measured["action_repeat"] / _STEPS_PER_UPDATE, _QUICK["updates_per_decision"])
            measured |= _WITH_REQUIREMENTS | {"updates_per_decision": updates}
        if task.is_batched:
            measured["num_envs"] = VECTOR_COPIES
        chosen = measured if info.requirements else _BY_SUITE.get(task.suite, measured)
        return cls().changed(_QUICK | {"differences": _role_pairs(info)} | chosen)

    @property
    def rollout(self) -> int:
        """Agent steps between two calls of the reward: those that earn 16 updates, but from 32 to 128."""
        return min(max(round(16 / self.updates_per_decision), 32), 128)

    @property
    def seconds_per_step(self) -> float:
        weights = sum(a * b for a, b in pairwise((50, *self.hidden)))
        passes = 4 * self.critics + 1 + (2 * self.critics + 3) / self.policy_frequency
        return self.updates_per_decision * (3e-4 + 2 * self.batch_size * weights * passes / 4e10) / self.action_repeat

    def features(self, task: TaskInfo, inputs: int | None = None) -> dict[str, Array]:
        """The affine map from an observation to the differences, and each input's gain.

        `inputs` is the observation's size, where history follows the environment's values.
        """
        inputs = inputs or task.observation_size
        fields = {field.name: field for field in task.fields if field.column is not None}
        for pair in self.differences:
            if not (set(pair) <= fields.keys() and fields[pair[0]].size == fields[pair[1]].size):
                raise InputError(
                    f"train.options.differences: {' and '.join(pair)} must be equally long fields that have a role and "
                    f"lie in the observation. Those are: {', '.join(fields) or 'none'}."
                )
        if not self.differences:
            return {}
        picks = {name: np.eye(inputs, f.size, -(f.column or 0)) for name, f in fields.items()}
        weight = np.hstack([picks[b] - picks[a] for a, b in self.differences]) / self.difference_unit
        bias = np.hstack([np.subtract(fields[b].offset, fields[a].offset) for a, b in self.differences])
        gain = np.append(
            np.full(task.observation_size, self.obs_gain), np.ones(inputs - task.observation_size + 2 * len(bias))
        )
        return {"feature_weight": weight, "feature_bias": bias / self.difference_unit, "obs_gain": gain}


def _role_pairs(info: TaskInfo) -> list[tuple[str, str]]:
    """Along the chain from the last effector over the objects to the goal."""
    effectors, objects, goals = (
        [f for f in info.having(role) if f.column is not None] for role in ("effector", "object", "goal")
    )
    pairs = list(pairwise([*effectors[-1:], *objects[:3], *goals[:1]]))
    return [(a.name, b.name) for a, b in pairs if a.size == b.size]
