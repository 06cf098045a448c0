"""The Meta-World tasks."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.metaworld_env import MetaWorld
from rewardsmith.tasks.task import Expert, Task

# Name: the goal, and what `object_pos` marks.
_TASKS = {
    "reach": ("Move the hand to the goal position.", "a puck that plays no part"),
    "window-open": ("Slide the window open by pushing its handle to the goal.", "the window's handle"),
    "window-close": ("Slide the window shut by pushing its handle to the goal.", "the window's handle"),
    "push": ("Push the puck across the table to the goal.", "the puck"),
    "pick-place": ("Pick up the puck and carry it to the goal.", "the puck"),
    "door-open": ("Pull the door open by its handle.", "the door's handle"),
    "drawer-open": ("Hook the drawer's handle and pull the drawer open.", "the drawer's handle"),
}

# In these, what happens while the hand settles depends on the placement, so it cannot be cached.
_PLACEMENT_MOVES_SETTLING = frozenset(
    ("box-close", "disassemble", "door-lock", "door-unlock", "handle-press", "handle-pull", "peg-unplug-side")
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

        policy = ENV_POLICY_MAP[f"{self.name}-v3"]()

        def act(sim: Any) -> Any:
            with warnings.catch_warnings(action="ignore"):
                return np.clip(policy.get_action(sim.observation().copy()), -1, 1).astype(np.float64)

        return act


def _task(name: str, goal: str, thing: str) -> Task:
    return MetaWorldTask(
        name=name,
        env=partial(MetaWorld, name),
        goal=goal,
        fields={
            "hand_pos": Field(obs=slice(0, 3), doc="the hand, in metres", role="effector"),
            "gripper_opening": Field(obs=3, doc="0 when shut, 1 when wide open", kind="other"),
            "object_pos": Field(obs=slice(4, 7), doc=f"{thing}, in metres", role="object"),
            "object_quat": Field(obs=slice(7, 11), doc="its orientation", kind="other"),
            "goal_pos": Field(obs=slice(36, 39), doc="the goal, in metres", role="goal"),
        },
        success="success",
        action_doc="0-2 move the hand along x, y and z by up to 1 cm; 3 shuts (+1) or opens (-1) the gripper",
        max_steps=500,
    )


TASKS = {f"metaworld/{name}": _task(name, *words) for name, words in _TASKS.items()}
