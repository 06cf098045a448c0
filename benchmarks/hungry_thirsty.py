"""Optimal Reward Search's winner against fitness itself as the reward, over whole lives on fresh seeds.

python benchmarks/hungry_thirsty.py [key=value ...]

Each reward is also given its own best alpha and epsilon, chosen on other seeds.
"""

import sys
from itertools import product
from pathlib import Path
from statistics import fmean

from scipy import stats

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.methods.optimal_reward_search.grid import table_reward
from rewardsmith.methods.optimal_reward_search.lockstep import train_together
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe

TASK, LIVES, TUNING_LIVES = "gridworld/hungry-thirsty", 30, 6
PAIRS = [{"alpha": a, "epsilon": e} for a, e in product((0.05, 0.1, 0.3, 0.6), (0.05, 0.1, 0.3, 0.5))]

out, store = Path("runs/hungry-thirsty"), Store.default()
settings = {"task": TASK, "method": "optimal-reward-search", "report.confirm_seeds": 1, "report.baselines": False}
summary = api.run(out, settings | {"report.audit": False} | parse_assignments(sys.argv[1:]), report=False, track=False)
info, steps = describe(TASK, store), summary.settings["train.steps"]
rewards = {
    "winner": (out / summary.winner.reward_file).read_text(),
    "fitness": REFERENCE,
    "fitness - 0.05": table_reward(["hungry", "thirsty"], (0.95, 0.95, -0.05, -0.05)),
}


def fed_steps(arms, seeds):
    """For each (reward, options): the fed steps in each life."""
    common = {"task": info.ref, "learner": "q-learning", "steps": steps}
    jobs = {
        f"{i} {seed}": TrainJob(reward=rewards[name], options=options, seed=seed, **common)
        for (i, (name, options)), seed in product(enumerate(arms), seeds)
    }
    results, episodes = train_together(jobs, info, store), steps / info.episode_steps
    return [[fmean(results[f"{i} {seed}"].task_curve) * episodes for seed in seeds] for i in range(len(arms))]


tried = list(product(rewards, PAIRS))
by_merit = sorted(zip(map(fmean, fed_steps(tried, range(1000, 1000 + TUNING_LIVES))), range(len(tried)), strict=True))
best = dict(tried[i] for _, i in by_merit)
arms = [(name, options) for name in rewards for options in ({}, best[name])]
print(f"{summary.winner.id} of {len(summary.candidates)}:\n{rewards['winner']}")
for (name, options), lives in zip(arms, fed_steps(arms, range(LIVES)), strict=True):
    margin = stats.t.ppf(0.975, LIVES - 1) * stats.sem(lives)
    print(f"{name:15} {options or 'preset'!s:32} {fmean(lives):7,.0f} +- {margin:,.0f} fed steps of {steps:,}")
