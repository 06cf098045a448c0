"""The train stage: one job for each candidate that passed."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.generate.proposer import lineage
from rewardsmith.progress import TrainingsDropped, publish
from rewardsmith.records.base import derive_seed, digest
from rewardsmith.records.candidates import Candidate, Proposals, Verdicts
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all, train_groups
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import snapshots_of
from rewardsmith.train.keys import options_of
from rewardsmith.train.schedulers.scheduler import Group, R, Scheduler

log = logging.getLogger(__name__)


def train(
    plan: TrainPlan, proposals: Proposals, verdicts: Verdicts, state: SearchState, resources: Resources
) -> Trainings:
    jobs = plan_jobs(plan, proposals, verdicts, state)
    runner = CachedJobRunner(describe(plan.task.name, resources.store, plan.task.success_at), resources, plan.seed)
    log.info("Round %d: training on %d %s", plan.round, len(jobs), "reward" if len(jobs) == 1 else "rewards")
    scheduler: Scheduler = plugins.load("planners", plan.train.planner)(plan)
    parents = {candidate.id: candidate.brief.parents for candidate in proposals.candidates}
    trainings = scheduler.train(jobs, parents, state, runner) if jobs else Trainings()
    for id, reason in trainings.skipped.items():
        log.info("  %s: not trained. %s", id, reason)
    publish(TrainingsDropped(frozenset(runner.paused)))
    repeats = _on_further_seeds(trainings, plan.train.seeds, runner) or trainings.repeats
    for job in runner.paused.values():
        snapshots_of(job, runner.task, resources.store).clear()
    results = {
        id: _with_cost_of(result, [r[id] for r in repeats if id in r]) for id, result in trainings.results.items()
    }
    return trainings.model_copy(update={"results": results, "repeats": repeats})


def _on_further_seeds(first: Trainings, seeds: int, runner: "CachedJobRunner") -> tuple[dict[str, TrainResult], ...]:
    """Each goes as far as the scheduler let the candidate's first seed go."""
    trained = [id for id, result in first.results.items() if result.policy]
    jobs, labels = {}, [{id: f"{id} seed {n + 1}" for id in trained} for n in range(1, seeds)]
    for n, names in enumerate(labels):
        for id, label in names.items():
            job, result = first.jobs[id], first.results[id]
            until = result.env_steps if result.env_steps < job.steps and not result.solved else None
            jobs[label] = job.again(n, until)
    results = runner.train(jobs)
    return tuple({id: results[label] for id, label in names.items()} for names in labels)


def _with_cost_of(result: TrainResult, repeats: Sequence[TrainResult]) -> TrainResult:
    extra = result.extra_steps + sum(each.env_steps + each.extra_steps for each in repeats)
    played = sum(each.evaluation_steps for each in (result, *repeats))
    return result.model_copy(update={"extra_steps": extra, "evaluation_steps": played})


@dataclass(frozen=True)
class CachedJobRunner:
    """The `JobRunner` that schedulers are handed."""

    task: TaskInfo
    resources: Resources
    seed: int
    paused: dict[str, TrainJob] = field(default_factory=dict)
    """By label, each training that has been told to pause."""

    @property
    def store(self) -> Store:
        return self.resources.store

    def train(self, jobs: Mapping[str, TrainJob]) -> dict[str, TrainResult]:
        if self.paused.keys() & jobs.keys():  # The next rung of a race.
            publish(TrainingsDropped(frozenset(self.paused.keys() - jobs.keys())))
        self.paused.update({label: job for label, job in jobs.items() if job.until})
        return {label: timed.result for label, timed in train_all(jobs, self.task, self.resources).items()}

    def train_groups(
        self, work: Callable[..., dict[str, TrainResult]], groups: Sequence[Group]
    ) -> dict[str, TrainResult]:
        return train_groups(work, groups, self.task, self.resources)

    def score(self, policies: Mapping[str, tuple[TrainJob, str]], episodes: int) -> dict[str, Rollouts | RewardFault]:
        jobs = {label: rollout_job(*pair, self.seed, episodes, "probe") for label, pair in policies.items()}
        keys, meter = {label: digest(label, job) for label, job in jobs.items()}, self.resources.meter
        whole = episodes * self.task.episode_steps
        most = {keys[label]: whole * options_of(job, self.task).steps_per_step for label, (job, _) in policies.items()}
        meter.before_training(most)
        outcomes = score_all(jobs, self.task, self.resources)
        for label, outcome in outcomes.items():
            meter.trained(keys[label], outcome.env_steps if isinstance(outcome, Rollouts) else most[keys[label]])
        return outcomes

    def each(self, work: Callable[..., R], arguments: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, R]]:
        return self.resources.each(work, arguments)

    def spend(self, key: str, env_steps: int) -> None:
        self.resources.meter.before_training({key: env_steps})
        self.resources.meter.trained(key, env_steps)


def plan_jobs(plan: TrainPlan, proposals: Proposals, verdicts: Verdicts, state: SearchState) -> dict[str, TrainJob]:
    choices = plan.train
    return {
        candidate.id: TrainJob.of(
            choices,
            plan.task,
            verified.verdict.code,
            derive_seed(plan.seed, "train", plan.round, candidate.slot),
            own_observation=verified.verdict.observation_size is not None,
            steps=max(1, round(choices.steps * choices.probe_share)),
            start_policy=(_inherited(candidate, state) if choices.warm_start else None) or plan.start_policy,
            combine=choices.combine == "learned",
            gate_share=choices.gate_share,
            limits=plan.limits,
            **_steering(candidate),
        )
        for candidate, verified in zip(proposals.candidates, verdicts.candidates, strict=True)
        if verified.verdict.ok and not verified.screened
    }


def _steering(candidate: Candidate) -> dict[str, Any]:
    """The job's fields for a candidate that asks to be steered."""
    return {} if candidate.steer_within is None else {"steer": True, "weight_ranges": candidate.steer_within}


def _inherited(candidate: Candidate, state: SearchState) -> str | None:
    """The policy of the nearest ancestor that has one."""
    line = [m for id in candidate.brief.parents[:1] for m in lineage(state, id, len(state.members))]
    return next((member.policy for member in reversed(line) if member.policy), None)
