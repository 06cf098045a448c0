"""Training steps per second under `quick`, against Stable-Baselines3 with the same settings and against bare MuJoCo.

python benchmarks/throughput.py [TASK ...]      (on an otherwise idle machine)

The peer gets the same number of environments, held actions, episode length, batches, epochs and normalisation.
Bare MuJoCo is `mj_step` alone, on the states and controls that our training went through.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from statistics import geometric_mean

import gymnasium
import mujoco
from common import CHEETAH, job, peer_env
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.train.job import train, training
from rewardsmith.train.learners.ppo import profile_for

TASKS, SEEDS, STEPS = ("metaworld/window-open", "metaworld/door-open", "metaworld/push", CHEETAH), (0, 1, 2), 15_360


def ours(task, seed):
    result, seconds = train(*job(task, STEPS, seed))
    return result.env_steps / seconds


def bare(task, seed):
    """Repeats the training, which is deterministic, with a clock around each call of `mj_step`."""
    step, spent = mujoco.mj_step, []

    def timed(*arguments, **named):
        began = time.perf_counter()
        step(*arguments, **named)
        if len(arguments) + len(named) == 3:  # A reset's single substep is not an action.
            spent.append(time.perf_counter() - began)

    with training(*job(task, STEPS, seed)) as run:
        mujoco.mj_step = timed
        while run.envs.env_steps < STEPS:
            run.advance()
        mujoco.mj_step = step
    return len(spent) / sum(spent)


class Held(gymnasium.Wrapper):
    def __init__(self, env, action_repeat):
        super().__init__(env)
        self.action_repeat = action_repeat

    def step(self, action):
        total = 0.0
        for _ in range(self.action_repeat):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def peer(task, seed):
    p = profile_for(load_task(task), "quick")

    def make():
        env = gymnasium.wrappers.TimeLimit(peer_env(task), p.episode_steps) if p.episode_steps else peer_env(task)
        return Held(env, p.action_repeat)

    model = PPO(
        "MlpPolicy",
        VecNormalize(DummyVecEnv([make] * p.num_envs), gamma=p.gamma),
        learning_rate=p.learning_rate,
        n_steps=p.num_steps,
        batch_size=p.num_envs * p.num_steps // p.num_minibatches,
        n_epochs=p.update_epochs,
        gamma=p.gamma,
        gae_lambda=p.gae_lambda,
        policy_kwargs={"log_std_init": p.log_std},
        seed=seed,
        device="cpu",
    )
    began = time.perf_counter()
    model.learn(STEPS // p.action_repeat)
    return model.num_timesteps * p.action_repeat / (time.perf_counter() - began)


print("| Task | Ours | Stable-Baselines3 | Ratio | Bare MuJoCo | Share |")
for task in sys.argv[1:] or TASKS:
    speeds = [[measure(task, seed) for measure in (ours, peer, bare)] for seed in SEEDS]
    own, other, physics = map(geometric_mean, zip(*speeds, strict=True))
    print(
        f"| {task} | {own:,.0f} | {other:,.0f} | {own / other:.2f} | {physics:,.0f} | {own / physics:.0%} |", flush=True
    )
