"""Successive halving: all candidates start, and only those in front are resumed."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from math import ceil
from statistics import fmean
from typing import Any

import numpy as np

from rewardsmith.config.settings import TrainSettings
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.handling import progress
from rewardsmith.train.schedulers.scheduler import Effort, Workbench

log = logging.getLogger(__name__)

RUNGS = ((1 / 6, 1), (1 / 3, 2), (1.0, 6))
"""Up to this share of the steps, one in this many of the round's candidates trains."""
PATIENT_RUNGS = ((1 / 6, 1), (1 / 4, 1), (3 / 8, 1.5), (1 / 2, 3), (3 / 4, 3), (1.0, 3))
"""Where trainings stop once they solve the task. The first cut comes late, because shoving shows sooner than grasping.
Past half of the steps, only those that are still gaining go on.
"""
EPISODES = 2
VOTERS = 12


class Race:
    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> Effort:
        rungs = PATIENT_RUNGS if train.max_steps else RUNGS
        fields = [ceil(size / one_in) for _, one_in in rungs]
        legs = [share - before for before, share in pairwise((0, *(share for share, _ in rungs)))]
        cut = sum(before for before, after in pairwise(fields) if after < before)
        trainings = sum(leg * field for leg, field in zip(legs, fields, strict=True))
        return Effort(trainings + bool(train.max_steps) / 2, EPISODES * cut)

    def __init__(self, plan: TrainPlan) -> None:
        self.supervised = plan.supervised

    def train(
        self, jobs: Mapping[str, TrainJob], parents: Mapping[str, tuple[str, ...]], state: SearchState, bench: Workbench
    ) -> Trainings:
        results: dict[str, TrainResult] = {}
        again: dict[str, TrainResult] = {}
        probes = dict.fromkeys(jobs, 0)
        stops: dict[str, dict[str, Any]] = {}
        running, patient = list(jobs), all(job.until_solved for job in jobs.values())
        for (share, _), (_, one_in) in pairwise(PATIENT_RUNGS if patient else RUNGS):
            places = ceil(len(jobs) / one_in)
            if len(running) <= places and not patient:
                continue
            results |= bench.train({id: _until(jobs[id], share) for id in running})
            again |= _second_seeds([id for id in running if results[id].solved], jobs, bench)
            order = [id for id in running if results[id].policy and not results[id].solved]
            if solvers := [id for id in again if again[id].solved]:
                first, running = min(solvers, key=lambda id: results[id].env_steps), []
                stops |= {id: _stop(id, first, results, f"when {first} had solved the task") for id in order}
                break
            if len(order) > places:
                order = self._order({id: jobs[id] for id in order}, results, probes, bench)
            for place, id in enumerate(order[places:], places + 1):
                stops[id] = _stop(id, order[places - 1], results, f"in place {place} of {len(order)}")
            for id in order[:places] if patient and share >= 1 / 2 else ():
                if not results[id].gaining() and not any(results[id].task_curve[-2:]):
                    stops[id] = {"note": f"Stopped after {results[id].env_steps:,} steps, when it had stopped gaining."}
            running = [id for id in jobs if id in order and id not in stops]
            log.info("  going on with %s", ", ".join(running) or "none")
        results |= bench.train({id: jobs[id] for id in running})
        again |= _second_seeds([id for id in running if results[id].solved], jobs, bench)

        for id, result in results.items():
            update = {"extra_steps": result.extra_steps + probes[id], "details": result.details | stops.get(id, {})}
            results[id] = result.model_copy(update=update)
        return Trainings(jobs=dict(jobs), results=results, repeats=(again,) if again else ())

    def _order(
        self, jobs: Mapping[str, TrainJob], results: Mapping[str, TrainResult], probes: dict[str, int], bench: Workbench
    ) -> list[str]:
        """By the task's score in the latest training episodes and then by progress with its things, if the search may
        see those; then by `consensus`. Adds the steps that it plays to `probes`.
        """
        scored = bench.score({id: (job, str(results[id].policy)) for id, job in jobs.items()}, EPISODES)
        played = {id: rollouts for id, rollouts in scored.items() if isinstance(rollouts, Rollouts)}
        episodes = {id: bench.store.get_episodes(rollouts.episodes) for id, rollouts in played.items()}
        for id, rollouts in played.items():
            probes[id] += rollouts.env_steps
        standing = dict.fromkeys(played, (0.0, 0.0))
        if self.supervised:
            standing = {id: (_latest(results[id]), progress(episodes[id], bench.task)) for id in played}
        behaviours = [Transitions.join([episode.transitions() for episode in each]) for each in episodes.values()]
        returns, voters = [], list(jobs.values())[:VOTERS] if len(set(standing.values())) < len(standing) else []
        for job in voters:
            with suppress(RewardFault), Program(job.reward, bench.task, job.limits) as program:
                returns.append([program.total(behaviour).sum() for behaviour in behaviours])
        votes = dict(zip(played, consensus(returns, len(played)), strict=True))
        return sorted(played, key=lambda id: (*standing[id], votes[id]), reverse=True)


def _second_seeds(solvers: list[str], jobs: Mapping[str, TrainJob], bench: Workbench) -> dict[str, TrainResult]:
    """One seed may solve a task by luck, so a race ends only for a reward that does it twice."""
    results = bench.train({f"{id} seed 2": jobs[id].again(1) for id in solvers}) if solvers else {}
    return dict(zip(solvers, results.values(), strict=True))


def _latest(result: TrainResult) -> float:
    return fmean(result.task_curve[-2:] or [0])


def _stop(id: str, rival: str, results: Mapping[str, TrainResult], why: str) -> dict[str, Any]:
    steps, own, theirs = results[id].env_steps, _latest(results[id]), _latest(results[rival])
    lost_to = {"id": rival, "env_steps": steps, "own": own, "theirs": theirs}
    return {"note": f"Stopped after {steps:,} steps, {why}.", "lost_to": lost_to}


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
