"""The evaluate stage: scores each trained policy on new episodes, and gives each candidate its fitness and feedback.

The task's score is measured here for every search. It reaches the search itself only if that is supervised.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rewardsmith import plugins
from rewardsmith.config.settings import FeedbackSettings
from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.evaluator import Evaluator, RatedRound, Ratings, Round
from rewardsmith.evaluate.feedback import Assessment, Trajectories, to_evaluation
from rewardsmith.evaluate.judge import Judge, fields_without_score
from rewardsmith.records.audit import Finding
from rewardsmith.records.candidates import Verdicts
from rewardsmith.records.evaluation import (
    Evaluations,
    Measurements,
    Rollouts,
    Supervision,
    TrainedCandidate,
)
from rewardsmith.records.plans import EvaluatePlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.jobs import rollout_job, score_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.findings import check_policies
from rewardsmith.search.stages.probing import audit_feedback
from rewardsmith.store.cache import Store
from rewardsmith.tasks.manipulation import progress

log = logging.getLogger(__name__)

SOLVED_SUCCESS_RATE = 0.9
SOLVED_UNUSED_BUDGET = 0.25
"""The share of its steps that an early-stopped training must have left. With less, another seed may well fail."""


@dataclass(frozen=True)
class _SeedResults:
    """A round's candidates on one training seed, by id."""

    assessments: dict[str, Assessment | RewardFault]
    rollouts: dict[str, Rollouts]
    findings: dict[str, tuple[Finding, ...]]
    idle_steps: int
    rated: RatedRound


def evaluate(
    plan: EvaluatePlan, verdicts: Verdicts, trainings: Trainings, state: SearchState, resources: Resources
) -> tuple[Evaluations, Measurements]:
    """Two records: what the search may know, and what only the report may."""
    log.info("Round %d: scoring the policies on fresh episodes", plan.round)
    first = _evaluate_seed(plan, trainings.jobs, trainings.results, state, resources)
    # Further seeds add only their fitness and findings.
    short_feedback = FeedbackSettings(components=False, findings=plan.feedback.findings)
    short_plan = plan.model_copy(update={"feedback": short_feedback, "judge": None})
    seeds = [first]
    for results in trainings.repeats:
        seeds.append(_evaluate_seed(short_plan, trainings.jobs, results, state, resources))

    candidates, rollouts = {}, {}
    for id, result in trainings.results.items():
        if result.policy:
            assessments = [seed.assessments[id] for seed in seeds if id in seed.assessments]
            candidates[id] = to_evaluation(assessments, plan.evaluate.over_seeds)
    for id, scored in first.rollouts.items():
        env_steps = sum(seed.rollouts[id].env_steps for seed in seeds if id in seed.rollouts)
        rollouts[id] = scored.model_copy(update={"env_steps": env_steps})
    evaluations = Evaluations(
        candidates=candidates,
        rerated={id: fitness for id, fitness in first.rated.ratings.fitness.items() if id in state.members},
        preferences=tuple(first.rated.ratings.preferences),
        subtasks=first.rated.next_subtasks,
        calls=tuple(first.rated.judge_calls),
    )
    return evaluations, Measurements(rollouts=rollouts, findings=first.findings, idle_steps=first.idle_steps)


def _evaluate_seed(
    plan: EvaluatePlan,
    jobs: Mapping[str, TrainJob],
    results: Mapping[str, TrainResult],
    state: SearchState,
    resources: Resources,
) -> _SeedResults:
    rollout_jobs = {
        id: rollout_job(jobs[id], result.policy, plan.seed, plan.evaluate.episodes, "select")
        for id, result in results.items()
        if result.policy
    }
    assessments: dict[str, Assessment | RewardFault] = {
        id: RewardFault(result.cause, result.message) for id, result in results.items() if result.cause
    }
    rollouts = {}
    for id, outcome in score_all(rollout_jobs, plan.task, resources).items():
        if isinstance(outcome, RewardFault):
            assessments[id] = outcome
        else:
            rollouts[id] = outcome
    if not rollouts:
        return _SeedResults(assessments, {}, {}, 0, RatedRound(Ratings({}), state.subtasks))

    candidates = [_trained_candidate(plan, id, jobs[id], results[id], rollouts[id], resources.store) for id in rollouts]
    rated = _rate(plan, candidates, state, resources)
    audits = audit_feedback(plan, candidates, state, resources) if plan.feedback.audit else {}
    trained = {id: (jobs[id], results[id], rollouts[id]) for id in rollouts}
    findings, idle_steps = check_policies(trained, plan.task, resources)
    for candidate in candidates:
        id = candidate.id
        assessment = Assessment(
            candidate,
            plan.task,
            plan.feedback,
            fitness=rated.ratings.fitness.get(id),
            solved=_is_solved(plan, jobs[id], candidate.supervision),
            subtask_scores=rated.subtask_scores.get(id, ()),
            evaluator_comment=rated.ratings.feedback.get(id, ""),
            audit=audits.get(id, ""),
            steered_weights=results[id].weights if candidate.supervision else {},
            # Findings are drawn from the task's score.
            findings=findings.get(id, ()) if plan.feedback.findings and candidate.supervision else (),
        )
        try:
            _add_analyses(assessment, plan, results[id], resources.store)
            assessments[id] = assessment
        except RewardFault as fault:
            assessments[id] = fault
    return _SeedResults(assessments, rollouts, findings, idle_steps, rated)


