"""A task that trains in seconds: a cart must hold a commanded speed, and the stronger of its two motors is loud."""

import gymnasium
import numpy as np

from rewardsmith import Field, Requirement, Task


class Cart(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-5, 5, (2,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.command = 0.0, self.np_random.choice([-0.7, 0.7])
        return np.array([self.speed, self.command]), {}

    def step(self, action):
        self.speed = 0.1 * self.speed + action[0] + 1.5 * action[1]
        return np.array([self.speed, self.command]), 0.0, False, False, {}


task = Task(
    env=Cart,
    goal="Hold the commanded speed, quietly.",
    fields={"speed": Field(obs=0, kind="velocity", doc="m/s"), "command": Field(obs=1, doc="m/s")},
    max_steps=10,
    requirements={
        "speed_error": Requirement(lambda s: abs(s.speed - s.command), max=0.3, unit="m/s"),
        "loudness": Requirement(lambda s, a, n: abs(a[:, 1]), max=0.15),
    },
)
