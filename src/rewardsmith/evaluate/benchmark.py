"""Scores a policy on starts that no training has seen."""

from contextlib import ExitStack, closing

import numpy as np

from rewardsmith.policies.actor import load_actor
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.task import SuccessAt, TaskInfo, TaskRef, episode_score
from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.physics import Physics
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import simulator

REVISION = 2
"""Part of every scoring's cache key. Raise it when a change makes the same policy score differently."""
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
        sim = stack.enter_context(closing(simulator(load_task(job.task.name), original=job.original)))
        physics = Physics(sim) if job.physics or job.physics_ranges else None
        actor = stack.enter_context(load_actor(job.policy, job.observer, info, job.limits, store))
        episodes: list[Episode] = []
        step_scores = []
        initial_states: set[bytes] = set()

        def act(sim: Simulator, row: Array) -> Array:
            if sim.steps == 0:
                initial_states.add(row.tobytes() + sim.observation().tobytes())
            return actor(sim, row)

        for seed in range(job.first_seed, job.first_seed + job.episodes):
            if physics:
                physics.set(**job.physics | _drawn(job.physics_ranges, seed))
            actor.begin(seed)
            played = play(
                sim,
                act,
                seed,
                action_repeat=actor.policy.action_repeat,
                complete=False,
                success_at=job.task.success_at,
            )
            step_scores.append(played.step_score)
            if len(episodes) < KEPT_EPISODES:
                episodes.append(played.episode)
    return Rollouts(
        episodes=store.put_episodes(episodes),
        env_steps=sum(map(len, step_scores)) + actor.planning_steps,
        benchmark=benchmark(step_scores, info.measure, job.task.success_at),
        initial_states=len(initial_states),
    )


def _drawn(ranges: dict[str, tuple[float, float]], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 5])
    return {name: float(np.exp(rng.uniform(*np.log(ends)))) for name, ends in sorted(ranges.items())}


def benchmark(step_scores: list[Array], measure: str | None, success_at: SuccessAt = "any") -> Benchmark | None:
    """From each episode's success flags, or shares of the score, step by step."""
    scores = tuple(episode_score(each, measure, success_at) for each in step_scores)
    final = tuple(float(each[-1]) for each in step_scores if measure == "success")
    touched = tuple(float(each.max()) for each in step_scores if measure == "success" and success_at != "any")
    first = tuple(float(each[0]) for each in step_scores if measure == "success")
    return Benchmark(scores=scores, final=final, touched=touched, first=first) if measure else None
