"""Retrains the winner from scratch on fresh seeds, beside the reference and sparse rewards."""

import logging
from collections.abc import Mapping

from rewardsmith.config.settings import Settings
from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.summary import Confirmation, Retraining
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.earned import WINNER as WINNER
from rewardsmith.store.workspace import Workspace

log = logging.getLogger(__name__)


def confirm(files: Workspace, resources: Resources) -> Confirmation:
    plan, state = files.report_plan(), files.state(len(files.finished_rounds()))
    if state.best is None:
        return Confirmation()
    winner = state.members[state.best]
    settings = plan.settings
    # With no measure there is nothing to confirm, and one retraining gives the policy to hand over.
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
    log.info("Confirming %s: training %s on %d fresh seed(s)", winner.id, ", ".join(rewards), count)
    return Confirmation(rewards=retrain(jobs, count, settings, plan.task, resources))


def retrain(
    rewards: Mapping[str, TrainJob], count: int, settings: Settings, task: TaskInfo, resources: Resources
) -> dict[str, tuple[Retraining, ...]]:
    """Each job on the same `count` fresh seeds, under its own stop rule, and then scored on the same episodes."""
    labels = {name: [f"{name} {i + 1}" for i in range(count)] for name in rewards}
    jobs = {
        label: job.model_copy(update={"seed": derive_seed(settings.seed, "confirm", i)})
        for name, job in rewards.items()
        for i, label in enumerate(labels[name])
    }
    results = {label: timed.result for label, timed in train_all(jobs, task, resources).items()}
    log.info("Scoring each policy on %d fresh episodes", settings.report.episodes)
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
