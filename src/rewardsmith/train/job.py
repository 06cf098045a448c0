"""Runs one training."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, TrainJob, TrainResult
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.catalog import load_task, setup_faults
from rewardsmith.tasks.simulator import simulator
from rewardsmith.train.environments import Environments
from rewardsmith.train.learner import Learner
from rewardsmith.train.profiles import profile_for
from rewardsmith.train.progress import Progress

REVISION = 1
"""Part of every training's cache key. Raise it when a change makes the same job train differently."""
POINTS = 10
GATE_SUCCESS = 0.01


@dataclass(frozen=True)
class Checkpoint:
    policy: Policy
    env_steps: int
    own_return: float
    train_seconds: float
    """Wall time spent acting and learning so far."""
    progress: Progress


def checkpoints(job: TrainJob, info: TaskInfo, store: Store, points: int = POINTS) -> Iterator[Checkpoint]:
    """Trains, and yields the policy at about `points` evenly spaced moments, the last at the end."""
    task = load_task(job.task.name)
    profile = profile_for(task, job.profile)
    learner_class = plugins.load("learners", job.learner)
    start = Policy(*store.get_arrays(job.start_policy)) if job.start_policy else None
    with ExitStack() as stack, setup_faults(job.task.name):
        program = None
        if job.reward not in (REFERENCE, SPARSE):
            program = stack.enter_context(Program(job.reward, info, job.limits))
        sims = [stack.enter_context(closing(simulator(task))) for _ in range(profile.num_envs)]
        envs = Environments(sims, job, profile, program)
        learner: Learner = learner_class(envs, job, profile, start)
        seconds, passed = 0.0, 0
        while envs.env_steps < job.steps:
            began = time.perf_counter()
            learner.advance()
            seconds += time.perf_counter() - began
            due = envs.env_steps * points // job.steps
            if due > passed and (envs.progress.has_news or envs.env_steps >= job.steps):
                passed, point = due, envs.progress.mark(envs.env_steps)
                yield Checkpoint(learner.policy(), envs.env_steps, point.own_return, seconds, envs.progress)


def keep(kept: Checkpoint | None, latest: Checkpoint, rule: str) -> Checkpoint:
    """The checkpoint to keep. `peak_reward` looks at the candidate's own return alone; ties go to the first."""
    if kept is None or rule == "last" or latest.own_return > kept.own_return:
        return latest
    return kept


def train(job: TrainJob, info: TaskInfo, store: Store) -> tuple[TrainResult, float]:
    """The result and the seconds from first step to last update. A broken reward is a result too."""
    kept = latest = None
    try:
        for latest in checkpoints(job, info, store):
            kept = keep(kept, latest, job.checkpoint)
            at_gate = job.gate_share < 1 and latest.env_steps >= job.gate_share * job.steps
            if at_gate and max(latest.progress.task_curve()) < GATE_SUCCESS:
                break
    except RewardFault as fault:
        spent = latest.env_steps if latest else 0
        return TrainResult(cause=fault.cause, line=fault.line, message=fault.message, env_steps=spent), 0.0
    assert kept and latest
    result = TrainResult(
        env_steps=latest.env_steps,
        policy=store.put_arrays(kept.policy.arrays, kept.policy.about),
        policy_env_steps=kept.env_steps,
        curves=latest.progress.curves(),
        task_curve=latest.progress.task_curve(),
    )
    return result, latest.train_seconds
