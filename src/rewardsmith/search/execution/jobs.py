"""Trainings and scorings, each done once: in parallel, and through the cache."""

import gc
import logging
from collections.abc import Mapping
from typing import Literal

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.records.base import Stored, derive_seed, digest
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.train.environments import EVALUATION_SEEDS
from rewardsmith.train.job import REVISION, train, training_key

log = logging.getLogger(__name__)


class Timed(Stored):
    """Times stay in the cache, out of the files that later stages depend on."""

    result: TrainResult
    train_seconds: float


def _key(job: TrainJob | RolloutJob) -> str:
    # A task file may move, and a limit only matters to a job that broke it, which is never cached.
    return digest(REVISION, job.task.fingerprint, job.model_dump(exclude={"task", "limits"}))


def _train(job: TrainJob, info: TaskInfo, store: Store) -> Timed:
    result, seconds = train(job, info, store)
    if seconds > 1:  # Closed simulators lie in reference cycles, and hold far more memory than the collector sees.
        gc.collect()
    timed = Timed(result=result, train_seconds=seconds)
    if result.cause not in ("timeout", "memory"):
        store.remember("trainings", _key(job), timed)
    return timed


def train_all(jobs: Mapping[str, TrainJob], info: TaskInfo, resources: Resources) -> dict[str, Timed]:
    """Each job's result, under the job's label."""
    store, done = resources.store, {}
    whole = {label: training_key(job) for label, job in jobs.items()}
    resources.meter.before_training({whole[label]: job.until or job.steps for label, job in jobs.items()})
    for label, job in jobs.items():
        known = store.recall("trainings", _key(job), Timed)
        if known and all(map(store.has, filter(None, (known.result.policy, known.result.replay)))):
            done[label] = known
            log.info("  %s: trained before", label)
    labels = [label for label in jobs if label not in done]
    for i, timed in resources.each(_train, [(jobs[label], info, store) for label in labels]):
        done[labels[i]], result = timed, timed.result
        news = f"{result.env_steps:,} steps in {timed.train_seconds:.0f} s"
        if result.cause:
            news = f"broke in training ({result.cause}): {result.message}"
        elif result.task_curve:
            news += f", training {info.measure} {result.task_curve[-1]:.2f}"
        log.info("  %s: %s [%d/%d]", labels[i], news, len(done), len(jobs))
    for label, job in jobs.items():
        resources.meter.trained(whole[label], min(done[label].result.env_steps, job.steps))
    return {label: done[label] for label in jobs}


def rollout_job(
    job: TrainJob, policy: str, seed: int, episodes: int, use: Literal["probe", "select", "confirm"]
) -> RolloutJob:
    """Each use draws its starts from a range apart from the others and from training."""
    first = EVALUATION_SEEDS + ("select", "probe", "confirm").index(use) * 2**28 + derive_seed(seed, use) % 2**27
    return RolloutJob(
        task=job.task,
        policy=policy,
        first_seed=first,
        episodes=episodes,
        original=use == "confirm",
        observer=job.reward if job.own_observation else None,
        limits=job.limits,
    )


def _score(job: RolloutJob, info: TaskInfo, store: Store) -> Rollouts | RewardFault:
    try:
        rollouts = roll_out(job, info, store)
    except RewardFault as fault:
        return fault
    store.remember("rollouts", _key(job), rollouts)
    return rollouts


def score_all(
    jobs: Mapping[str, RolloutJob], info: TaskInfo, resources: Resources
) -> dict[str, Rollouts | RewardFault]:
    store = resources.store
    done: dict[str, Rollouts | RewardFault] = {}
    for label, job in jobs.items():
        if (known := store.recall("rollouts", _key(job), Rollouts)) and store.has(known.episodes):
            done[label] = known
    labels = [label for label in jobs if label not in done]
    for i, outcome in resources.each(_score, [(jobs[label], info, store) for label in labels]):
        done[labels[i]] = outcome
    return {label: done[label] for label in jobs}
