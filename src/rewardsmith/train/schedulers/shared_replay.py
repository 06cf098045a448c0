"""Trains a round's candidates together, each on everyone's steps (after LaRes)."""

import logging
from collections.abc import Mapping

from rewardsmith.config.settings import TrainSettings
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.records.training import Trainings, TrainJob
from rewardsmith.train.schedulers.population import train_population
from rewardsmith.train.schedulers.scheduler import Effort, Group, Workbench

log = logging.getLogger(__name__)


class SharedReplay:
    """An elite is a candidate with its parent's reward unchanged. The fittest of them leads."""

    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> Effort:
        return Effort(1.0)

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
        results = bench.train_groups(train_population, [Group(jobs, next(iter(jobs.values())).steps, (elites, replay))])
        for id, result in results.items():
            log.info("  %s: %s", id, result.message or f"acted for {result.env_steps:,} of the shared steps")
        return Trainings(jobs=dict(jobs), results={id: results[id] for id in jobs})
