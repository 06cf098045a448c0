"""A task file on which a whole search takes a moment, and rewards for it."""

from pathlib import Path

from model_server import text_of

SLIDER = """import os
from pathlib import Path

import gymnasium as gym
import numpy as np

import rewardsmith

GAIN = 0.05
NEAR = 0.1


class Slider(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(-1.0, 1.0, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.goal = 0.0, self.np_random.uniform(-0.5, 0.5)
        return np.array([self.x, self.goal]), {}

    def step(self, action):
        self.x += GAIN * float(np.clip(action[0], -1, 1))
        return np.array([self.x, self.goal]), -abs(self.x - self.goal), False, False, {}


task = rewardsmith.Task(
    env=Slider,
    goal="Move the slider to the goal.",
    fields={"x": rewardsmith.Field(obs=0, role="effector"), "goal": rewardsmith.Field(obs=1, role="goal")},
    success=lambda state: np.abs(state.x - state.goal) < NEAR,
    max_steps=16,
)
"""
FROM_FILE = 'float(Path(__file__).with_name("gain.txt").read_text())'
SMALL = {"task": "rail_task.py", "search.rounds": 1, "search.candidates": 1, "train.steps": 128}


def slider(gain="0.05", near="0.1", path="rail_task.py"):
    """Writes the task file. Its two numbers are given as code."""
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(SLIDER.replace("GAIN = 0.05", f"GAIN = {gain}").replace("NEAR = 0.1", f"NEAR = {near}"))
    return str(path)


def pull(weight):
    paid = f"-{weight} * abs(next_state.x - next_state.goal)"
    return f"def reward(state, action, next_state):\n    return {{'gap': {paid}}}\n"


def never_the_same():
    """A scripted model that, like a real one, answers the same prompt otherwise each time."""
    asked = []

    def respond(body):
        asked.append(text_of(body))
        return f"```python\n{pull(len(asked))}```"

    return respond
