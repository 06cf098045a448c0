"""Retrains the winner from scratch on fresh seeds, beside the reference and sparse rewards."""

import logging

from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.summary import Confirmation, Retraining
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.workspace import Workspace

log = logging.getLogger(__name__)

WINNER = "winner"


def confirm(files: Workspace, resources: Resources) -> Confirmation:
    plan, state = files.report_plan(), files.state(len(files.finished_rounds()))
    if state.best is None:
        return Confirmation()
    winner = state.members[state.best]
    settings = plan.settings
    # With no measure there is nothing to confirm, and one retraining gives the policy to hand over.
    count = settings.report.confirm_seeds if plan.task.measure else 1
    seeds = [derive_seed(settings.seed, "confirm", i) for i in range(count)]
    rewards = {WINNER: winner.reward}
    if settings.report.baselines and plan.task.measure:
        rewards |= {REFERENCE: REFERENCE, SPARSE: SPARSE}
    labels = {name: [f"{name} {i + 1}" for i in range(count)] for name in rewards}
    jobs = {
        label: TrainJob.of(
            settings.train,
            plan.task.ref,
            reward,
            seed,
            own_observation=name == WINNER and winner.observation_size is not None,
            profile=settings.confirming_profile,
            steps=settings.report.steps or settings.train.steps,
            start_policy=plan.start_policy,
            limits=Limits.of(settings.verify),
        )
        for name, reward in rewards.items()
        for label, seed in zip(labels[name], seeds, strict=True)
    }
    log.info("Confirming %s: training %s on %d fresh seed(s)", winner.id, ", ".join(rewards), count)
    results = {label: timed.result for label, timed in train_all(jobs, plan.task, resources).items()}
    log.info("Confirming %s: scoring on %d unseen starts each", winner.id, settings.report.episodes)
    scorings = {
        label: rollout_job(job, policy, job.seed, settings.report.episodes, "confirm")
        for label, job in jobs.items()
        if (policy := results[label].policy)
    }
    scored = score_all(scorings, plan.task, resources)

    def retraining(label: str) -> Retraining:
        outcome = scored.get(label)
        rollouts = outcome if isinstance(outcome, Rollouts) else None
        return Retraining(seed=jobs[label].seed, job=jobs[label], result=results[label], rollouts=rollouts)

    return Confirmation(rewards={name: tuple(map(retraining, labels[name])) for name in rewards})
