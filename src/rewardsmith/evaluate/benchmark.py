"""Scores a policy on starts that no training has seen."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from rewardsmith.policies.actor import load_actor
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.task import SuccessAt, TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.scoring import Ending, Scorer
from rewardsmith.tasks.sim.physics import Physics
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import make_simulator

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
        sim = stack.enter_context(closing(make_simulator(load_task(job.task.name), original=job.original)))
        physics = Physics(sim) if job.physics or job.physics_ranges else None
        actor = stack.enter_context(load_actor(job.policy, job.observer, info, job.limits, store))
        episodes: list[Episode] = []
        scorer = replace(Scorer.of(info), success_at=job.task.success_at)
        outcomes = []
        initial_states: set[bytes] = set()

        def act(sim: Simulator, row: Array) -> Array:
            if sim.steps == 0:
                initial_states.add(row.tobytes() + sim.observation().tobytes())
            return actor(sim, row)

        for seed in range(job.first_seed, job.first_seed + job.episodes):
            if physics:
                physics.set(**job.physics | _drawn(job.physics_ranges, seed))
            actor.begin(seed)
            played = rollout(
                sim,
                act,
                seed,
                action_repeat=actor.policy.action_repeat,
                complete=False,
                scorer=scorer,
            )
            outcomes.append((played.step_score, played.ending))
            if len(episodes) < KEPT_EPISODES:
                episodes.append(played.episode)
    return Rollouts(
        episodes=store.put_episodes(episodes),
        env_steps=sum(len(step_scores) for step_scores, _ in outcomes) + actor.planning_steps,
        benchmark=benchmark(outcomes, scorer),
        initial_states=len(initial_states),
    )


def _drawn(ranges: dict[str, tuple[float, float]], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 5])
    return {name: float(np.exp(rng.uniform(*np.log(ends)))) for name, ends in sorted(ranges.items())}


def benchmark(episodes: Sequence[tuple[Array, Ending]], scorer: Scorer) -> Benchmark | None:
    """The scores of episodes, each given as its step scores and how it ended. None if the task has no score."""

    def under(rule: SuccessAt) -> tuple[float, ...]:
        return tuple(replace(scorer, success_at=rule).score(*episode) for episode in episodes)

    if scorer.measure != "success":
        return Benchmark(scores=under(scorer.success_at)) if scorer.measure else None
    return Benchmark(
        scores=under(scorer.success_at),
        final=under("last"),
        touched=under("any") if scorer.success_at != "any" else (),
        first=tuple(float(step_scores[0]) for step_scores, _ in episodes),
    )
