"""Training time to 0.9 success, or a return of 500 on half-cheetah: `quick` against Stable-Baselines3's default PPO.

python benchmarks/time_to_policy.py [TASK ...]      (on an otherwise idle machine)

Both get the same reward and one thread.
Each seed runs them in turn, two seeds at once. Each is tested every 4,096 steps
on the same unseen starts with its most likely actions, with the clock stopped. A peer that never gets there counts as
its cap. Ours trains for the default 50,000 steps; if that is not enough it starts again with 100,000, and both count.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import geometric_mean

from common import CHEETAH, job, peer_env

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.train.job import checkpoints

NAMES = ("window-open", "door-open", "drawer-open", "button-press-topdown", "reach")
TASKS = (*(f"metaworld/{name}" for name in NAMES), CHEETAH)
SEEDS, CAP, EVERY = (0, 1, 2), 100_000, 4096
EPISODES, ALLOWED_FAILURES, RETURN = 10, 1, 500


@cache
def tester(task):
    return simulator(load_task(task))


def good_enough(task, act, action_repeat):
    sim, failures = tester(task), 0
    if task == CHEETAH:
        played = (
            play(sim, lambda sim, row: act(sim.observation()), 2**30 + i, action_repeat=action_repeat) for i in range(2)
        )
        return all(episode.step_score.sum() >= RETURN for episode in played)
    for seed in range(EPISODES):
        sim.reset(2**30 + seed)
        for step in range(sim.episode_steps):
            if step % action_repeat == 0:
                action = act(sim.observation())
            sim.step(action)
            if sim.outcome()[1]:
                break
        else:
            failures += 1
            if failures > ALLOWED_FAILURES:
                return False
    return True


def ours(task, seed):
    """Seconds, steps and whether it got there."""
    seconds = steps = 0
    for budget in (50_000, CAP):
        for point in checkpoints(*job(task, budget, seed), points=budget // EVERY):
            if good_enough(task, lambda obs, policy=point.policy: policy.act(obs[None])[0], point.policy.action_repeat):
                return seconds + point.train_seconds, steps + point.env_steps, True
        seconds, steps = point.train_seconds + seconds, point.env_steps + steps
    return seconds, steps, False


def peer(task, seed):
    from stable_baselines3 import PPO

    model, seconds = PPO("MlpPolicy", peer_env(task), seed=seed, device="cpu"), 0.0
    while model.num_timesteps < CAP:
        began = time.perf_counter()
        model.learn(EVERY, reset_num_timesteps=False)
        seconds += time.perf_counter() - began
        if good_enough(task, lambda obs: model.predict(obs, deterministic=True)[0], 1):
            return seconds, model.num_timesteps, True
    return seconds, model.num_timesteps, False


def both(case):
    return ours(*case), peer(*case)


if __name__ == "__main__":
    cases, ratios = [(task, seed) for task in sys.argv[1:] or TASKS for seed in SEEDS], {}
    for (task, seed), pair in zip(cases, ProcessPoolExecutor(2).map(both, cases), strict=True):
        ratios.setdefault(task, []).append(pair[1][0] / pair[0][0])
        cells = (f"{seconds:.1f} s, {steps:,} steps{'' if there else ', never'}" for seconds, steps, there in pair)
        print(f"| {task} | {seed} | {' | '.join(cells)} | {ratios[task][-1]:.1f} |", flush=True)
    means = {task: geometric_mean(each) for task, each in ratios.items()}
    print({task: round(mean, 1) for task, mean in means.items()}, f"all: {geometric_mean(means.values()):.1f}")
