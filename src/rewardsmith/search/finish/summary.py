"""The end of a search: hand over the confirmed winner's files, and sum everything up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rewardsmith.config.rules import idle_choices, inactive
from rewardsmith.config.settings import AUTO
from rewardsmith.errors import RewardFault
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import (
    CandidateSummary,
    Confirmation,
    Retraining,
    RoundSummary,
    Summary,
    Winner,
)
from rewardsmith.records.training import REFERENCE
from rewardsmith.report.evidence import rows_of
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.advice import advice
from rewardsmith.search.finish.audit import audit_winner
from rewardsmith.search.finish.confirm import WINNER
from rewardsmith.search.finish.cost import round_cost, setup_steps, whole_cost
from rewardsmith.search.finish.randomise import randomise
from rewardsmith.search.finish.scores import FinalScores
from rewardsmith.search.stages.distances import search_distances
from rewardsmith.search.stages.select import all_tied
from rewardsmith.search.stages.untrained import untrained_rollouts
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.store.layout import BLOB
from rewardsmith.store.own import remove_all_own, write_own
from rewardsmith.store.workspace import Workspace

REWARD_FILE, POLICY_FILE = "winner/reward.py", "winner/policy.safetensors"


def conclude(files: Workspace, confirmation: Confirmation, resources: Resources) -> Summary:
    """Writes `summary.json` and `winner/`."""
    plan = files.report_plan()
    settings, rounds, stop = plan.settings, files.finished_rounds(), files.stop()
    state = files.state(len(rounds))
    best = state.members[state.best] if state.best else None
    retrainings = confirmation.rewards
    candidates = {row.id: row for round in rounds for row in rows_of(files, round, state)}

    untrained = untrained_rollouts(plan.task, resources)
    scores = FinalScores(confirmation, untrained, candidates[best.id].benchmark_score if best else None)

    remove_all_own(files.winner_folder)
    for stale in files.winner_folder.glob("*"):
        if BLOB.fullmatch(stale.name) or stale.name == "audit.json":
            stale.unlink()
    write_record(files.confirmation_file, confirmation)
    policies = [run.result.policy for runs in retrainings.values() for run in runs]
    files.keep_blobs(files.winner_folder, policies, resources.store)
    distances = search_distances(files, state, confirmation, resources.store)
    candidates = {
        id: row.model_copy(update={"epic": distances.between(id, REFERENCE)}) for id, row in candidates.items()
    }
    winner = _hand_over(best, candidates[best.id], scores, files, resources.store) if best else None
    audit = audit_winner(plan.task, confirmation, resources) if best and settings.report.audit else None
    if audit:
        write_record(files.winner_folder / "audit.json", audit)
    physics = randomise(best, retrainings.get(WINNER, ()), scores.seen, files, resources)
    counted: set[str] = set()
    per_round = [
        RoundSummary(round=n, best=files.selection(n).best, cost=round_cost(files, n, counted)) for n in rounds
    ]
    baselines = {name: scores.of_reward(name) for name in retrainings if name != WINNER}

    signal = _signal_notes(state, list(candidates.values()), [n for r in rounds for n in files.selection(r).notes])
    findings = files.measurements(best.round).findings.get(best.id, ()) if best else ()
    shortfall = advice(winner, findings, plan) if winner else ()
    signal = [*scores.caveats(), *_lost_rewards(files, candidates), *shortfall, *signal, *physics.notes]
    if audit:
        signal[:0] = [f"Audit: {audit.shortfall}"] if audit.shortfall else []
        signal += [*(f"Audit, {finding.kind}: {finding.message}" for finding in audit.findings), *audit.warnings]
    setup = setup_steps(plan.task.ref.name, resources.store)
    setup += sum(each.env_steps for each in untrained.values())
    setup += distances.record.env_steps if distances.record else 0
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
        untrained=scores.of_untrained(),
        no_better_than=tuple(scores.unbeaten),
        candidates=tuple(candidates.values()),
        rounds=tuple(per_round),
        cost=whole_cost(per_round, setup, stop, confirmation, physics, audit),
        stopped_by=stop.stopped_by if stop else None,
        notes=(*([stop.message] if stop else []), *_notes(plan, state, best, retrainings.get(WINNER, ()), signal)),
        settings=settings.decisive(),
    )
    write_record(files.summary_file, summary)
    return summary


def _hand_over(
    best: EvaluatedCandidate, row: CandidateSummary, scores: FinalScores, files: Workspace, store: Store
) -> Winner:
    first = scores.confirmation.rewards[WINNER][0]
    write_own(files.reports / REWARD_FILE, best.reward)
    write_own(files.reports / POLICY_FILE, store.get(first.result.policy or str(best.policy)))
    files.keep_blobs(files.winner_folder, [first.rollouts.episodes if first.rollouts else None], store)
    return Winner(
        id=best.id,
        reward_file=REWARD_FILE,
        policy_file=POLICY_FILE,
        fitness=best.fitness,
        selection_score=row.benchmark_score,
        confirmed=scores.of_reward(WINNER),
    )


def _lost_rewards(files: Workspace, rows: Mapping[str, CandidateSummary]) -> Iterable[str]:
    """The user's own rewards that never reached a policy."""
    for candidate in files.proposals(1).candidates if rows else ():
        if candidate.brief.operator == "given" and (row := rows[candidate.id]).status != "trained":
            why = RewardFault(row.cause, row.message, row.line) if row.cause else row.message
            yield f"Your reward {candidate.origin} ({row.id}): {row.status}, and so out of the search. {why}"


