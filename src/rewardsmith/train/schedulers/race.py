"""Successive halving: every candidate starts training, and at each rung only the best go on."""

import ast
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from math import ceil
from statistics import fmean

import numpy as np

from rewardsmith.config.settings import TrainSettings
from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Episode, Transitions
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.requirements import shortfall
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.sandbox.program import Program
from rewardsmith.tasks.manipulation import progress
from rewardsmith.train.schedulers.scheduler import CostEstimate, JobRunner

log = logging.getLogger(__name__)

RUNGS = ((1 / 6, 1), (1 / 4, 1), (3 / 8, 1.5), (1 / 2, 3), (3 / 4, 3), (1.0, 3))
"""Up to this share of the steps, one in this many of the round's candidates trains.

The first cut comes late, because a reward that teaches pushing shows results sooner than one that teaches grasping.
Rungs without a cut are chances to end the race, where trainings stop on solving the task.
"""
STEERED_RUNGS = ((0.1, 1), (0.3, 3), (0.4, 3), (0.5, 3), (0.6, 3), (0.8, 3), (1.0, 3))
"""A steered training learns the goal early and spends most of its steps on the limits, so the cut comes sooner."""
MOST_VOTERS = 12
NEARNESS_TO_LIMITS = "nearness to the requirements (0 meets them all, and lower is worse)"

Standing = dict[str, float]
"""The measures by which a candidate is ranked at a cut, by name. A later one only breaks ties."""


class Race:
    """The `race` scheduler. A candidate that reaches the end gets the policy that it would have got alone."""

    @staticmethod
    def estimate(train: TrainSettings, size: int, inherits: bool) -> CostEstimate:
        trainings, episodes, done = 0.0, 0, 0.0
        rungs = STEERED_RUNGS if train.steer else RUNGS
        for share, one_in in rungs:
            trainings += (share - done) * ceil(size / one_in)
            done = share
        for (share, one_in), (_, next_one_in) in pairwise(rungs):
            if ceil(size / next_one_in) < ceil(size / one_in):
                episodes += ceil(size / one_in) * episodes_at_cut(ceil(share * train.steps))
        second_seed = 0.5 if train.max_steps else 0.0
        return CostEstimate(trainings + second_seed, episodes, fewest=size * rungs[0][0] if train.max_steps else None)

    def __init__(self, plan: TrainPlan) -> None:
        self.supervised = plan.supervised

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        skipped = repeated_rewards(jobs, state)
        jobs = {id: job for id, job in jobs.items() if id not in skipped}
        stops_when_solved = all(job.until_solved for job in jobs.values())
        results: dict[str, TrainResult] = {}
        second_seeds: dict[str, TrainResult] = {}
        ranking_steps = dict.fromkeys(jobs, 0)
        dropped: dict[str, str] = {}
        running = list(jobs)
        rungs = STEERED_RUNGS if any(job.steer for job in jobs.values()) else RUNGS
        for (share, _), (_, one_in) in pairwise(rungs):
            places = ceil(len(jobs) / one_in)
            if len(running) <= places and not stops_when_solved:
                continue
            results |= runner.train({id: _paused_at(jobs[id], share) for id in running})
            second_seeds |= _on_second_seed([id for id in running if results[id].solved], jobs, runner)
            running = [id for id in running if results[id].policy and not results[id].solved]
            if solvers := [id for id, result in second_seeds.items() if result.solved]:
                fastest = min(solvers, key=lambda id: results[id].env_steps)
                dropped |= dict.fromkeys(running, f"{fastest} had solved the task on two seeds")
            elif len(running) > places:
                standings = self._standings({id: jobs[id] for id in running}, results, ranking_steps, runner)
                dropped |= _cut(running, standings, places)
            # Under requirements, a policy can be far along and still pass no episode.
            if stops_when_solved and share >= 1 / 2 and not runner.task.requirements:
                stalled = [id for id in running if id not in dropped and _stalled(results[id])]
                dropped |= dict.fromkeys(stalled, "it had no success in training, and was no longer improving")
            running = [id for id in running if id not in dropped]
            if not running:
                break
            log.info("  still training: %s", ", ".join(running))
        results |= runner.train({id: jobs[id] for id in running})
        second_seeds |= _on_second_seed([id for id in running if results[id].solved], jobs, runner)

        for id, result in results.items():
            result = result.model_copy(update={"extra_steps": result.extra_steps + ranking_steps[id]})
            results[id] = result.dropped(dropped[id]) if id in dropped else result
        return Trainings(jobs=jobs, results=results, skipped=skipped, repeats=(second_seeds,) if second_seeds else ())

    def _standings(
        self, jobs: Mapping[str, TrainJob], results: Mapping[str, TrainResult], steps: dict[str, int], runner: JobRunner
    ) -> dict[str, Standing]:
        """Runs each policy without exploration noise, and adds the simulator steps of that to `steps`.

        A policy whose own observation code breaks is left out.
        """
        count = episodes_at_cut(min(results[id].env_steps for id in jobs))
        outcomes = runner.score({id: (job, str(results[id].policy)) for id, job in jobs.items()}, count)
        rollouts = {id: outcome for id, outcome in outcomes.items() if isinstance(outcome, Rollouts)}
        episodes = {id: runner.store.get_episodes(each.episodes) for id, each in rollouts.items()}
        for id, each in rollouts.items():
            steps[id] += each.env_steps
        if not self.supervised:
            votes = _votes(list(jobs.values())[:MOST_VOTERS], list(episodes.values()), runner)
            return {id: {"standing under the round's rewards": vote} for id, vote in zip(episodes, votes, strict=True)}
        standings = {}
        for id, each in rollouts.items():
            nearness = progress(episodes[id], runner.task)
            standing = {f"score in {count} test episodes": each.benchmark.score if each.benchmark else 0.0}
            if each.benchmark and (requirements := runner.task.requirements):
                standing[NEARNESS_TO_LIMITS] = -shortfall(each.benchmark, requirements, nearness)
            standing["score in its latest training episodes"] = fmean(results[id].task_curve[-2:] or [0])
            standing["progress towards the goal"] = nearness
            standings[id] = standing
        return standings


