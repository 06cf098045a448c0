"""A training's checkpoints: which one to keep, and whether one solves the task so that training can stop early."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rewardsmith import plugins
from rewardsmith.policies.actor import ActorContext
from rewardsmith.records.arrays import Array
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import RequirementInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.sim.rollout import Trajectory, benchmark, rollouts
from rewardsmith.tasks.sim.vec_env import Counted, VecEnv
from rewardsmith.train.controller import MEASURING_EPISODES
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments

CHECKPOINTS = 20
EPISODES = 3
"""Under `train.checkpoint=peak_evaluation`, each of `CHECKPOINTS` checkpoints runs this many episodes."""
IN_A_ROW = 25
"""The episodes of early stopping's test. A policy that succeeds 85% of the time passes one test in 58."""
MOST_EPISODES = 20
"""On a task with requirements, early stopping's test has this many episodes, of which one may fail."""


@dataclass(frozen=True)
class Checkpoint:
    """A policy, with the simulator steps that it was trained for and its return under the reward being trained on."""

    policy: Policy
    env_steps: int
    own_return: float
    train_seconds: float
    """Wall time spent acting and learning so far."""
    shortfall: tuple[float, ...] = ()
    """If it was measured against requirements: its violation and, to break ties, its worst ratio to a limit."""


def keep(kept: Checkpoint | None, latest: Checkpoint, rule: str) -> Checkpoint:
    """The checkpoint to keep. A peak looks at the candidate's own return alone; ties go to the first."""
    if kept and rule == "least_violation":
        return latest if latest.shortfall < kept.shortfall else kept
    if kept is None or rule == "last" or latest.own_return > kept.own_return:
        return latest
    return kept


def mean_return(policy: Policy, env: VecEnv, envs: Environments, job: TrainJob) -> float:
    """The policy's return under the reward being trained on, without exploration noise and always from the same seeds.

    It runs in `env`, and its steps count as the evaluation steps of `envs`.
    """
    first = EVALUATION_SEEDS + 3 * 2**28 + job.seed % 2**27  # Apart from those of selection and confirmation.
    with ExitStack() as stack:
        context = ActorContext(envs.task, job.limits, stack, envs.reward.program if job.own_observation else None)
        actor = plugins.load("policies", policy.kind)(policy, context)
        counted = Counted(env, envs.counter, "evaluation")
        episodes = list(actor.rollouts(counted, range(first, first + EPISODES), scorer=envs.scorer))
    envs.counter.steps["evaluation"] += actor.planning_steps
    return fmean(envs.reward.total(episode).sum() for episode in episodes)


def measure(policy: Policy, env: VecEnv, envs: Environments, job: TrainJob) -> Benchmark:
    """How the policy does on a task with requirements, in a few episodes without exploration noise.

    With `job.until_solved`, a policy that passes them all gets more, for as long as it can still be `solved_in` them.
    They run side by side in `env`, and their steps count as the test steps of `envs`.
    """
    seeds = np.random.default_rng([job.seed, 6, envs.env_steps]).integers(EVALUATION_SEEDS, size=MOST_EPISODES)
    episodes: list[Trajectory] = []
    with ExitStack() as stack:
        context = ActorContext(envs.task, job.limits, stack, envs.reward.program if job.own_observation else None)
        actor = plugins.load("policies", policy.kind)(policy, context)
        for batch, some in enumerate(seeds.reshape(-1, MEASURING_EPISODES).tolist()):
            episodes += actor.rollouts(Counted(env, envs.counter, "test"), some, complete=False, scorer=envs.scorer)
            failures = sum(episode.score < 1 for episode in episodes)
            if not job.until_solved or failures > min(batch, 1):
                break
    measured = benchmark([episode.outcome for episode in episodes], envs.scorer)
    assert measured
    return measured


def solved_in(measured: Benchmark) -> bool:
    return sum(score == 1 for score in measured.scores) >= MOST_EPISODES - 1


def shortfall(measured: Benchmark, requirements: Sequence[RequirementInfo]) -> tuple[float, float]:
    worst = max(each.ratio(value) for each in requirements for value in measured.requirements[each.name])
    return measured.violation(requirements), worst


def solves_task(policy: Policy, env: VecEnv, envs: Environments, job: TrainJob) -> bool:
    """Whether the policy succeeds in `IN_A_ROW` episodes without exploration noise. The test ends at a failure.

    It runs in the first copy of `env`, and its steps count as the test steps of `envs`.
    """
    rule = job.task.success_at
    if policy.kind != "mlp" or rule == "share":  # A share can always grow, so it is never solved.
        return False

    def act(env: VecEnv, copies: Array) -> Array:
        return policy.act(env.observations(copies))

    def succeeds(seed: int) -> bool:
        [episode] = rollouts(
            Counted(env, envs.counter, "test"),
            act,
            [seed],
            action_repeat=policy.action_repeat,
            complete=False,
            until_success=rule == "any",
            scorer=envs.scorer,
        )
        return bool(episode.score)

    seeds = np.random.default_rng([job.seed, 6, envs.env_steps]).integers(EVALUATION_SEEDS, size=IN_A_ROW)
    return all(map(succeeds, seeds.tolist()))
