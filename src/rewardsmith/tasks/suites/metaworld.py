"""The Meta-World tasks."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.metaworld_env import MetaWorld
from rewardsmith.tasks.suites.metaworld_words import WORDS, Words
from rewardsmith.tasks.task import Expert, Task

# In these, what happens while the hand settles depends on the placement, so it cannot be cached.
_PLACEMENT_MOVES_SETTLING = frozenset(
    (
        *("box-close", "disassemble", "door-lock", "door-unlock", "peg-unplug-side"),
        *("handle-press", "handle-press-side", "handle-pull", "handle-pull-side"),
    )
)


@dataclass(frozen=True, kw_only=True)
class MetaWorldTask(Task):
    name: str

    suite = "metaworld"
    packages = ("gymnasium", "metaworld", "mujoco")

    def lean_simulator(self, render: bool = False) -> Any:
        from rewardsmith.tasks.suites.metaworld_lean import LeanMetaWorld

        return LeanMetaWorld(self, render, cache_reset=self.name not in _PLACEMENT_MOVES_SETTLING)

    def expert(self) -> Expert:
        from metaworld.policies import ENV_POLICY_MAP

        policy_class: Any = ENV_POLICY_MAP[f"{self.name}-v3"]
        policy = policy_class()

        def act(sim: Any) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return np.clip(policy.get_action(sim.observation().copy()), -1, 1).astype(np.float64)

        return act


def _task(name: str, words: Words) -> Task:
    fields = {
        "hand_pos": Field(
            obs=slice(0, 3),
            doc="the hand, in metres (x right, y away from the arm, z up)",
            kind="position",
            role="effector",
        ),
        "fingertip_pos": Field(
            get=lambda env: env.tcp_center,
            doc="midway between the fingertips, about 0.045 m below hand_pos",
            kind="position",
            role="effector",
        ),
        "gripper_opening": Field(obs=3, doc="1 when wide open, about 0.3 when shut", kind="other", role="gripper"),
        "object_pos": Field(obs=slice(4, 7), doc=words.thing, kind="position", role="object"),
        "object_quat": Field(obs=slice(7, 11), doc=words.quat, kind="other"),
    }
    if words.second:
        thing, quat = words.second
        fields["second_object_pos"] = Field(obs=slice(11, 14), doc=thing, kind="position", role="object")
        fields["second_object_quat"] = Field(obs=slice(14, 18), doc=quat, kind="other")
    fields["goal_pos"] = Field(obs=slice(36, 39), doc=words.target, kind="position", role="goal")
    return MetaWorldTask(
        name=name,
        env=partial(MetaWorld, name),
        goal=words.goal,
        fields=fields,
        success="success",
        success_at="any",  # The benchmark's own rule.
        action_doc="0-2 move the hand along x, y and z by up to 1 cm; 3 shuts (+1) or opens (-1) the gripper",
        max_steps=500,
        can_terminate=False,
    )


TASKS = {f"metaworld/{name}": _task(name, words) for name, words in WORDS.items()}
