"""The train stage: one job for each candidate that passed."""

import logging

from rewardsmith.generate.proposer import lineage
from rewardsmith.pipeline.jobs import train_all
from rewardsmith.pipeline.resources import Resources
from rewardsmith.records.base import derive_seed
from rewardsmith.records.candidates import Candidate, Proposals, Verdicts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob
from rewardsmith.tasks.describe import describe

log = logging.getLogger(__name__)


def train(
    plan: TrainPlan, proposals: Proposals, verdicts: Verdicts, state: SearchState, resources: Resources
) -> Trainings:
    jobs = plan_jobs(plan, proposals, verdicts, state)
    log.info("Round %d: training %d policies", plan.round, len(jobs))
    done = train_all(jobs, describe(plan.task.name, resources.store), resources)
    return Trainings(jobs=jobs, results={id: timed.result for id, timed in done.items()})


def plan_jobs(plan: TrainPlan, proposals: Proposals, verdicts: Verdicts, state: SearchState) -> dict[str, TrainJob]:
    choices = plan.train
    return {
        candidate.id: TrainJob(
            task=plan.task,
            reward=verified.verdict.code,
            own_observation=verified.verdict.observation_size is not None,
            learner=choices.learner,
            profile=choices.profile,
            steps=max(1, round(choices.steps * choices.probe_share)),
            seed=derive_seed(plan.seed, "train", plan.round, candidate.slot),
            checkpoint=choices.checkpoint,
            start_policy=_inherited(candidate, state) if choices.warm_start else None,
            gate_share=choices.gate_share,
            limits=plan.limits,
        )
        for candidate, verified in zip(proposals.candidates, verdicts.candidates, strict=True)
        if verified.verdict.ok and not verified.screened
    }


def _inherited(candidate: Candidate, state: SearchState) -> str | None:
    """The policy of the nearest ancestor that has one."""
    line = [m for id in candidate.brief.parents[:1] for m in lineage(state, id, len(state.members))]
    return next((member.policy for member in reversed(line) if member.policy), None)
