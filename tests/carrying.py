"""A hand that drags an item once it is near. It has all the roles, and steps in microseconds."""

from pathlib import Path

from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe

CARRY = """
import gymnasium as gym
import numpy as np
from rewardsmith import Field, Task


class Table(gym.Env):
    observation_space = gym.spaces.Dict({key: gym.spaces.Box(-9, 9, (3,)) for key in ("wrist", "item", "aim")})
    action_space = gym.spaces.Box(-1.0, 1.0, (3,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        places = [[0, 0, 0.2], [0, 0, 0], [0, 0.2, 0.2]]
        self.hand, self.item, self.aim = places + self.np_random.uniform(-0.03, 0.03, (3, 3))
        return self.look(), {}

    def step(self, action):
        move = 0.01 * action
        self.item = self.item + move * (np.linalg.norm(self.hand - self.item) < 0.04)
        self.hand = self.hand + move
        return self.look(), 0.0, False, False, {}

    def look(self):
        wrist = self.hand + [0, 0, 0.05]
        return {"wrist": np.float32(wrist), "item": np.float32(self.item), "aim": np.float32(self.aim)}


task = Task(
    env=Table,
    goal="Carry the item to the aim.",
    fields={
        "hand": Field(get=lambda env: env.hand, doc="in metres", role="effector"),
        "item": Field(obs="item", role="object"),
        "aim": Field(obs="aim", role="goal"),
    },
    success=lambda s: np.linalg.norm(s.item - s.aim, axis=1) < 0.06,
    max_steps=400,
)
"""


def carrying():
    Path("carry.py").write_text(CARRY)
    return describe("carry.py", Store.default())