def episodes_at_cut(env_steps: int) -> int:
    """How many test episodes rank a policy that has trained so long: few enough to cost little beside the training."""
    return int(np.clip(env_steps // 5000, 2, 5))


def repeated_rewards(jobs: Mapping[str, TrainJob], state: SearchState) -> dict[str, str]:
    """The candidates whose code, apart from comments and layout, is that of an earlier one, each with the reason.

    Rewards that merely look alike are all trained: a rare penalty can change what is learned. So is a candidate that
    starts from a policy.
    """
    first_with = {_normal_form(member.code): id for id, member in state.members.items() if member.status == "trained"}
    skipped = {}
    for id, job in jobs.items():
        first = first_with.setdefault(_normal_form(job.reward), id)
        if first != id and not job.start_policy:
            skipped[id] = f"It is the same reward as {first}."
    return skipped


def _normal_form(code: str) -> str:
    return ast.dump(ast.parse(code))


def _cut(running: Sequence[str], standings: Mapping[str, Standing], places: int) -> dict[str, str]:
    """The candidates that miss the best `places`, each with the measure that put it behind the worst one kept."""
    order = sorted(standings, key=lambda id: tuple(standings[id].values()), reverse=True)
    dropped = {id: "its observation code broke in a test episode" for id in running if id not in standings}
    for id in order[places:]:
        rival = order[places - 1]
        dropped[id] = f"it tied with {rival}, which trained on, and ties go to the earlier candidate"
        for measure, own in standings[id].items():
            if own != (theirs := standings[rival][measure]):
                dropped[id] = f"its {measure} was {own:.4g}, against {theirs:.4g} for {rival}, which trained on"
                break
    return dropped


def _stalled(result: TrainResult) -> bool:
    return not result.gaining() and not any(result.task_curve[-2:])


def _on_second_seed(solvers: list[str], jobs: Mapping[str, TrainJob], runner: JobRunner) -> dict[str, TrainResult]:
    """One seed may solve a task by luck, so a race ends only for a reward that does it twice."""
    results = runner.train({f"{id} seed 2": jobs[id].again(1) for id in solvers}) if solvers else {}
    return dict(zip(solvers, results.values(), strict=True))


def _votes(voters: Sequence[TrainJob], episodes: Sequence[Sequence[Episode]], runner: JobRunner) -> list[float]:
    """The `consensus` of the voters' rewards on each policy's episodes."""
    behaviours = [Transitions.join([episode.transitions() for episode in each]) for each in episodes]
    returns = []
    for job in voters:
        with suppress(RewardFault), Program(job.reward, runner.task, job.limits) as program:
            returns.append([program.total(behaviour).sum() for behaviour in behaviours])
    return consensus(returns, len(behaviours))


def consensus(returns: list[list[float]], count: int) -> list[float]:
    """How well each of `count` policies (the columns) does under all the round's rewards (the rows), standardised.

    It ranks an unsupervised race, which may not read the task's score. One reward's return says nothing of another's,
    but all were written for one goal, so behaviour that most of them favour is a lead.

    >>> consensus([[0, 2], [100, 300], [5, 5], [1, 0]], 2)
    [-1.0, 1.0]
    """
    table = np.array(returns, dtype=float).reshape(len(returns), count)
    return [float(v) for v in sum(((row - row.mean()) / (row.std() or 1.0) for row in table), np.zeros(count))]


def _paused_at(job: TrainJob, share: float) -> TrainJob:
    return job.model_copy(update={"until": ceil(job.steps * share)})
