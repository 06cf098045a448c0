"""Solves a key-and-door world from any state, by a breadth-first search to the next thing it needs."""

from collections import deque
from collections.abc import Callable
from typing import Any

from rewardsmith.tasks.suites.minigrid_env import HEADINGS, KeyWorld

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
