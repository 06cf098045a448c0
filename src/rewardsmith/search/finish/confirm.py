"""Retrains rewards on fresh seeds, and gives each score an interval.

This confirms a search's winner against the baselines, and compares the rewards given to `rewardsmith confirm`.
"""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from rewardsmith import plugins
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.requirements import requirement_results
from rewardsmith.records.summary import Confirmation, Confirmed, Retraining
from rewardsmith.records.task import RequirementInfo, TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.report.page import counted
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.findings import untrained_rollouts
from rewardsmith.statistics import FEWEST_UNBOUNDED, LEVEL, RATE, difference, interval
from rewardsmith.store.workspace import WINNER as WINNER
from rewardsmith.store.workspace import Workspace

log = logging.getLogger(__name__)

FIRST_BASELINE_SEEDS = 2
"""With requirements, a baseline that passes no episode on this many seeds gets no more: each takes the whole budget."""


def confirmed(runs: Sequence[Benchmark], others: Iterable[float] = ()) -> Confirmed:
    """The mean score of `runs`, one per training. The interval is for the mean of all such trainings.

    A success rate needs nothing more. A score without bounds needs `others`: what other policies scored on the
    task, from an idle policy to the best one seen. Without them, or with too few seeds, `low` and `high` are None.
    """
    seeds = [run.score for run in runs]
    finals = [flag for run in runs for flag in run.final]
    others = list(others)
    _, low, high = interval(seeds, RATE if finals else None, others=others)
    supported = bool(finals or others) and not math.isnan(low)
    return Confirmed(
        mean=fmean(seeds),
        low=low if supported else None,
        high=high if supported else None,
        seeds=tuple(seeds),
        episodes=len(runs[0].scores),
        final_step=fmean(finals) if finals else None,
    )


def confirm(files: Workspace, resources: Resources) -> Confirmation:
    """The retrainings of the winner and, with `report.baselines`, of the reference and sparse rewards."""
    plan, state = files.report_plan(), files.state(len(files.finished_rounds()))
    if state.best is None:
        return Confirmation()
    winner = state.members[state.best]
    settings = plan.settings
    # With no measure there is nothing to confirm, and one retraining gives the winner's policy.
    count = settings.report.confirm_seeds if plan.task.measure else 1
    rewards = {WINNER: winner.reward}
    if settings.report.baselines and plan.task.measure:
        rewards |= {REFERENCE: REFERENCE, SPARSE: SPARSE}
    jobs = {
        name: TrainJob.of(
            settings.train,
            plan.task.ref,
            reward,
            settings.seed,
            own_observation=name == WINNER and winner.observation_size is not None,
            profile=settings.confirming_profile,
            steps=settings.report.steps or settings.train.steps,
            until_solved=settings.train.max_steps is not None and not settings.report.steps,
            start_policy=plan.start_policy,
            limits=Limits.of(settings.verify),
        )
        for name, reward in rewards.items()
    }
    log.info("Confirming %s: training %s on %s", winner.id, ", ".join(rewards), counted(count, "fresh seed"))
    hopeless = {}
    baselines = {name: job for name, job in jobs.items() if name != WINNER}
    if baselines and plan.task.requirements and count > FIRST_BASELINE_SEEDS:
        first = retrain(baselines, FIRST_BASELINE_SEEDS, settings, plan.task, resources)
        hopeless = {name: runs for name, runs in first.items() if not any(map(_passes_any, runs))}
    others = {name: job for name, job in jobs.items() if name not in hopeless}
    retrained = retrain(others, count, settings, plan.task, resources) | hopeless
    confirmation = Confirmation(rewards={name: retrained[name] for name in jobs})
    for extend in plugins.hook_functions(settings.hooks, "extend_confirmation"):
        confirmation = extend(confirmation, winner, files, resources)
    return confirmation


def _passes_any(run: Retraining) -> bool:
    return bool(run.rollouts and run.rollouts.benchmark and run.rollouts.benchmark.score)


def retrain(
    rewards: Mapping[str, TrainJob], count: int, settings: Settings, task: TaskInfo, resources: Resources
) -> dict[str, tuple[Retraining, ...]]:
    """Trains each job on the same `count` fresh seeds, and scores the policies of one seed on the same episodes."""
    labels = {name: [f"{name} {i + 1}" for i in range(count)] for name in rewards}
    jobs = {
        label: job.model_copy(update={"seed": derive_seed(settings.seed, "confirm", i)})
        for name, job in rewards.items()
        for i, label in enumerate(labels[name])
    }
    results = {label: timed.result for label, timed in train_all(jobs, task, resources).items()}
    log.info("Scoring each policy on %s", counted(settings.report.episodes, "fresh episode"))
    scorings = {
        label: rollout_job(job, policy, job.seed, settings.report.episodes, "confirm")
        for label, job in jobs.items()
        if (policy := results[label].policy)
    }
    scored = score_all(scorings, task, resources)

    def retraining(label: str) -> Retraining:
        outcome = scored.get(label)
        rollouts = outcome if isinstance(outcome, Rollouts) else None
        return Retraining(seed=jobs[label].seed, job=jobs[label], result=results[label], rollouts=rollouts)

    return {name: tuple(map(retraining, labels[name])) for name in rewards}


