"""The cheapest task that every command accepts: a point on a line must reach a goal.

commands.py copies this file, and appends a call of `point_task` with the sizes that it wants.
"""

from functools import partial

import gymnasium
import numpy as np

from rewardsmith import Field, Task


class Point(gymnasium.Env):
    """It observes its position, its goal, and its distances from fixed landmarks, which fill the remaining fields."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, fields: int = 2, render_mode: str | None = None) -> None:
        self.observation_space = gymnasium.spaces.Box(-2, 2, (fields,), np.float64)
        self.landmarks, self.render_mode = np.linspace(-1, 1, fields - 2), render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.goal = 0.0, self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 0.9)
        return self._observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.position = min(max(self.position + 0.1 * action[0], -1), 1)
        return self._observation(), -abs(self.position - self.goal), False, False, {}

    def render(self) -> np.ndarray:
        frame = np.zeros((64, 64, 3), np.uint8)
        frame[:, round((self.position + 1) * 31.5)] = 255
        return frame

    def _observation(self) -> np.ndarray:
        return np.concatenate([[self.position, self.goal], abs(self.landmarks - self.position)])


def point_task(fields: int, episode_steps: int) -> Task:
    landmarks = {f"landmark_{column}": Field(obs=column) for column in range(2, fields)}
    return Task(
        env=partial(Point, fields),
        goal="Move the point to the goal, and keep it there.",
        fields={"position": Field(obs=0, role="effector"), "goal": Field(obs=1, role="goal"), **landmarks},
        success=lambda state: abs(state.position - state.goal) < 0.1,
        success_at="last",
        max_steps=episode_steps,
    )
