"""Trains a round's candidates together, each on everyone's steps (after LaRes)."""

import logging
from collections.abc import Mapping

from numpy.random import Generator

from rewardsmith.config.settings import TrainSettings
from rewardsmith.methods.lares.population import train_population
from rewardsmith.records.candidates import Brief
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.records.training import Trainings, TrainJob
from rewardsmith.select.greedy import Independent
from rewardsmith.train.schedulers.scheduler import CostEstimate, Group, JobRunner

log = logging.getLogger(__name__)


class SharedReplay:
    """An elite is a candidate with its parent's reward unchanged. The fittest of them leads."""

    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> CostEstimate:
        return CostEstimate(1.0)

    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        elites = [
            id
            for member in ranked(state.members.values())
            for id, job in jobs.items()
            if parents[id][:1] == (member.id,) and job.reward.strip() == member.code.strip()
        ]
        store, policies = runner.store, [member.policy for member in state.members.values() if member.policy]
        replay = store.get_arrays(policies[-1])[1].get("replay") if policies else None
        results = runner.train_groups(
            train_population, [Group(jobs, next(iter(jobs.values())).steps, (elites, replay))]
        )
        for id, result in results.items():
            log.info("  %s: %s", id, result.message or f"acted for {result.env_steps:,} of the shared steps")
        return Trainings(jobs=dict(jobs), results={id: results[id] for id in jobs})


class Elites(Independent):
    """Three places in five go to the last round's fittest, unchanged. The other places refine the best of them."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        rated = ranked(state.members.values())
        if not rated:
            return [Brief()] * count
        latest = max(member.round for member in rated)
        population = [member for member in rated if member.round == latest]
        kept = [Brief(operator="keep", parents=(member.id,)) for member in population[: count * 3 // 5]]
        return kept + [Brief(operator="refine", parents=(population[0].id,))] * (count - len(kept))
