"""The rate and memory of `train.learner=rsl_rl`, against rsl_rl's own runner with the reward in the environment.

python benchmarks/device_training.py --copies 256 1024 4096 --iterations 20 --repeats 3

Add `--device cuda` for a GPU. Both sides have the same simulator, reward, networks and hyperparameters.
Rates are by CPU time on a CPU, with the sandbox's, and by the clock on a GPU. Setting up is timed apart.
Each number of copies gets a new process, whose peak memory is read after our first training.
"""

import argparse
import io
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import psutil
import torch
from inputs import pucks
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from rewardsmith.device.options import RslRlOptions
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import training

TASK = str(Path(pucks.__file__))
REWARD = """
import numpy as np

def reward(state, action, next_state):
    distance = np.linalg.norm(next_state.position - next_state.goal, axis=1)
    return {
        "near": np.exp(-2 * distance),
        "progress": 5 * (np.linalg.norm(state.position - state.goal, axis=1) - distance),
        "speed": -0.05 * np.sum(next_state.velocity**2, axis=1),
        "effort": -0.02 * np.sum(action**2, axis=1),
    }
"""


class RewardInside:
    """The pucks as an rsl_rl environment, with `REWARD` written into it."""

    num_actions, max_episode_length, cfg = 2, pucks.EPISODE_STEPS, {}

    def __init__(self, num_envs):
        self.sim = pucks.Pucks(num_envs)
        self.num_envs, self.device = num_envs, self.sim.device
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long, device=self.device)
        self.sim.reset(seed=0)

    def get_observations(self):
        return TensorDict({"policy": self.sim.observe()}, [self.num_envs])

    def step(self, actions):
        sim, actions = self.sim, actions.clamp(-1, 1)
        before = (sim.position - sim.goal).norm(dim=1)
        terminated = sim.step(actions)[2]
        distance = (sim.position - sim.goal).norm(dim=1)
        reward = torch.exp(-2 * distance) + 5 * (before - distance)
        reward -= 0.05 * sim.velocity.square().sum(1) + 0.02 * actions.square().sum(1)
        self.episode_length_buf += 1
        time_outs = self.episode_length_buf >= self.max_episode_length
        dones = terminated | time_outs
        sim.reset(options={"reset_mask": dones})
        self.episode_length_buf *= ~dones
        return self.get_observations(), reward, dones, {"time_outs": time_outs}


def seconds(device):
    if device != "cpu":
        torch.cuda.synchronize()
        return time.perf_counter()
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:4]) for child in children)


def time_runner(device, options, iterations):
    network = {"class_name": "MLPModel", "hidden_dims": options.hidden, "activation": options.activation}
    network["obs_normalization"] = True
    shared = "gamma lam clip_param entropy_coef learning_rate desired_kl num_learning_epochs num_mini_batches"
    config = {
        "num_steps_per_env": options.num_steps,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO"} | {name: getattr(options, name) for name in shared.split()},
        "actor": network | {"distribution_cfg": {"class_name": "GaussianDistribution", "init_std": options.init_std}},
        "critic": network,
    }
    with redirect_stdout(io.StringIO()):
        runner = OnPolicyRunner(RewardInside(options.num_envs), config, log_dir=None, device=device)
    began = seconds(device)
    runner.learn(iterations, init_at_random_ep_len=True)
    return seconds(device) - began


def time_ours(device, options, iterations):
    """The seconds of setting up, and of training with its checkpoints; and the last success rate in training."""
    store = Store.default()
    info = describe(TASK, store)
    steps = options.num_envs * options.num_steps * iterations
    given = {"num_envs": options.num_envs, "hidden": list(options.hidden)}
    job = TrainJob(task=info.ref, reward=REWARD, learner="rsl_rl", steps=steps, seed=0, options=given)
    began = seconds(device)
    with training(job, info, store) as run:
        ready = seconds(device)
        run.advance()
        return ready - began, seconds(device) - ready, run.so_far().task_curve[-1]


def measure(device, options, iterations, repeats):
    os.environ["PUCKS_DEVICE"] = device
    torch.set_num_threads(1)
    time_ours(device, options, 1)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    if device != "cpu":
        peak_mb = torch.cuda.max_memory_allocated() / 2**20
    runs = [(*time_ours(device, options, iterations), time_runner(device, options, iterations)) for _ in range(repeats)]
    setup, ours, success, theirs = map(median, zip(*runs, strict=True))
    steps = options.num_envs * options.num_steps * iterations
    ratios = ", ".join(f"{run[3] / run[1]:.0%}" for run in runs)
    rates = f"{steps / ours:,.0f} | {steps / theirs:,.0f} | {ratios}"
    return f"| {device} | {options.num_envs:,} | {rates} | {setup:.1f} | {peak_mb:,.0f} | {success:.2f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--copies", nargs="+", type=int, default=[256, 1024, 4096])
    parser.add_argument("--hidden", nargs="+", type=int, default=RslRlOptions().hidden, help="the layers' widths")
    parser.add_argument("--iterations", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    print("| Device | Copies | Steps a second | With the reward inside | Ratios | Set-up, s | Peak MB | Success |")
    for copies in given.copies:
        options = RslRlOptions(num_envs=copies, hidden=given.hidden)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(pool.submit(measure, given.device, options, given.iterations, given.repeats).result(), flush=True)


if __name__ == "__main__":
    main()
