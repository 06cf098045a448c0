"""A point on a line that must reach a goal, and environments with habits of their own that are built on it."""

from task_files import save

SLIDER = """\
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Task


class Slider(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = 0.0, 0
        self.goal = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.6, 1.2)
        return np.array([self.x, self.goal]), {}

    def step(self, action):
        self.x += 0.05 * float(np.clip(action[0], -1, 1))
        self.t += 1
        return np.array([self.x, self.goal]), -abs(self.x - self.goal), False, False, {}

"""
GAP = """\
import numpy as np


def reward(state, action, next_state):
    return {"gap": -np.abs(next_state.x - next_state.goal)[:, 0]}
"""


def slider(folder, code="", **arguments):
    """Writes the task file, with `code` below the class and `arguments` as source text. Gives its name."""
    given = {
        "env": "Slider",
        "fields": '{"x": Field(obs=slice(0, 1), role="effector"), "goal": Field(obs=slice(1, 2), role="goal")}',
        "success": "lambda state: np.abs(state.x - state.goal)[:, 0] < 0.1",
        "max_steps": 40,
    } | arguments
    listed = ", ".join(f"{name}={value}" for name, value in given.items())
    return save(folder, f"{SLIDER}\n{code}\n\ntask = Task( goal='Move to the goal.', {listed})\n", gap=GAP)
