"""Ends a search: confirms and audits the winner, adds up the cost, and writes the summary and the winner's files.

In the cost, cached work counts as if it had been done again.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from rewardsmith import plugins
from rewardsmith.errors import NoWinner, SetupError
from rewardsmith.progress import stage
from rewardsmith.records.audit import Audit
from rewardsmith.records.base import digest
from rewardsmith.records.calls import ModelCall, Stopped
from rewardsmith.records.state import EvaluatedCandidate
from rewardsmith.records.summary import (
    RANDOMISATION_FILE,
    Confirmation,
    Cost,
    RoundSummary,
    Summary,
    Term,
    Winner,
)
from rewardsmith.records.training import REFERENCE
from rewardsmith.report.video import winner_video
from rewardsmith.report.views import candidate_rows
from rewardsmith.report.write import write_report
from rewardsmith.search.execution.caps import closing_meter
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.audit import audit_winner
from rewardsmith.search.finish.confirm import WINNER, FinalScores, confirm
from rewardsmith.search.finish.distances import search_distances
from rewardsmith.search.finish.notes import search_notes
from rewardsmith.search.stages.findings import untrained_rollouts
from rewardsmith.store.cache import Store
from rewardsmith.store.files import remove_all_unedited, write_record, write_unless_edited
from rewardsmith.store.layout import BLOB
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.sim.coverage import coverage_set
from rewardsmith.tasks.sim.describe import description
from rewardsmith.tracking.connection import open_early
from rewardsmith.tracking.mirror import mirror


@dataclass(frozen=True)
class FollowUp:
    """What a method's own work on the confirmed winner adds to the summary: notes, and its cost."""

    notes: tuple[str, ...] = ()
    calls: tuple[ModelCall, ...] = ()
    env_steps: int = 0
    terms: dict[str, Term] = field(default_factory=dict)


def round_summaries(files: Workspace) -> list[RoundSummary]:
    """Each finished round's best candidate and cost."""
    counted: set[str] = set()
    return [
        RoundSummary(round=round, best=files.selection(round).best, cost=_round_cost(files, round, counted))
        for round in files.finished_rounds()
    ]


def _round_cost(files: Workspace, round: int, counted: set[str]) -> Cost:
    """Adds the digests of the round's model requests to `counted`. One that is already there is not counted again."""
    proposals, verdicts = files.proposals(round), files.verdicts(round)
    groups = [proposals.calls, verdicts.calls, files.evaluations(round).calls]
    groups += [each.calls for each in proposals.candidates] + [each.calls for each in verdicts.candidates]
    calls = {digest(call.request): call for group in groups for call in group}
    fresh = [call for key, call in calls.items() if key not in counted]
    counted.update(calls)
    results = files.trainings(round).results.values()
    measured = files.measurements(round)
    return Cost(
        env_steps=sum(result.env_steps + result.extra_steps for result in results),
        model_calls=len(fresh),
        tokens=sum(call.tokens for call in fresh),
        evaluation_steps=measured.idle_steps
        + sum(rollouts.env_steps for rollouts in measured.rollouts.values())
        + sum(result.evaluation_steps for result in results),
    )


def setup_steps(task: str, store: Store) -> int:
    """The simulator steps that describe a task, and that collect the states on which rewards are verified."""
    return description(task, store).env_steps + coverage_set(task, store).env_steps


def total_cost(
    rounds: Sequence[RoundSummary],
    setup: int,
    stop: Stopped | None,
    confirmation: Confirmation,
    follow_up: FollowUp,
    audit: Audit | None,
) -> Cost:
    """The cost of the rounds, and of all that came before and after them. `setup` is in simulator steps."""
    totals = {name: sum(getattr(row.cost, name) for row in rounds) for name in Cost.model_fields}
    if stop:  # The unfinished round has no records, so its cost comes from what the caps counted.
        totals |= stop.spent.model_dump(include={"model_calls", "tokens", "env_steps"})
    totals["evaluation_steps"] += setup
    totals["confirmation_steps"] = sum(
        run.result.env_steps
        + run.result.extra_steps
        + run.result.evaluation_steps
        + (run.rollouts.env_steps if run.rollouts else 0)
        for runs in confirmation.rewards.values()
        for run in runs
    )
    totals["confirmation_steps"] += follow_up.env_steps + (audit.env_steps if audit else 0)
    totals["model_calls"] += len(follow_up.calls)
    totals["tokens"] += sum(call.tokens for call in follow_up.calls)
    return Cost(**totals)


REWARD_FILE, POLICY_FILE = "winner/reward.py", "winner/policy.safetensors"


