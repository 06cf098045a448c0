"""Writes a finished search's summary, and its winner's reward and policy."""

from rewardsmith.records.state import EvaluatedCandidate
from rewardsmith.records.summary import (
    Confirmation,
    Summary,
    Winner,
)
from rewardsmith.records.training import REFERENCE
from rewardsmith.report.evidence import candidate_rows
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.audit import audit_winner
from rewardsmith.search.finish.confirm import WINNER, FinalScores
from rewardsmith.search.finish.cost import round_summaries, setup_steps, total_cost
from rewardsmith.search.finish.notes import search_notes
from rewardsmith.search.finish.randomise import randomise
from rewardsmith.search.stages.distances import search_distances
from rewardsmith.search.stages.untrained import untrained_rollouts
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.store.layout import BLOB
from rewardsmith.store.own import remove_all_own, write_own
from rewardsmith.store.workspace import Workspace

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
    scores = FinalScores(confirmation, untrained, candidates[best.id].benchmark_score if best else None)
    winner = _write_winner(best, scores, files, store) if best else None
    audit = audit_winner(plan.task, confirmation, resources) if best and settings.report.audit else None
    if audit:
        write_record(files.winner_folder / "audit.json", audit)
    physics = randomise(best, retrainings.get(WINNER, ()), scores.all_scores, files, resources)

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
        untrained=scores.of_untrained(),
        no_better_than=tuple(scores.unbeaten),
        candidates=tuple(candidates.values()),
        rounds=tuple(per_round),
        cost=total_cost(per_round, setup, stop, confirmation, physics, audit),
        stopped_by=stop.stopped_by if stop else None,
        notes=search_notes(files, state, candidates, winner, scores, audit, physics.notes),
        settings=settings.decisive(),
    )
    write_record(files.summary_file, summary)
    return summary


def _clear_winner_folder(files: Workspace) -> None:
    """Removes what an earlier run wrote there. The user's own files stay."""
    remove_all_own(files.winner_folder)
    for stale in files.winner_folder.glob("*"):
        if BLOB.fullmatch(stale.name) or stale.name == "audit.json":
            stale.unlink()


def _write_winner(best: EvaluatedCandidate, scores: FinalScores, files: Workspace, store: Store) -> Winner:
    """Saves the winner's code, and the policy and episodes of its first retraining."""
    first = scores.confirmation.rewards[WINNER][0]
    write_own(files.reports / REWARD_FILE, best.reward)
    write_own(files.reports / POLICY_FILE, store.get(first.result.policy or str(best.policy)))
    files.keep_blobs(files.winner_folder, [first.rollouts.episodes if first.rollouts else None], store)
    return Winner(
        id=best.id,
        reward_file=REWARD_FILE,
        policy_file=POLICY_FILE,
        fitness=best.fitness,
        selection_score=scores.selection_score,
        confirmed=scores.of_reward(WINNER),
    )