def _signal_notes(state: SearchState, candidates: list[CandidateSummary], by_round: list[str]) -> list[str]:
    """Whether the winner was chosen on anything."""
    rated = ranked(state.members.values())
    scores = [candidate.benchmark_score for candidate in candidates if candidate.benchmark_score is not None]
    if all_tied(rated):
        return ["All candidates tied, so selection had no signal, and the winner is arbitrary. Try more train.steps."]
    raced = len({candidate.env_steps for candidate in candidates if candidate.fitness is not None}) > 1
    # A race gives a stopped candidate at most its finisher's fitness. That tie was decided by the race.
    if len(rated) > 1 and rated[0].fitness == rated[-1].fitness and not (raced and rated[0].fitness):
        return [*by_round, "All candidates tied on fitness, so selection had no signal but a tiebreak."]
    if len(rated) > 1 and not any(scores) and scores:
        return [*by_round, "Every candidate scored 0 in its test episodes, so selection had no signal worth the name."]
    return by_round


def _notes(
    plan: ReportPlan,
    state: SearchState,
    best: EvaluatedCandidate | None,
    retrainings: Sequence[Retraining],
    signal: list[str],
) -> Iterable[str]:
    settings, members = plan.settings, list(state.members.values())
    if not settings.reads_prompts:
        hint = " Set model.name to use one." if settings.generate.proposer == AUTO else ""
        yield f"No language model was used to write rewards: they come from the {settings.proposer}.{hint}"
    if best is None and members:
        causes = Counter(member.cause or member.status for member in members if member.status != "trained")
        listed = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        yield f"There is no winner: {listed or 'no candidate was given a fitness'}."
    yield from signal
    for run in retrainings:
        if run.rollouts is None:
            why = run.result.message or "its observation failed"
            yield f"The winner broke when it was retrained, so it has no confirmed score: {why}"
            break
    if best and plan.task.measure is None:
        yield "The task has neither a success test nor a score, so only the judge vouches for the winner."
    if best and not settings.traits("train.learner").learns:
        yield "Nothing was learned: a planner solved the reward on the MuJoCo model, so there is no policy to export."
    elif best and plan.task.measure and len(retrainings) == 1:
        yield "One confirmation seed says little about the luck of training. Raise report.confirm_seeds."
    if best and settings.train.warm_start and best.brief.parents and "train.warm_start" not in inactive(settings):
        yield "During the search the winner inherited its parent's policy. It was confirmed without."
    if settings.search.after:
        yield (
            f"Every training, the confirmation's and the baselines' too, started from the policy of "
            f"{settings.search.after}. That search's steps are not in the cost."
        )
    if best and best.learned_code:
        yield "The winner includes its learned combination, frozen. It was confirmed in that form."
    if plan.task.measure == "score":
        for key in settings.task_score_readers:
            if key == "train.gate_share" or (key == "verify.screen" and settings.verify.screen == "success_order"):
                yield f"{key} has no effect: the task has no success test."
    yield from idle_choices(settings)
