"""The Hungry-Thirsty world (Singh et al., 2009), with its table laid out as in Gymnasium's toy-text worlds."""

from functools import cache
from typing import Any

import gymnasium
import numpy as np


class HungryThirsty(gymnasium.Env):
    """Four rooms of 3 x 3 cells, with a door in the middle of each inner wall. It pays 1 for each fed step.

    A state is 4 * (6 * y + x) + 2 * hungry + thirsty.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}
    food, water = (0, 0), (5, 0)

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Discrete(144)
        self.action_space = gymnasium.spaces.Discrete(6)
        self.P = self._table()
        self.initial_state_distrib = (np.arange(144) % 4 == 3) / 36
        self.s = 3

    @property
    def cell(self) -> tuple[int, int]:
        return self.s // 4 % 6, self.s // 24

    @property
    def hungry(self) -> int:
        return self.s // 2 % 2

    @property
    def thirsty(self) -> int:
        return self.s % 2

    @classmethod
    @cache
    def _table(cls) -> list[list[list[tuple[float, int, float, bool]]]]:
        return [[cls._outcomes(state, action) for action in range(6)] for state in range(144)]

    @classmethod
    def _outcomes(cls, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        """Each as (chance, next state, reward, terminated)."""
        x, y, thirsty = state // 4 % 6, state // 24, state % 2
        fed = action == 4 and (x, y) == cls.food and not thirsty
        drank = action == 5 and (x, y) == cls.water
        dx, dy = ((0, -1), (1, 0), (0, 1), (-1, 0), (0, 0), (0, 0))[action]
        walled = ({x, x + dx} == {2, 3} and y % 3 != 1) or ({y, y + dy} == {2, 3} and x % 3 != 1)
        if not walled and 0 <= x + dx < 6 and 0 <= y + dy < 6:
            x, y = x + dx, y + dy
        quenched = 4 * (6 * y + x) + 2 * (not fed)
        thirst = 0.0 if drank else 1.0 if thirsty else 0.1
        return [(p, quenched + dry, float(fed), False) for dry, p in enumerate((1 - thirst, thirst)) if p]

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.s = int(self.np_random.choice(144, p=self.initial_state_distrib))
        return self.s, {}

    def step(self, action: Any) -> Any:
        outcomes = self.P[self.s][action]
        _, self.s, reward, _ = outcomes[0 if self.np_random.random() < outcomes[0][0] else -1]
        return self.s, reward, False, False, {}

    def render(self) -> Any:
        """Food is green and water blue. The agent is red when thirsty, yellow when only hungry, else white."""
        frame = np.full((240, 240, 3), 40, np.uint8)
        agent = (220, 70, 60) if self.thirsty else (240, 200, 60) if self.hungry else (255, 255, 255)
        things = ((self.food, 2, (60, 160, 80)), (self.water, 2, (60, 120, 220)), (self.cell, 10, agent))
        for (x, y), margin, colour in things:
            frame[40 * y + margin : 40 * y + 40 - margin, 40 * x + margin : 40 * x + 40 - margin] = colour
        wall = np.arange(240) // 40 % 3 != 1
        frame[118:122, wall] = frame[wall, 118:122] = 200
        return frame
