"""Trains a round's candidates together, each on everyone's steps (after LaRes)."""

import logging
from collections.abc import Mapping

from rewardsmith.records.base import Stored, digest
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.store.cache import Store
from rewardsmith.train.job import REVISION
from rewardsmith.train.schedulers.population import PopulationJob, train_population
from rewardsmith.train.schedulers.scheduler import Workbench

log = logging.getLogger(__name__)


class Trained(Stored):
    results: dict[str, TrainResult]


class SharedReplay:
    """An elite is a candidate with its parent's reward unchanged. The fittest of them leads."""

    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self, jobs: Mapping[str, TrainJob], parents: Mapping[str, tuple[str, ...]], state: SearchState, bench: Workbench
    ) -> Trainings:
        elites = [
            id
            for member in ranked(state.members.values())
            for id, job in jobs.items()
            if parents[id][:1] == (member.id,) and job.reward.strip() == member.code.strip()
        ]
        store, policies = bench.store, [member.policy for member in state.members.values() if member.policy]
        replay = store.get_arrays(policies[-1])[1].get("replay") if policies else None
        job = PopulationJob(jobs=dict(jobs), elites=tuple(elites), replay=replay)
        bench.spend(_key(job), next(iter(jobs.values())).steps)
        known = store.recall("populations", _key(job), Trained)
        if known and all(store.has(blob) for r in known.results.values() for blob in (r.policy, r.replay) if blob):
            results = known.results
        else:
            results = dict(bench.each(_train, [(job, bench.task, store)]))[0].results
        for id, result in results.items():
            log.info("  %s: %s", id, result.message or f"acted for {result.env_steps:,} of the shared steps")
        return Trainings(jobs=dict(jobs), results={id: results[id] for id in jobs})


def _key(job: PopulationJob) -> str:
    each = [(id, j.task.fingerprint, j.model_dump(exclude={"task", "limits"})) for id, j in job.jobs.items()]
    return digest(REVISION, each, job.elites, job.replay)


def _train(job: PopulationJob, info: TaskInfo, store: Store) -> Trained:
    trained = Trained(results=train_population(job, info, store))
    if not any(result.cause in ("timeout", "memory") for result in trained.results.values()):
        store.remember("populations", _key(job), trained)
    return trained
