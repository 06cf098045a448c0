"""Scores a policy on starts that no training has seen."""

from contextlib import ExitStack, closing

import numpy as np

from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.catalog import load_task, setup_faults
from rewardsmith.tasks.rollout import play
from rewardsmith.tasks.simulator import Simulator, simulator

KEPT_EPISODES = 20


class RolloutJob(Record):
    """Everything that decides a scoring's result. Its digest is the cache key."""

    task: TaskRef
    policy: str
    first_seed: int
    episodes: int
    original: bool = False
    """Use the environment's own `step`, even where there is a faster one."""
    observer: str | None = None
    """The code whose `observation` the policy sees."""
    limits: Limits = Limits()


def roll_out(job: RolloutJob, info: TaskInfo, store: Store) -> Rollouts:
    """Whole episodes of the policy's most likely actions. Raises RewardFault if the observer breaks."""
    policy = Policy(*store.get_arrays(job.policy))
    with ExitStack() as stack, setup_faults(job.task.name):
        sim = stack.enter_context(closing(simulator(load_task(job.task.name), original=job.original)))
        observer = stack.enter_context(Program(job.observer, info, job.limits)) if job.observer else None

        def act(sim: Simulator, row: Array) -> Array:
            return policy.act(observer.observe(row[None]) if observer else sim.observation()[None])[0]

        episodes: list[Episode] = []
        merits = []
        for seed in range(job.first_seed, job.first_seed + job.episodes):
            played = play(sim, act, seed, hold=policy.hold, complete=False)
            merits.append(played.merit)
            if len(episodes) < KEPT_EPISODES:
                episodes.append(played.episode)
    return Rollouts(
        episodes=store.put_episodes(episodes),
        env_steps=sum(map(len, merits)),
        benchmark=benchmark(merits, info.measure),
    )


def benchmark(merits: list[Array], measure: str | None) -> Benchmark | None:
    """From each episode's success flags, or shares of the score, step by step."""
    if measure == "success":
        return Benchmark(scores=tuple(float(m.max()) for m in merits), final=tuple(float(m[-1]) for m in merits))
    return Benchmark(scores=tuple(float(np.sum(m)) for m in merits)) if measure else None
