"""Meta-World's scripted experts and random actions on MT10, beside the figures in BIRD's released task files.

python benchmarks/experts.py [episodes]
"""

import sys
from contextlib import closing

import numpy as np

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.rollout import random_actor, rollout
from rewardsmith.tasks.sim.start import make_simulator

# The share of steps that succeed, and the share of episodes in which any does: the expert's, then random actions'.
PUBLISHED = {
    "reach": (0.89, 1, 0, 0),
    "push": (0.58, 1, 0, 0),
    "pick-place": (0.89, 1, 0, 0),
    "door-open": (0.06, 0.97, 0, 0),
    "drawer-open": (0.83, 1, 0, 0),
    "drawer-close": (0.85, 1, 0.15, 0.27),
    "button-press-topdown": (0.87, 1, 0, 0),
    "peg-insert-side": (0.53, 0.83, 0, 0),
    "window-open": (0.83, 1, 0, 0),
    "window-close": (0.84, 1, 0, 0),
}


def measure(name, episodes):
    """Each figure's mean over whole episodes, and its standard error. A published zero gets a sixth as many."""
    task = load_task(f"metaworld/{name}")
    expert = task.expert()
    with closing(make_simulator(task)) as sim:
        blind = random_actor(sim.action, np.random.default_rng(0))
        blind_episodes = episodes if any(PUBLISHED[name][2:]) else max(2, episodes // 6)
        for actor, count in ((lambda sim, row: expert(sim), episodes), (blind, blind_episodes)):
            flags = np.array([rollout(sim, actor, seed).step_score for seed in range(count)])
            for scores in (flags.mean(axis=1), flags.max(axis=1)):
                yield scores.mean(), scores.std(ddof=1) / np.sqrt(count)


if __name__ == "__main__":
    print("Task | Expert, share of steps | Expert, any step | Random, share of steps | Random, any step")
    for name, published in PUBLISHED.items():
        ours = measure(name, int(sys.argv[1]) if sys.argv[1:] else 30)
        cells = (
            f"{mean:.2f} ± {error:.2f} ({theirs:.2f})" for (mean, error), theirs in zip(ours, published, strict=True)
        )
        print(name, *cells, sep=" | ", flush=True)
