"""What random actions, the sparse reward and the reference reward score at the default budget.

python benchmarks/baselines.py SEEDS [TASK ...]
"""

import sys
from statistics import fmean

import numpy as np

from rewardsmith.evaluate.benchmark import benchmark
from rewardsmith.records.base import derive_seed
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.rollout import play, random_actor
from rewardsmith.tasks.sim.start import simulator

MT10 = """reach push pick-place door-open drawer-open drawer-close button-press-topdown peg-insert-side
window-open window-close"""
TASKS = (
    *(f"metaworld/{name}" for name in MT10.split()),
    *(f"mujoco/{name}" for name in ("half-cheetah", "hopper", "swimmer", "inverted-pendulum", "reacher")),
    "minigrid/door-key-5x5",
    "minigrid/door-key-8x8",
)
STEPS, EPISODES = 50_000, 10
SEEDS = [derive_seed(0, "confirm", i) for i in range(int(sys.argv[1]))]


def random_score(name: str) -> float:
    task = load_task(name)
    sim = simulator(task)
    actor = random_actor(sim.action, np.random.default_rng(0))
    step_scores = [play(sim, actor, 2**30 + i, complete=False).step_score for i in range(EPISODES)]
    return benchmark(step_scores, task.measure).score


def main() -> None:
    resources = Resources()
    for name in sys.argv[2:] or TASKS:
        info = describe(name, resources.store)
        jobs = {
            f"{reward} {seed}": TrainJob(task=info.ref, reward=reward, steps=STEPS, seed=seed)
            for reward in ("reference", "sparse")
            for seed in SEEDS
        }
        trained = train_all(jobs, info, resources)
        scorings = {
            k: rollout_job(job, trained[k].result.policy, job.seed, EPISODES, "select") for k, job in jobs.items()
        }
        scored = score_all(scorings, info, resources)
        form = ".2f" if info.measure == "success" else ".0f"
        cells = [format(random_score(name), form)]
        for reward in ("sparse", "reference"):
            scores = [scored[f"{reward} {seed}"].benchmark.score for seed in SEEDS]
            cells.append(f"{fmean(scores):{form}} ({', '.join(format(score, form) for score in scores)})")
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
