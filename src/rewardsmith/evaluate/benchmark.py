"""Scores a policy on seeds that no training has seen."""

from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from rewardsmith.policies.actor import load_actor
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import setup_faults
from rewardsmith.tasks.scoring import Scorer
from rewardsmith.tasks.sim.physics import RandomPhysics
from rewardsmith.tasks.sim.rollout import benchmark
from rewardsmith.tasks.sim.start import make_vec_env
from rewardsmith.tasks.sim.vec_env import VecEnv, VecEnvWrapper
from rewardsmith.tasks.task import VECTOR_COPIES

KEPT_EPISODES = 20


class RolloutJob(Record):
    """Everything that decides a scoring's result. Its digest is the cache key."""

    task: TaskRef
    policy: str
    """A blob's name, `idle` or `random`."""
    first_seed: int
    episodes: int
    original: bool = False
    """Use the environment's own `step`, even where there is a faster one."""
    observer: str | None = None
    """The code whose `observation` the policy sees."""
    physics: dict[str, float] = {}
    """Multiples of `friction`, `mass`, `motor` and `damping`."""
    physics_ranges: dict[str, tuple[float, float]] = {}
    """Each episode draws these multiples, log-uniformly."""
    limits: Limits = Limits()


def roll_out(job: RolloutJob, info: TaskInfo, store: Store) -> Rollouts:
    """Whole episodes of the policy's most likely actions, or of a planner's.

    Raises RewardFault if the observer or the planner's reward breaks.
    """
    with ExitStack() as stack, setup_faults(job.task.name):
        actor = stack.enter_context(load_actor(job.policy, job.observer, info, job.limits, store))
        copies = min(job.episodes, VECTOR_COPIES) if info.side_by_side and actor.batched else 1
        env = stack.enter_context(closing(make_vec_env(info, copies, original=job.original)))
        if job.physics or job.physics_ranges:
            env = RandomPhysics(env, lambda seed: job.physics | _drawn(job.physics_ranges, seed))
        env = starts = _InitialStates(env)
        scorer = replace(Scorer.of(info), success_at=job.task.success_at)
        seeds = range(job.first_seed, job.first_seed + job.episodes)
        episodes: list[Episode] = []
        outcomes = []
        for trajectory in actor.rollouts(env, seeds, complete=False, scorer=scorer):
            outcomes.append(trajectory.outcome)
            if len(episodes) < KEPT_EPISODES:
                episodes.append(trajectory.episode)
    return Rollouts(
        episodes=store.put_episodes(episodes),
        env_steps=sum(len(each.step_scores) for each in outcomes) + actor.planning_steps,
        benchmark=benchmark(outcomes, scorer),
        initial_states=len(starts.distinct),
    )


class _InitialStates(VecEnvWrapper):
    """Collects the different states, with their observations, in which episodes begin."""

    def __init__(self, env: VecEnv) -> None:
        super().__init__(env)
        self.distinct: set[bytes] = set()

    def reset(self, copies: Array, seeds: Array) -> None:
        self.env.reset(copies, seeds)
        self.distinct.update(row.tobytes() for row in np.hstack([self.states[copies], self.observations(copies)]))


def _drawn(ranges: dict[str, tuple[float, float]], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 5])
    return {name: float(np.exp(rng.uniform(*np.log(ends)))) for name, ends in sorted(ranges.items())}
