"""SAC's score and speed at equal steps: Stable-Baselines3's defaults, our `standard` (the same) and our `quick`.

python benchmarks/sac_against_sb3.py [STEPS [SEED ...]]      (for the speeds, on an otherwise idle machine)

All learn from the environment's own reward, one after the other, on one thread. Each final policy plays the same
20 unseen starts with its most likely actions.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from pathlib import Path
from statistics import fmean

from stable_baselines3 import SAC

from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.train.job import checkpoints

TASKS = (str(Path(__file__).with_name("pendulum_task.py")), "mujoco/reacher")
STEPS = int(sys.argv[1]) if sys.argv[1:] else 4000
SEEDS = [int(seed) for seed in sys.argv[2:]] or [0]


def ours(name, seed, profile):
    store = Store.default()
    info = describe(name, store)
    job = TrainJob(task=info.ref, reward=REFERENCE, learner="sac", profile=profile, steps=STEPS, seed=seed)
    *_, last = checkpoints(job, info, store)
    return lambda sim, row: last.policy.act(sim.observation()[None])[0], last.train_seconds


def peer(name, seed, profile):
    model = SAC("MlpPolicy", load_task(name).make_env(), seed=seed, device="cpu")
    began = time.perf_counter()
    model.learn(STEPS)
    return lambda sim, row: model.predict(sim.observation(), deterministic=True)[0], time.perf_counter() - began


for name in TASKS:
    sim, peer_seconds = simulator(load_task(name)), 0.0
    for label, train in (("Stable-Baselines3", peer), ("standard", ours), ("quick", ours)):
        scores, seconds = [], 0.0
        for seed in SEEDS:
            act, spent = train(name, seed, label)
            scores.append(fmean(play(sim, act, 2**30 + i, complete=False).step_score.sum() for i in range(20)))
            seconds += spent
        peer_seconds = peer_seconds or seconds
        each = ", ".join(f"{score:.1f}" for score in scores)
        speed = f"{STEPS * len(SEEDS) / seconds:,.0f} steps/s, {peer_seconds / seconds:.1f} x"
        print(f"| {Path(name).stem} | {label} | {fmean(scores):.1f} ({each}) | {speed} |", flush=True)