def conclude(files: Workspace, confirmation: Confirmation, resources: Resources) -> Summary:
    """Audits the winner, measures EPIC distances, and writes `summary.json` and the files of `winner/`."""
    plan, store = files.report_plan(), resources.store
    settings, rounds, stop = plan.settings, files.finished_rounds(), files.stop()
    state = files.state(len(rounds))
    best = state.members[state.best] if state.best else None
    retrainings = confirmation.rewards
    untrained = untrained_rollouts(plan.task, resources)

    _clear_winner_folder(files)
    write_record(files.confirmation_file, confirmation)
    files.keep_blobs(files.winner_folder, [run.result.policy for runs in retrainings.values() for run in runs], store)
    distances = search_distances(files, state, confirmation, store)
    candidates = {
        row.id: row.model_copy(update={"epic": distances.between(row.id, REFERENCE)})
        for round in rounds
        for row in candidate_rows(files, round, state)
    }
    selection_score = candidates[best.id].benchmark_score if best else None
    scores = FinalScores(confirmation, untrained, selection_score, plan.task.requirements)
    winner = _write_winner(best, scores, files, store) if best else None
    audit = audit_winner(plan.task, confirmation, resources) if best and settings.report.audit else None
    if audit:
        write_record(files.winner_folder / "audit.json", audit)
    follow_up = FollowUp()
    for follow in plugins.hook_functions(settings.hooks, "follow_up") if best else ():
        follow_up = follow(best, scores, files, resources)
    if best and settings.report.randomisations:
        hook = plugins.load("hooks", "report.randomisations")
        follow_up = hook.randomise(best, retrainings[WINNER], scores.all_scores, files, resources)

    per_round = round_summaries(files)
    baselines = {name: scores.of_reward(name) for name in retrainings if name != WINNER}
    setup = setup_steps(plan.task.ref.name, store) + sum(each.env_steps for each in untrained.values())
    if distances.record:
        setup += distances.record.env_steps
    summary = Summary(
        task=plan.task.ref.name,
        method=settings.method,
        seed=settings.seed,
        proposer=settings.proposer,
        model=settings.model.name if settings.reads_prompts else None,
        measure=plan.task.measure,
        success_at=plan.task.ref.success_at,
        supervised=settings.supervised,
        winner=winner,
        baselines={name: score for name, score in baselines.items() if score},
        terms=follow_up.terms,
        untrained=scores.of_untrained(),
        no_better_than=tuple(scores.unbeaten),
        candidates=tuple(candidates.values()),
        rounds=tuple(per_round),
        cost=total_cost(per_round, setup, stop, confirmation, follow_up, audit),
        stopped_by=stop.stopped_by if stop else None,
        notes=search_notes(files, state, candidates, winner, scores, audit, follow_up.notes),
        settings=settings.decisive(),
    )
    write_record(files.summary_file, summary)
    return summary


def _clear_winner_folder(files: Workspace) -> None:
    """Removes what an earlier run wrote there. The user's own files stay."""
    remove_all_unedited(files.winner_folder)
    for stale in files.winner_folder.glob("*"):
        if BLOB.fullmatch(stale.name) or stale.name in ("audit.json", RANDOMISATION_FILE):
            stale.unlink()


def _write_winner(best: EvaluatedCandidate, scores: FinalScores, files: Workspace, store: Store) -> Winner:
    """Saves the winner's code, and the policy and episodes of its first retraining."""
    first = scores.confirmation.rewards[WINNER][0]
    write_unless_edited(files.reports / REWARD_FILE, first.result.steering_note() + best.reward)
    write_unless_edited(files.reports / POLICY_FILE, store.get(first.result.policy or str(best.policy)))
    # With requirements, the report also shows a baseline's episode.
    filmed = [runs[0] for runs in scores.confirmation.rewards.values()] if scores.requirements else [first]
    files.keep_blobs(files.winner_folder, [run.rollouts.episodes for run in filmed if run.rollouts], store)
    return Winner(
        id=best.id,
        reward_file=REWARD_FILE,
        policy_file=POLICY_FILE,
        fitness=best.fitness,
        selection_score=scores.selection_score,
        confirmed=scores.of_reward(WINNER),
    )


log = logging.getLogger(__name__)


def finish(
    files: Workspace,
    *,
    report: bool = True,
    track: bool = True,
    complete: Callable[[], None] | None = None,
) -> Summary:
    """Ends a search whose rounds are over. Raises NoWinner if no candidate won.

    `complete` is called if nothing is left for another run to retry, such as logging to MLflow.
    """
    resources = replace(Resources.of(files), meter=closing_meter(files))
    with stage("report", 0):
        confirmation, plan = confirm(files, resources), files.report_plan()
        # The audit keeps one core busy. Meanwhile another can start MLflow and render the video.
        if track:
            resources.idle_work.append(open_early)
        if report and plan.settings.report.video:
            resources.idle_work.append(lambda: winner_video(plan.task, confirmation, resources.store))
        summary = conclude(files, confirmation, resources)
    if report:
        log.info("Writing the report")
        write_report(files, resources.store)
    if track:
        try:
            mirror(files)
        except SetupError as error:
            log.warning("The search is saved, but not mirrored to MLflow. %s", error)
            complete = None
    if summary.stopped_by and not summary.candidates:
        raise NoWinner(f"No round finished. {summary.notes[0]}")
    if summary.winner is None:
        reasons = [f"  {c.id}: {c.cause or c.status}: {c.message}" for c in summary.candidates[-6:]]
        raise NoWinner("\n".join([f"No candidate won. See {files.summary_file}. The last ones:", *reasons]))
    if complete:
        complete()
    return summary
