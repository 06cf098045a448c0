"""The `standard` profile's return against Stable-Baselines3's defaults, at equal steps on half-cheetah and hopper.

python benchmarks/standard_profile.py
"""

from statistics import fmean

import numpy as np
from common import CHEETAH, job
from scipy.stats import ttest_ind
from stable_baselines3 import PPO

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.job import checkpoints

STEPS, SEEDS, EPISODES = 30_720, range(3), 5


def score(task, act):
    sim = make_simulator(load_task(task))
    return fmean(
        rollout(sim, lambda sim, row: act(sim.observation()), 2**30 + i).step_score.sum() for i in range(EPISODES)
    )


def ours(task, seed):
    [last] = checkpoints(*job(task, STEPS, seed, reward="reference", profile="standard"), points=1)
    return score(task, lambda obs: last.policy.act(obs[None])[0])


def peer(task, seed):
    model = PPO("MlpPolicy", load_task(task).make_env(), seed=seed, device="cpu").learn(STEPS)
    return score(task, lambda obs: model.predict(obs, deterministic=True)[0])


for task in (CHEETAH, "mujoco/hopper"):
    own, other = ([learn(task, seed) for seed in SEEDS] for learn in (ours, peer))
    low, high = ttest_ind(own, other, equal_var=False).confidence_interval()
    difference = f"{fmean(own) - fmean(other):.0f} ({low:.0f} to {high:.0f})"
    print(f"| {task} | {np.round(own)} | {np.round(other)} | {difference} |", flush=True)
