"""The MiniGrid key-and-door tasks, and a scripted expert that solves them by breadth-first search."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.suites.minigrid_env import HEADINGS, KeyWorld
from rewardsmith.tasks.task import Expert, Task

LEFT, RIGHT, FORWARD, PICK_UP, TOGGLE, DROP = range(6)
Cell = tuple[int, int]
Route = list[tuple[int, Cell]]
"""Each action, and the cell that the agent is in after it."""


def next_action(env: KeyWorld) -> int:
    world = env.world

    def fetch(thing: Any, action: int) -> Route | None:
        return _route(world, lambda cell: world.grid.get(*cell) is thing, action)

    if env.door.is_locked:
        route = fetch(env.door, TOGGLE) if world.carrying else fetch(env.key, PICK_UP)
    else:
        # No route means that the dropped key blocks the way.
        route = fetch(env.goal, PICK_UP if env.goal.can_pickup() else FORWARD) or fetch(env.key, PICK_UP)
        if route and world.carrying and env.goal.can_pickup():
            needed = {tuple(world.agent_pos), *(cell for _, cell in route)}
            route = _route(world, lambda cell: world.grid.get(*cell) is None and cell not in needed, DROP)
    return route[0][0] if route else LEFT


def _route(world: Any, wanted: Callable[[Cell], bool], last: int) -> Route | None:
    """The shortest way to face a wanted cell, followed by the action `last`."""
    start = (int(world.agent_pos[0]), int(world.agent_pos[1]), int(world.agent_dir))
    routes: dict[tuple[int, int, int], Route] = {start: []}
    queue = deque([start])
    while queue:
        x, y, heading = pose = queue.popleft()
        ahead = (x + HEADINGS[heading][0], y + HEADINGS[heading][1])
        if wanted(ahead):
            return [*routes[pose], (last, (x, y))]
        moves = {(x, y, (heading - 1) % 4): LEFT, (x, y, (heading + 1) % 4): RIGHT}
        thing = world.grid.get(*ahead)
        if thing is None or thing.can_overlap():
            moves[*ahead, heading] = FORWARD
        elif thing.type == "door" and not thing.is_locked:
            moves[*ahead, heading] = TOGGLE
        for after, action in moves.items():
            if after not in routes:
                routes[after] = [*routes[pose], (action, after[:2])]
                queue.append(after)
    return None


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
