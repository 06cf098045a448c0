"""The evaluate stage. The benchmark score is measured here, and this is where it is kept from the search."""

import logging
from collections.abc import Mapping, Sequence

from rewardsmith import plugins
from rewardsmith.config.settings import FeedbackSettings
from rewardsmith.errors import RewardFault
from rewardsmith.evaluate import feedback
from rewardsmith.evaluate.diagnose.diagnosis import diagnose
from rewardsmith.evaluate.diagnose.pathology import with_pathologies
from rewardsmith.evaluate.evaluator import Evaluator, Ratings, Round
from rewardsmith.evaluate.judge import Judge
from rewardsmith.evaluate.tells import without_tells
from rewardsmith.records.candidates import Verdicts
from rewardsmith.records.evaluation import (
    Evaluation,
    Evaluations,
    Finding,
    Measurements,
    Rollouts,
    SubtaskScore,
    Supervision,
    TrainedCandidate,
)
from rewardsmith.records.plans import EvaluatePlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Trainings, TrainJob
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.jobs import rollout_job, score_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.findings import diagnose_all
from rewardsmith.search.stages.probing import audit_feedback
from rewardsmith.search.stages.seeds import on_all_seeds
from rewardsmith.tasks.handling import progress
from rewardsmith.tasks.sim.coverage import coverage_set

log = logging.getLogger(__name__)

HOLDS_UP = 0.9
SPARED = 0.25
"""Of its steps. A reward that needed nearly all of them may well need more on another seed."""


def evaluate(
    plan: EvaluatePlan, verdicts: Verdicts, trainings: Trainings, state: SearchState, resources: Resources
) -> tuple[Evaluations, Measurements]:
    """What the search may know, and what only the report may."""
    brief = FeedbackSettings(components=False, findings=plan.feedback.findings)
    bare = plan.model_copy(update={"feedback": brief, "judge": None})
    seeds = [_on_one_seed(plan, trainings, state, resources)]
    for results in trainings.repeats:
        seeds.append(_on_one_seed(bare, Trainings(jobs=trainings.jobs, results=results), state, resources))
    return on_all_seeds(seeds, trainings, plan.evaluate.over_seeds)


def _on_one_seed(
    plan: EvaluatePlan, trainings: Trainings, state: SearchState, resources: Resources
) -> tuple[Evaluations, Measurements]:
    jobs = {
        id: rollout_job(trainings.jobs[id], result.policy, plan.seed, plan.evaluate.episodes, "select")
        for id, result in trainings.results.items()
        if result.policy
    }
    log.info("Round %d: scoring %d policies on fresh episodes", plan.round, len(jobs))
    outcomes = score_all(jobs, plan.task, resources)
    rollouts = {id: outcome for id, outcome in outcomes.items() if isinstance(outcome, Rollouts)}
    entrants = []
    for id, played in rollouts.items():
        result, supervision = trainings.results[id], None
        episodes = resources.store.get_episodes(played.episodes)
        if plan.supervised and played.benchmark:
            spared = max(0.0, 1 - result.env_steps / trainings.jobs[id].steps) if result.solved else None
            supervision = Supervision(
                benchmark=played.benchmark,
                curve=result.task_curve,
                progress=progress(episodes, plan.task),
                spared=spared,
            )
        entrants.append(
            TrainedCandidate(
                id=id,
                code=result.combination.code if result.combination else trainings.jobs[id].reward,
                curves=result.curves,
                episodes=played.episodes,
                supervision=supervision,
            )
        )

    evaluations = Evaluations(subtasks=state.subtasks)
    if entrants:
        evaluations = _assess(plan, entrants, state, resources)
        evaluations = with_pathologies(evaluations, trainings.results, plan.task)
    trained = {id: (trainings.jobs[id], trainings.results[id], played) for id, played in rollouts.items()}
    findings, idle_steps = diagnose_all(trained, plan.task, resources)
    if plan.supervised:
        judged = {
            e.id: _with_findings(plan, evaluations.candidates[e.id], e, trainings.jobs[e.id], findings.get(e.id, ()))
            for e in entrants
        }
        evaluations = evaluations.model_copy(update={"candidates": judged})
    broken = {
        id: Evaluation(cause=fault.cause, message=fault.message)
        for id, fault in outcomes.items()
        if isinstance(fault, RewardFault)
    }

    return (
        evaluations.model_copy(update={"candidates": evaluations.candidates | broken}),
        Measurements(rollouts=rollouts, findings=findings, idle_steps=idle_steps),
    )


