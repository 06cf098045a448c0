"""Scores a policy on starts that no training has seen."""

from contextlib import ExitStack, closing

import numpy as np

from rewardsmith.policies.mpc import PLANNER, Controller
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.base import Record
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.records.training import REFERENCE, SPARSE, Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.physics import Physics
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import simulator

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
    physics: dict[str, float] = {}
    """Multiples of `friction`, `mass`, `motor` and `damping`."""
    physics_ranges: dict[str, tuple[float, float]] = {}
    """Each episode draws these multiples, log-uniformly."""
    limits: Limits = Limits()


def roll_out(job: RolloutJob, info: TaskInfo, store: Store) -> Rollouts:
    """Whole episodes of the policy's most likely actions, or of a planner's.

    Raises RewardFault if the observer or the planner's reward breaks.
    """
    policy = Policy(*store.get_arrays(job.policy))
    with ExitStack() as stack, setup_faults(job.task.name):
        sim = stack.enter_context(closing(simulator(load_task(job.task.name), original=job.original)))
        physics = Physics(sim) if job.physics or job.physics_ranges else None
        observer = stack.enter_context(Program(job.observer, info, job.limits)) if job.observer else None
        planner = _planner(policy, job, info, stack) if PLANNER in policy.about else None

        def act(sim: Simulator, row: Array) -> Array:
            return policy.act(observer.observe(row[None]) if observer else sim.observation()[None])[0]

        episodes: list[Episode] = []
        step_scores = []
        for seed in range(job.first_seed, job.first_seed + job.episodes):
            if physics:
                physics.set(**job.physics | _drawn(job.physics_ranges, seed))
            if planner:
                planner.begin(seed)
            played = play(sim, planner or act, seed, action_repeat=policy.action_repeat, complete=False)
            step_scores.append(played.step_score)
            if len(episodes) < KEPT_EPISODES:
                episodes.append(played.episode)
    return Rollouts(
        episodes=store.put_episodes(episodes),
        env_steps=sum(map(len, step_scores)) + (planner.planning_steps if planner else 0),
        benchmark=benchmark(step_scores, info.measure),
    )


def _planner(policy: Policy, job: RolloutJob, info: TaskInfo, stack: ExitStack) -> Controller:
    """It plans on the task's own physics, whatever the job changes."""
    held = policy.about[PLANNER]
    pay = held["reward"]
    if pay not in (REFERENCE, SPARSE):
        pay = stack.enter_context(Program(pay, info, job.limits)).total
    twin = stack.enter_context(closing(simulator(load_task(job.task.name))))
    return Controller(twin, pay, held["samples"], held["segments"])


def _drawn(ranges: dict[str, tuple[float, float]], seed: int) -> dict[str, float]:
    rng = np.random.default_rng([seed, 5])
    return {name: float(np.exp(rng.uniform(*np.log(ends)))) for name, ends in sorted(ranges.items())}


def benchmark(step_scores: list[Array], measure: str | None) -> Benchmark | None:
    """From each episode's success flags, or shares of the score, step by step."""
    if measure == "success":
        return Benchmark(
            scores=tuple(float(m.max()) for m in step_scores), final=tuple(float(m[-1]) for m in step_scores)
        )
    return Benchmark(scores=tuple(float(np.sum(m)) for m in step_scores)) if measure else None
