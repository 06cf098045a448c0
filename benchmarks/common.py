"""What the speed benchmarks share: one thread, one reward for each task, and that reward for Stable-Baselines3."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import gymnasium
import numpy as np

from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.describe import describe

CHEETAH = "mujoco/half-cheetah"
CARRY = """
def reward(state, action, next_state):
    reach = np.linalg.norm(next_state.hand_pos - next_state.object_pos, axis=1)
    slide = np.linalg.norm(next_state.object_pos - next_state.goal_pos, axis=1)
    return {"reach": -reach, "slide": -3.0 * slide}
"""
REACH = """
def reward(state, action, next_state):
    return -np.linalg.norm(next_state.fingertip_pos - next_state.goal_pos, axis=1)
"""
RUN = """
def reward(state, action, next_state):
    return {"forward": next_state.forward_velocity, "effort": -0.1 * np.sum(action**2, axis=1)}
"""


def job(task, steps, seed, **more):
    """The arguments of `train` and `checkpoints`."""
    store = Store.default()
    info = describe(task, store)
    more = {"reward": {CHEETAH: RUN, "metaworld/reach": REACH}.get(task, CARRY)} | more
    return TrainJob(task=info.ref, steps=steps, seed=seed, **more), info, store


class _SameReward(gymnasium.Wrapper):
    def __init__(self, task):
        super().__init__(load_task(task).make_env())
        self.reaching = task == "metaworld/reach"

    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        if self.reaching:
            reward = -np.linalg.norm(self.unwrapped.tcp_center - obs[36:39])
        else:
            reward = -np.linalg.norm(obs[0:3] - obs[4:7]) - 3.0 * np.linalg.norm(obs[4:7] - obs[36:39])
        return obs, reward, terminated, truncated, info


def peer_env(task):
    """The original package's environment. Half-cheetah's own reward is `RUN` already."""
    return load_task(task).make_env() if task == CHEETAH else _SameReward(task)
