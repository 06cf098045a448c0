"""A cart with a motor and an engine, which must hold 1 m/s on little fuel. The goal alone teaches it to use both."""

from pathlib import Path

CART = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Requirement, Task

class Cart(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.uniform(0, 0.2)
        return np.array([self.speed]), {}

    def step(self, action):
        self.speed = 0.5 * self.speed + 0.75 * float(action[0] + action[1])
        return np.array([self.speed]), -abs(self.speed - 1), bool(self.speed < -1.5), False, {}

task = Task(
    env=Cart,
    goal="Hold 1 m/s.",
    fields={"speed": Field(obs=0)},
    requirements={
        "speed_error": Requirement(lambda s: abs(s.speed - 1), max=0.2),
        "fuel": Requirement(lambda s, a, n: abs(a[:, 1]), max=0.12),
    },
    max_steps=20,
)
"""
WEAK = """
def reward(state, action, next_state):
    return {"track": -abs(next_state.speed - 1), "burn": -1e-4 * abs(action[:, 1])}
"""
"""It has the right terms, but charges far too little for fuel."""


def cart(folder: Path = Path()) -> str:
    (folder / "cart.py").write_text(CART)
    return str(folder / "cart.py")