@dataclass(frozen=True)
class FinalScores:
    """The scores that a search reports, and whether its winner beats an idle and a random policy."""

    confirmation: Confirmation
    untrained: Mapping[str, Rollouts]
    """The idle and random policies' episodes."""
    selection_score: float | None
    """The winner's score during the search."""
    requirements: Sequence[RequirementInfo] = ()

    @cached_property
    def all_scores(self) -> list[float]:
        """Every policy's mean score. Where a score has no bounds, the intervals take its possible range from these."""
        retrained = [run.rollouts for runs in self.confirmation.rewards.values() for run in runs if run.rollouts]
        scores = [each.score for each in _benchmarks([*retrained, *self.untrained.values()])]
        return scores if self.selection_score is None else [*scores, self.selection_score]

    def of_reward(self, name: str) -> Confirmed | None:
        """None if the task has no score, or if any retraining broke: leaving that seed out would bias the mean."""
        runs = self.confirmation.rewards.get(name, ())
        rollouts = [run.rollouts for run in runs if run.rollouts and run.rollouts.benchmark]
        if not runs or len(rollouts) < len(runs):
            return None
        return self._pooled(rollouts).model_copy(update={"env_steps": tuple(run.result.env_steps for run in runs)})

    def of_untrained(self) -> dict[str, Confirmed]:
        """The idle and random policies' scores. They have no training seeds, so their intervals are over episodes."""
        scores = {}
        for name, rollouts in self.untrained.items():
            [episodes] = _benchmarks([rollouts])
            _, low, high = interval(episodes.scores, RATE if episodes.final else None, others=self.all_scores)
            ends = {"low": None, "high": None} if np.isnan(low) else {"low": low, "high": high}
            scores[name] = self._pooled([rollouts]).model_copy(update=ends)
        return scores

    @cached_property
    def unbeaten(self) -> dict[str, Benchmark]:
        """The untrained policies that the winner does not clearly beat: the difference's interval is not above 0."""
        winner, unbeaten = self.of_reward(WINNER), {}
        for name, rollouts in self.untrained.items():
            [rival] = _benchmarks([rollouts])
            bounds = RATE if rival.final else None
            if winner and not difference(winner.seeds, rival.scores, bounds, others=self.all_scores).low > 0:
                unbeaten[name] = rival
        return unbeaten

    def _pooled(self, rollouts: Sequence[Rollouts]) -> Confirmed:
        scores = _benchmarks(rollouts)
        any_step = [flag for each in scores if each.final for flag in each.touched or each.scores]
        return confirmed(scores, self.all_scores).model_copy(
            update={
                "any_step": fmean(any_step) if any_step else None,
                "initial_states": rollouts[0].initial_states,
                "requirements": requirement_results(scores, self.requirements),
            }
        )


def _benchmarks(rollouts: Sequence[Rollouts]) -> list[Benchmark]:
    return [each.benchmark for each in rollouts if each.benchmark]


@dataclass(frozen=True)
class Compared:
    """One reward's result in `rewardsmith confirm`."""

    file: str
    mean: float
    low: float | None
    high: float | None
    """The benchmark score, with its 95% interval. A score without bounds has none on too few seeds."""
    seeds: tuple[float, ...]
    """Each seed's score."""
    verdict: str
    """A sentence that compares it with the first reward. Empty for that one."""


def compare_rewards(
    jobs: Sequence[tuple[str, TrainJob]], settings: Settings, task: TaskInfo, resources: Resources
) -> list[Compared]:
    """Retrains each reward and compares it with the first. `jobs` pairs each reward's file with its training."""
    if not jobs:
        raise InputError("There is nothing to confirm. Give one reward or more.")
    if task.measure is None:
        raise InputError(f"{task.ref.name} has nothing to compare rewards by. Give it `success` or `score`.")
    count = settings.report.confirm_seeds
    log.info("Training each reward on fresh seeds (rewards: %d, seeds: %d)", len(dict(jobs)), count)
    retrained = retrain(dict(jobs), count, settings, task, resources)
    scores = {file: [_scored(file, run) for run in runs] for file, runs in retrained.items()}
    seen = [run.score for runs in scores.values() for run in runs]
    if task.measure == "score":
        seen += [each.benchmark.score for each in untrained_rollouts(task, resources).values() if each.benchmark]
    (first, _), results = jobs[0], []
    for place, (file, _) in enumerate(jobs):
        sure = confirmed(scores[file], seen)
        said = verdict(file, scores[file], first, scores[first], len(jobs) - 1, seen) if place else ""
        results.append(Compared(file, sure.mean, sure.low, sure.high, sure.seeds, said))
    return results


def verdict(
    name: str,
    runs: Sequence[Benchmark],
    first: str,
    first_runs: Sequence[Benchmark],
    rivals: int = 1,
    others: Iterable[float] = (),
) -> str:
    """A sentence that says whether reward `name` beats reward `first`, given one run per training of each.

    The 5% chance of a false verdict is shared among the `rivals` of the first reward. `others` is what other
    policies scored on the task, which a score without bounds needs.
    """
    if [run.scores for run in runs] == [run.scores for run in first_runs]:
        return f"No difference was found: {name} and {first} scored the same in every episode."
    ours, theirs = [run.score for run in runs], [run.score for run in first_runs]
    level = 1 - (1 - LEVEL) / rivals
    gain, low, high = difference(ours, theirs, RATE if runs[0].final else None, others=others, level=level)
    if math.isnan(low):
        return (
            f"{name} scored {gain:+.3g} against {first}, but it takes {FEWEST_UNBOUNDED} seeds or more to tell a "
            "better reward from a lucky training."
        )
    figures = f"{gain:+.3g}, {100 * level:.3g}% interval {low:+.3g} to {high:+.3g}, on {len(runs)} seeds"
    if low > 0 or high < 0:
        return f"{name} is {'better' if gain > 0 else 'worse'} than {first} ({figures})."
    return f"No clear difference between {name} and {first} ({figures}). More seeds may show one."


def _scored(file: str, run: Retraining) -> Benchmark:
    if run.rollouts and run.rollouts.benchmark:
        return run.rollouts.benchmark
    why = run.result.message or "Its observation failed on an unseen start."
    raise RewardFault(run.result.cause or "error", f"{why} (in {file}, during training)", run.result.line)
