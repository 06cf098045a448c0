"""MiniGrid's key-and-door worlds, with an observation that a small network learns from quickly."""

from typing import Any

import gymnasium
import numpy as np

HEADINGS = ((1, 0), (0, 1), (-1, 0), (0, -1))


class KeyWorld(gymnasium.Wrapper):
    """The grid, its rules and its reward are MiniGrid's own. The observation and the action set are not.

    Actions: 0 left, 1 right, 2 forward, 3 pick up, 4 toggle and, with `drop`, 5 drop.

    Observation: for the key, the locked door and the goal, how far ahead and to the right it lies, and the
    signs of both; for each adjacent cell, starting ahead and going clockwise, whether it holds a wall, the
    key, a shut door or the goal; `has_key`, `door_unlocked` and `door_open`; and the facing direction.
    """

    def __init__(self, env_id: str, drop: bool = False, render_mode: str | None = None) -> None:
        world: Any = gymnasium.make(f"minigrid:{env_id}", render_mode=render_mode, highlight=False).unwrapped
        # Working out the agent's partial view is most of a step's cost, and nothing here reads it.
        world.gen_obs = dict
        super().__init__(world)
        self.world = world
        self._actions = ("left", "right", "forward", "pickup", "toggle", "drop")[: 6 if drop else 5]
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.observation_space = gymnasium.spaces.Box(-1.0, 1.0, (33,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.world.reset(seed=seed)
        things = [cell for cell in self.world.grid.grid if cell is not None]
        self.key = next(cell for cell in things if cell.type == "key")
        self.door = next(cell for cell in things if cell.type == "door" and cell.is_locked)
        self.goal = next(cell for cell in things if cell.type in ("goal", "ball"))
        return self._look()

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = self.world.step(self.world.actions[self._actions[int(action)]])
        obs, info = self._look()
        return obs, float(reward), terminated, truncated, info

    def _look(self) -> tuple[Any, dict[str, Any]]:
        world = self.world
        x, y = map(int, world.agent_pos)
        dx, dy = HEADINGS[world.agent_dir]
        key, door, goal = (
            (x, y) if thing is world.carrying else tuple(map(int, thing.cur_pos))
            for thing in (self.key, self.door, self.goal)
        )
        obs: list[float] = []
        for there_x, there_y in (key, door, goal):
            east, south = there_x - x, there_y - y
            for cells in (east * dx + south * dy, south * dx - east * dy):
                obs += (cells / world.width, (cells > 0) - (cells < 0))
        for turn in range(4):
            east, south = HEADINGS[(world.agent_dir + turn) % 4]
            cell = world.grid.get(x + east, y + south)
            kind = cell and cell.type
            obs += (kind == "wall", kind == "key", kind == "door" and not cell.is_open, cell is self.goal)
        flags = {
            "has_key": world.carrying is self.key,
            "door_unlocked": not self.door.is_locked,
            "door_open": self.door.is_open,
        }
        places = {"agent_pos": (x, y), "facing": (dx, dy), "key_pos": key, "door_pos": door, "goal_pos": goal}
        info = {**places, **flags, "at_goal": goal == (x, y)}
        return np.array([*obs, *flags.values(), dx, dy], dtype=np.float64), info
