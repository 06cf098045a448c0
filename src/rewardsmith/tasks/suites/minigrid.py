"""The MiniGrid tasks."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.minigrid_env import KeyWorld
from rewardsmith.tasks.suites.minigrid_expert import next_action
from rewardsmith.tasks.task import Expert, Task


@dataclass(frozen=True, kw_only=True)
class MiniGridTask(Task):
    suite = "minigrid"
    packages = ("gymnasium", "minigrid")

    def expert(self) -> Expert:
        return lambda sim: np.array([next_action(sim.env)], dtype=np.float64)


def _task(env_id: str, max_steps: int, goal: str, target: str, reached: str, *, drop: bool = False) -> Task:
    fields = (
        ("agent_pos", "the agent's cell: x to the right, y downwards", "position", "effector"),
        ("facing", "a unit step; agent_pos + facing is the cell that actions work on", "other", None),
        ("key_pos", "the key's cell; the agent's own while it is carried", "position", "object"),
        ("door_pos", "the cell of the door that starts locked", "position", "object"),
        ("goal_pos", target, "position", "goal"),
        ("has_key", "1 while the agent carries the key", "flag", None),
        ("door_unlocked", "1 once that door has been unlocked; it never locks again", "flag", None),
        ("door_open", "1 while that door is open; toggling shuts it again", "flag", None),
        ("at_goal", f"1 when the agent {reached}, which ends the episode", "flag", None),
    )
    return MiniGridTask(
        env=partial(KeyWorld, env_id, drop),
        goal=goal,
        fields={name: Field(info=name, doc=doc, kind=kind, role=role) for name, doc, kind, role in fields},
        success="at_goal",
        success_at="any",
        action_doc="0 turns left, 1 turns right, 2 steps forward, 3 picks up what is ahead, "
        "4 opens or shuts the door ahead" + (", 5 drops what is carried into the cell ahead" if drop else ""),
        max_steps=max_steps,
        action_repeat=1,
    )


_DOOR_KEY = (
    "Pick up the key, unlock the door in the wall, and walk through it to the green square.",
    "the green square's cell",
    "stands on the green square",
)

TASKS = {
    "minigrid/door-key-5x5": _task("MiniGrid-DoorKey-5x5-v0", 250, *_DOOR_KEY),
    "minigrid/door-key-8x8": _task("MiniGrid-DoorKey-8x8-v0", 640, *_DOOR_KEY),
    "minigrid/key-corridor": _task(
        "MiniGrid-KeyCorridorS3R3-v0",
        270,
        "Fetch the key from a room off the corridor, opening other doors on the way, unlock the locked door, "
        "and pick up the ball behind it. The agent carries one thing at a time, so it must drop the key.",
        "the ball's cell; the agent's own once it is picked up",
        "has picked up the ball",
        drop=True,
    ),
}
