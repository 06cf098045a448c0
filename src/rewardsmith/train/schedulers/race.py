"""Successive halving: all candidates start, and only those in front are resumed."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from math import ceil
from statistics import fmean

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.sandbox.launch import starting_ahead
from rewardsmith.sandbox.program import Program
from rewardsmith.train.schedulers.scheduler import Effort, Workbench

log = logging.getLogger(__name__)

RUNGS = ((1 / 6, 1), (1 / 3, 2), (1.0, 6))
"""Up to this share of the steps, one in this many of the round's candidates trains."""
EPISODES = 1
VOTERS = 12


class Race:
    @staticmethod
    def estimate(size: int, inherits: bool) -> Effort:
        fields = [ceil(size / one_in) for _, one_in in RUNGS]
        legs = [share - before for before, share in pairwise((0, *(share for share, _ in RUNGS)))]
        cut = sum(before for before, after in pairwise(fields) if after < before)
        return Effort(sum(leg * field for leg, field in zip(legs, fields, strict=True)), EPISODES * cut)

    def __init__(self, plan: TrainPlan) -> None:
        self.supervised = plan.supervised

    def train(
        self, jobs: Mapping[str, TrainJob], parents: Mapping[str, tuple[str, ...]], state: SearchState, bench: Workbench
    ) -> Trainings:
        results: dict[str, TrainResult] = {}
        probes = dict.fromkeys(jobs, 0)
        notes: dict[str, str] = {}
        running = list(jobs)
        for (share, _), (_, one_in) in pairwise(RUNGS):
            places = ceil(len(jobs) / one_in)
            if len(running) <= places:
                continue
            results |= bench.train({id: _until(jobs[id], share) for id in running})
            policies = {id: (jobs[id], policy) for id in running if (policy := results[id].policy)}
            played = {id: each for id, each in bench.score(policies, EPISODES).items() if isinstance(each, Rollouts)}
            for id, rollouts in played.items():
                probes[id] += rollouts.env_steps
            order = self._order(played, results, jobs, bench)
            for place, id in enumerate(order[places:], places + 1):
                notes[id] = f"Stopped after {results[id].env_steps:,} steps, in place {place} of {len(order)}."
            running = [id for id in jobs if id in order[:places]]
            log.info("  going on with %s", ", ".join(running) or "none")
        results |= bench.train({id: jobs[id] for id in running})
        for id, result in results.items():
            details = result.details | ({"note": notes[id]} if id in notes else {})
            results[id] = result.model_copy(update={"extra_steps": probes[id], "details": details})
        return Trainings(jobs=dict(jobs), results=results)

    def _order(
        self,
        played: Mapping[str, Rollouts],
        results: Mapping[str, TrainResult],
        jobs: Mapping[str, TrainJob],
        bench: Workbench,
    ) -> list[str]:
        """By the task's score in the latest training episodes, if the search may see it; then by `consensus`."""
        behaviours = {
            id: Transitions.join([episode.transitions() for episode in bench.store.get_episodes(rollouts.episodes)])
            for id, rollouts in played.items()
        }
        returns, voters = [], list(jobs.values())[:VOTERS] if behaviours else []
        with starting_ahead(len(voters)):
            for job in voters:
                with suppress(RewardFault), Program(job.reward, bench.task, job.limits) as program:
                    returns.append([program.total(behaviour).sum() for behaviour in behaviours.values()])
        votes = dict(zip(behaviours, consensus(returns, len(behaviours)), strict=True))
        scores = {id: fmean(results[id].task_curve[-2:] or [0]) if self.supervised else 0 for id in played}
        return sorted(played, key=lambda id: (-scores[id], -votes[id]))


def consensus(returns: list[list[float]], count: int) -> list[float]:
    """How well each behaviour (a column) does under all the round's rewards (the rows), each standardised.

    Early in training most policies have not yet succeeded, and a candidate's own return says nothing of
    another's. But the rewards were all written for one goal, so behaviour that most of them like is a lead.

    >>> consensus([[0, 2], [100, 300], [5, 5], [1, 0]], 2)
    [-1.0, 1.0]
    """
    table = np.array(returns, dtype=float).reshape(len(returns), count)
    return [float(v) for v in sum(((row - row.mean()) / (row.std() or 1.0) for row in table), np.zeros(count))]


def _until(job: TrainJob, share: float) -> TrainJob:
    return job.model_copy(update={"until": ceil(job.steps * share)})