def _trained_candidate(
    plan: EvaluatePlan, id: str, job: TrainJob, result: TrainResult, rollouts: Rollouts, store: Store
) -> TrainedCandidate:
    """What an evaluator sees of a candidate. It holds the task's score only in a supervised search."""
    supervision = None
    if plan.supervised and rollouts.benchmark:
        supervision = Supervision(
            benchmark=rollouts.benchmark,
            curve=result.task_curve,
            progress=progress(store.get_episodes(rollouts.episodes), plan.task),
            unused_budget=max(0.0, 1 - result.env_steps / job.steps) if result.solved else None,
        )
    return TrainedCandidate(
        id=id,
        code=result.final_code(job.reward),
        curves=result.curves,
        episodes=rollouts.episodes,
        supervision=supervision,
    )


def _rate(
    plan: EvaluatePlan, candidates: Sequence[TrainedCandidate], state: SearchState, resources: Resources
) -> RatedRound:
    """Runs the evaluator, with a judge if the method has one."""
    evaluator: Evaluator = plugins.load("evaluators", plan.evaluate.fitness)(plan.evaluate)
    round = Round(candidates, state, plan.across_rounds, requirements=plan.task.requirements)
    if plan.judge is None:
        return RatedRound(evaluator.rate(round), state.subtasks)

    log.info("  asking the judge, %s", plan.judge.name)
    model = resources.model(plan.judge)
    if plan.feedback.subtasks or plugins.traits("evaluators", plan.evaluate.fitness).scores_subtasks:
        return plugins.load("hooks", "feedback.subtasks").rate_by_subtasks(
            evaluator, round, plan, model, resources.store
        )
    judge = Judge(model, plan.judge, plan.task, resources.store, plan.seed)
    return RatedRound(evaluator.rate(replace(round, judge=judge)), state.subtasks, judge_calls=judge.calls)


def _is_solved(plan: EvaluatePlan, job: TrainJob, supervision: Supervision | None) -> bool:
    """Whether a candidate is good enough to end the search. An unsupervised search cannot know."""
    if supervision is None or plan.task.measure != "success":
        return False
    if job.until_solved and (supervision.unused_budget or 0) < SOLVED_UNUSED_BUDGET:
        return False
    return supervision.benchmark.score >= SOLVED_SUCCESS_RATE


def _add_analyses(assessment: Assessment, plan: EvaluatePlan, result: TrainResult, store: Store) -> None:
    """Adds the feedback that only some methods use. Raises RewardFault if the reward breaks on the way."""
    task, candidate = plan.task, assessment.candidate
    if plan.feedback.trajectories:
        episodes = store.get_episodes(candidate.episodes)
        with Program(candidate.code, task, plan.limits) as program:
            rewards = [program.total(episode.transitions()) for episode in episodes]
        columns = task.columns() if plan.supervised else fields_without_score(task, store)
        assessment.trajectories = Trajectories(episodes, rewards, columns)
    if plan.feedback.diagnosis != "none":
        assessment.diagnoses.append(plugins.load("hooks", "feedback.diagnosis").diagnose(candidate, plan, store))
    if result.combination:
        hook = plugins.load("hooks", "train.combine=learned")
        assessment.diagnoses.append(hook.diagnose(result.combination, result.task_curve, task.measure))
