"""Runs trainings and scorings in worker processes, and takes from the cache any that were run before."""

import gc
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

from pydantic_core import to_jsonable_python

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.benchmark import RolloutJob, roll_out
from rewardsmith.progress import ScoringUpdate, batch, training_batch
from rewardsmith.records.base import Stored, derive_seed, digest
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.search.execution.caps import CapReached
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store, result_key
from rewardsmith.tasks.loading.catalog import require
from rewardsmith.train.environments import EVALUATION_SEEDS
from rewardsmith.train.job import STEP_CAP, steps_needed, train
from rewardsmith.train.keys import options_of, training_key
from rewardsmith.train.schedulers.scheduler import Group

log = logging.getLogger(__name__)


S = TypeVar("S", bound=Stored)


class CachedTraining(Stored):
    """The cached result of one training, or of a group, with its duration, which a search's records leave out."""

    results: dict[str, TrainResult]
    train_seconds: float = 0.0

    @property
    def result(self) -> TrainResult:
        return self.results[""]

    def blobs(self) -> list[str | None]:
        return Trainings(results=self.results).blobs()


def _cached(
    namespace: str,
    kind: type[S],
    work: Callable[..., S],
    wanted: Mapping[str, tuple[str, Any]],
    info: TaskInfo,
    resources: Resources,
) -> Iterator[tuple[str, S | RewardFault, bool]]:
    """Yields (label, record, whether it was computed now). `wanted` maps each label to its cache key and its job."""
    store, cached, missing = resources.store, {}, []
    for label, (key, _) in wanted.items():
        if (known := store.get_record(namespace, key, kind)) and all(map(store.has, filter(None, known.blobs()))):
            cached[label] = known
        else:
            missing.append(label)
    if cached:
        require(info.ref)  # Another search may just have stored these, with a late input that differs here.
    for label, known in cached.items():
        yield label, known, False
    for i, record in resources.each(_make, [(namespace, work, *wanted[label], info, store) for label in missing]):
        yield missing[i], record, True


def _make(namespace: str, work: Callable[..., Any], key: str, job: Any, info: TaskInfo, store: Store) -> Any:
    try:
        record = work(job, info, store)
    except RewardFault as fault:
        return fault
    # A busier machine, or a higher limit, may decide these otherwise.
    if not any(result.cause in ("timeout", "memory", STEP_CAP) for result in getattr(record, "results", {}).values()):
        require(info.ref)  # The environment may read its files at any time.
        store.put_record(namespace, key, record)
    return record


def _train(step_caps: Mapping[str, float], job: TrainJob, info: TaskInfo, store: Store) -> CachedTraining:
    result, seconds = train(job, info, store, step_caps[digest(job)])
    if seconds > 1:  # Closed simulators lie in reference cycles, and hold far more memory than the collector sees.
        gc.collect()
    return CachedTraining(results={"": result}, train_seconds=seconds)


def train_all(jobs: Mapping[str, TrainJob], info: TaskInfo, resources: Resources) -> dict[str, CachedTraining]:
    """Each job's result, under the job's label."""
    whole = {label: training_key(job, info) for label, job in jobs.items()}
    step_caps = resources.meter.before_training({whole[label]: steps_needed(job, info) for label, job in jobs.items()})
    work = partial(_train, {digest(job): step_caps[whole[label]] for label, job in jobs.items()})
    wanted, done = {label: (digest(whole[label], job.until), job) for label, job in jobs.items()}, {}
    with training_batch(jobs, whole, resources.store) as ended:
        for label, trained, fresh in _cached("trainings", CachedTraining, work, wanted, info, resources):
            assert isinstance(trained, CachedTraining)
            done[label], result = trained, trained.result
            ended(label, result)
            news = f"{result.env_steps:,} steps in {trained.train_seconds:.0f} s"
            if result.cause == STEP_CAP:
                news += ", and stopped at caps.env_steps"
            elif result.cause:
                news = f"broke in training ({result.cause}): {result.message}"
            elif result.task_curve:
                news += f", score in training {result.task_curve[-1]:.2f}"
            log.info("  %s: %s", label, f"{news} [{len(done)}/{len(jobs)}]" if fresh else "trained before")
    capped = False
    for label in jobs:
        result, step_cap = done[label].result, step_caps[whole[label]]
        steps = result.env_steps + result.extra_steps
        resources.meter.trained(whole[label], int(min(steps, step_cap)))
        capped |= result.cause == STEP_CAP or steps > step_cap  # A cached training may have had a looser cap.
    if capped:
        raise CapReached("env_steps")
    return {label: done[label] for label in jobs}


def _train_group(
    work: Callable[..., dict[str, TrainResult]], group: Group, info: TaskInfo, store: Store
) -> CachedTraining:
    options = to_jsonable_python(options_of(next(iter(group.jobs.values())), info))
    results = work(group.jobs, *group.shared, info, store)
    return CachedTraining(
        results={id: result.model_copy(update={"options": options}) for id, result in results.items()}
    )


def _group_steps_needed(group: Group, info: TaskInfo) -> int:
    first = next(iter(group.jobs.values()))
    return steps_needed(first.model_copy(update={"steps": group.env_steps, "until": None}), info)


def train_groups(
    work: Callable[..., dict[str, TrainResult]], groups: Sequence[Group], info: TaskInfo, resources: Resources
) -> dict[str, TrainResult]:
    """Calls `work` on each group of candidates that train together. Returns the results by candidate id."""
    keyed = {}
    for group in groups:
        asked = {id: job.model_dump(exclude={"task", "limits"}) for id, job in group.jobs.items()}
        first = next(iter(group.jobs.values()))
        keyed[digest(work.__qualname__, training_key(first, info), list(asked.items()), group.shared)] = group
    resources.meter.before_training({key: _group_steps_needed(group, info) for key, group in keyed.items()})
    wanted, results = {key: (key, group) for key, group in keyed.items()}, dict[str, TrainResult]()
    for _, trained, _ in _cached("groups", CachedTraining, partial(_train_group, work), wanted, info, resources):
        assert isinstance(trained, CachedTraining)
        results |= trained.results
        log.info("  trained %d of %d", len(results), sum(len(group.jobs) for group in groups))
    for key, group in keyed.items():
        resources.meter.trained(key, max(group.env_steps, sum(results[id].env_steps for id in group.jobs)))
    return results


def rollout_job(
    job: TrainJob, policy: str, seed: int, episodes: int, use: Literal["probe", "select", "confirm"]
) -> RolloutJob:
    """The job that scores a policy. Each `use` has its own range of seeds, which training never sees."""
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


def score_all(
    jobs: Mapping[str, RolloutJob], info: TaskInfo, resources: Resources
) -> dict[str, Rollouts | RewardFault]:
    """Each job's scored episodes, or the fault that its reward's code raised, under the job's label."""
    wanted = {
        label: (
            result_key(info.ref.fingerprint, job.task.success_at, job.model_dump(exclude={"task", "limits"})),
            job,
        )
        for label, job in jobs.items()
    }
    done: dict[str, Rollouts | RewardFault] = {}
    with batch(lambda: ScoringUpdate(len(done), len(jobs))):
        for label, outcome, _ in _cached("rollouts", Rollouts, roll_out, wanted, info, resources):
            done[label] = outcome
    return {label: done[label] for label in jobs}
