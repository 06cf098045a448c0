"""Training time to 0.9 success on window-open: `quick` against Stable-Baselines3's default PPO, same reward.

python benchmarks/against_sb3.py [SEED ...]      (on an otherwise idle machine)

Both run here, one after the other, on one thread. Each is tested every 5,000 or so steps on the same 20 unseen
starts with its most likely actions, with the clock stopped. A peer that never gets there counts as its cap.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time

import gymnasium
import numpy as np
from stable_baselines3 import PPO

from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.catalog import load_task
from rewardsmith.tasks.describe import describe
from rewardsmith.tasks.simulator import simulator
from rewardsmith.train.job import checkpoints

TASK, CAP, EPISODES, ALLOWED_FAILURES = "metaworld/window-open", 300_000, 20, 2
REWARD = """
def reward(state, action, next_state):
    reach = np.linalg.norm(next_state.hand_pos - next_state.object_pos, axis=1)
    slide = np.linalg.norm(next_state.object_pos - next_state.goal_pos, axis=1)
    return {"reach": -reach, "slide": -3.0 * slide}
"""


class SameReward(gymnasium.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        reward = -np.linalg.norm(obs[0:3] - obs[4:7]) - 3.0 * np.linalg.norm(obs[4:7] - obs[36:39])
        return obs, reward, terminated, truncated, info


def good_enough(sim, act, hold):
    failures = 0
    for seed in range(EPISODES):
        sim.reset(2**30 + seed)
        for step in range(sim.episode_steps):
            if step % hold == 0:
                action = act(sim.observation())
            sim.step(action)
            if sim.outcome()[1]:
                break
        else:
            failures += 1
            if failures > ALLOWED_FAILURES:
                return False
    return True


def ours(sim, seed):
    store = Store.default()
    info = describe(TASK, store)
    for point in checkpoints(TrainJob(task=info.ref, reward=REWARD, steps=50_000, seed=seed), info, store):
        if good_enough(sim, lambda obs, policy=point.policy: policy.act(obs[None])[0], point.policy.hold):
            return point.train_seconds, point.env_steps
    return float("inf"), point.env_steps


def peer(sim, seed):
    model, seconds = PPO("MlpPolicy", SameReward(load_task(TASK).make_env()), seed=seed, device="cpu"), 0.0
    while model.num_timesteps < CAP:
        began = time.perf_counter()
        model.learn(4096, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        if good_enough(sim, lambda obs: model.predict(obs, deterministic=True)[0], 1):
            break
    return seconds, model.num_timesteps


sim = simulator(load_task(TASK))
for seed in map(int, sys.argv[1:] or "012"):
    (quick, quick_steps), (slow, slow_steps) = ours(sim, seed), peer(sim, seed)
    capped = ", capped" if slow_steps >= CAP else ""
    print(
        f"| {seed} | {quick:.1f} s ({quick_steps:,} steps) | {slow:.0f} s ({slow_steps:,} steps{capped}) "
        f"| {slow / quick:.1f} |",
        flush=True,
    )