def _with_findings(
    plan: EvaluatePlan, evaluation: Evaluation, entrant: TrainedCandidate, job: TrainJob, found: tuple[Finding, ...]
) -> Evaluation:
    """What only a supervised search may know: whether the candidate holds up, and why not."""
    seen, found = entrant.supervision, found if plan.feedback.findings else ()
    if not seen or evaluation.cause:
        return evaluation
    learned = not job.until_solved or (seen.spared or 0) >= SPARED
    words = "\n- ".join(["What its episodes show:", *(finding.message for finding in found)]) if found else ""
    return evaluation.model_copy(
        update={
            "holds_up": plan.task.measure == "success" and learned and seen.benchmark.score >= HOLDS_UP,
            "findings": found,
            "feedback": f"{evaluation.feedback}\n\n{words}".strip(),
        }
    )


def _assess(
    plan: EvaluatePlan,
    entrants: Sequence[TrainedCandidate],
    state: SearchState,
    resources: Resources,
) -> Evaluations:
    judge, subtasks = None, state.subtasks
    scores: Mapping[str, tuple[SubtaskScore, ...]] = {}
    if plan.judge:
        judge = Judge(resources.model(plan.judge), plan.judge, plan.task, resources.store, plan.seed)
        log.info("  asking the judge, %s", plan.judge.name)
        if plan.feedback.subtasks or plugins.traits("evaluators", plan.evaluate.fitness).scores_subtasks:
            subtasks = subtasks or judge.split_goal()
            scores = judge.score_subtasks(entrants, subtasks, plan.limits)

    evaluator: Evaluator = plugins.load("evaluators", plan.evaluate.fitness)(plan.evaluate)
    ratings = evaluator.rate(Round(entrants, state, plan.across_rounds, judge, scores))
    audits = audit_feedback(plan, entrants, state, resources) if plan.feedback.audit else {}
    candidates = {
        e.id: _write_up(plan, e, ratings, scores.get(e.id, ()), audits.get(e.id, ""), resources) for e in entrants
    }
    if judge and scores:
        rated = [id for id in scores if id in ratings.fitness]
        leader = max(rated, key=lambda id: ratings.fitness[id].value, default=entrants[0].id)
        subtasks = judge.revise_subtasks(subtasks, scores[leader])
    return Evaluations(
        candidates=candidates,
        rerated={id: fitness for id, fitness in ratings.fitness.items() if id in state.members},
        preferences=tuple(ratings.preferences),
        subtasks=subtasks,
        calls=tuple(judge.calls) if judge else (),
    )


def _write_up(
    plan: EvaluatePlan,
    entrant: TrainedCandidate,
    ratings: Ratings,
    scores: tuple[SubtaskScore, ...],
    audited: str,
    resources: Resources,
) -> Evaluation:
    task, wanted, seen = plan.task, plan.feedback, entrant.supervision
    parts = [
        feedback.training_curves(entrant, task) if wanted.components else "",
        feedback.task_score(entrant, task),
        feedback.subtask_verdicts(scores) if wanted.subtasks else "",
        ratings.feedback.get(entrant.id, ""),
        audited,
    ]
    faults = {}
    try:
        if wanted.trajectories:
            episodes = resources.store.get_episodes(entrant.episodes)
            with Program(entrant.code, task, plan.limits) as program:
                rewards = [program.total(episode.transitions()) for episode in episodes]
            columns = task.columns() if plan.supervised else without_tells(task, resources.store)
            parts.append(
                feedback.extreme_episodes(episodes, rewards, columns, plan.supervised or not task.can_terminate)
            )
        if wanted.diagnosis != "none":
            coverage = coverage_set(task.ref.name, resources.store)
            with Program(entrant.code, task, plan.limits) as program:
                diagnosis = diagnose(entrant, task, program.components(coverage.transitions), coverage.step_score)
            parts.append(diagnosis.words(wanted.diagnosis))
            faults = diagnosis.faults if wanted.diagnosis == "labels" else {}
    except RewardFault as fault:
        return Evaluation(cause=fault.cause, message=fault.message)
    return Evaluation(
        fitness=ratings.fitness.get(entrant.id),
        feedback="\n\n".join(filter(None, parts)),
        subtasks=scores,
        diagnoses=faults,
        episodes=entrant.episodes,
        successes=tuple(map(bool, seen.benchmark.final)) if seen and seen.benchmark.final else None,
    )
