"""The notes in a search's summary: what to know before trusting its figures, and what to try if it fell short."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from rewardsmith.config.rules import idle_choices, inactive
from rewardsmith.config.settings import AUTO, Settings
from rewardsmith.errors import RewardFault
from rewardsmith.policies.actor import IDLE
from rewardsmith.records.audit import Audit, Finding
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.records.summary import CandidateSummary, Retraining, Winner
from rewardsmith.records.training import REFERENCE, SPARSE
from rewardsmith.search.finish.confirm import WINNER, FinalScores
from rewardsmith.search.finish.tradeoffs import tradeoff_notes
from rewardsmith.search.stages.select import all_tied
from rewardsmith.store.workspace import Workspace

FAILING_BELOW = 0.5
"""A winner with a lower confirmed success rate gets advice."""
STAYING_FROM = 0.8
"""From this confirmed success rate at the last step, the winner counts as staying successful."""


def search_notes(
    files: Workspace,
    state: SearchState,
    candidates: Mapping[str, CandidateSummary],
    winner: Winner | None,
    scores: FinalScores,
    audit: Audit | None,
    method_notes: Sequence[str],
) -> tuple[str, ...]:
    """Every note of a finished search, in the order in which they are shown."""
    plan, notes = files.report_plan(), []
    if stop := files.stop():
        notes.append(stop.message)
    notes += _no_model(plan.settings)
    if winner is None:
        notes += _no_winner(state)
    if winner and winner.confirmed:
        notes += tradeoff_notes(winner.confirmed, _trained_policies(files, scores), plan.task.requirements)
    if audit and audit.shortfall:
        notes.append(f"Audit: {audit.shortfall}")
    notes += _score_caveats(scores)
    notes += _untrained_user_rewards(files, candidates)
    if winner:
        findings = files.measurements(candidates[winner.id].round).findings.get(winner.id, ())
        notes += advice(winner, findings, plan)
    notes += _selection_notes(files, state, list(candidates.values()))
    notes += method_notes
    if audit:
        notes += [f"Audit, {finding.kind}: {finding.message}" for finding in audit.findings]
        notes += audit.warnings
    if winner:
        notes += _confirmation_notes(plan, state.members[winner.id], scores.confirmation.rewards[WINNER])
        notes += _abandoned_baselines(scores.confirmation.rewards)
    notes += _settings_notes(plan)
    return tuple(notes)


def advice(winner: Winner, findings: Sequence[Finding], plan: ReportPlan) -> Iterator[str]:
    """For a winner that falls short: how far its policy got, the likely cause, and what to try next."""
    settings, confirmed = plan.settings, winner.confirmed
    messages = {finding.kind: finding.message for finding in findings}
    # That finding is about one policy of the search. The retrained policies may show that it was an exception.
    loses_success = messages.pop("does_not_stay", None)
    if loses_success and not (confirmed and (confirmed.final_step or 0) >= STAYING_FROM):
        note = f"The winner's success does not last. {loses_success}"
        if plan.task.ref.success_at == "any":
            note += " To select on lasting success, set evaluate.success_at=last."
        yield note
    if not messages or confirmed is None:
        return
    fails = confirmed.mean < FAILING_BELOW if plan.task.measure == "success" else "no_better_than_idle" in messages
    if not fails:
        return
    # The notes on trade-offs already give the missed requirements.
    if observed := [message for kind, message in messages.items() if kind != "requirement_missed"]:
        yield f"Nothing works yet. The best policy was that of {winner.id}. {' '.join(observed)}"
    if "still_improving" in messages:
        yield f"Most likely it needs longer. Run the search again with -S train.steps={2 * settings.train.steps}."
        return
    if settings.reads_prompts:
        alternative = "give the model a hint with -S search.guidance.1=TEXT"
    else:
        alternative = "let a model write the rewards with -S model.name=MODEL"
    if next(iter(messages)) == "requirement_missed":
        steer = "" if settings.train.steer else "let measurement set the weights with -S train.steer=true, "
        yield f"If the limits cannot all be met, loosen one. If they can, {steer}allow more steps, or {alternative}."
        return
    yield (
        f"Most likely the reward is at fault ({next(iter(messages))}). Fix a copy of {winner.reward_file} "
        f"and try it with `rewardsmith train COPY.py --task {shlex.quote(plan.task.ref.name)}`, or {alternative}."
    )


def _trained_policies(files: Workspace, scores: FinalScores) -> dict[str, Benchmark]:
    """The episodes of every candidate and retraining, under names for a note. Empty without requirements."""
    if not scores.requirements:
        return {}
    scored = {id: each for round in files.finished_rounds() for id, each in files.measurements(round).rollouts.items()}
    for name, runs in scores.confirmation.rewards.items():
        scored |= {f"{name} retraining {n}": run.rollouts for n, run in enumerate(runs, 1) if run.rollouts}
    return {name: each.benchmark for name, each in scored.items() if each.benchmark}


def _no_model(settings: Settings) -> Iterator[str]:
    if not settings.reads_prompts:
        hint = " Set model.name to use one." if settings.generate.proposer == AUTO else ""
        yield f"No language model was used to write rewards: they come from the built-in {settings.proposer}.{hint}"


def _no_winner(state: SearchState) -> Iterator[str]:
    if state.members:
        causes = Counter(each.cause or each.status for each in state.members.values() if each.status != "trained")
        listed = ", ".join(f"{count} {cause}" for cause, count in causes.most_common())
        yield f"There is no winner: {listed or 'no candidate was given a fitness'}."


def _score_caveats(scores: FinalScores) -> Iterator[str]:
    """What makes the winner's score worth less than it looks."""
    if (winner := scores.of_reward(WINNER)) is None:
        return
    for name, rival in scores.unbeaten.items():
        if rival.score:
            policy = "An idle policy" if name == IDLE else "A random policy"
            yield f"{policy} scores {rival.score:.3g}, and the winner's {winner.mean:.3g} is not clearly better."
    idle = scores.untrained[IDLE].benchmark
    if idle and idle.score and any(idle.first):
        yield f"Success already holds at the start of {fmean(idle.first):.0%} of the episodes, just after reset."
    if winner.initial_states == 1 and winner.episodes > 1:
        yield "The starts are all alike: every episode has the same initial state, so no other was tested."
    elif winner.initial_states and 2 * winner.initial_states <= winner.episodes:
        yield f"Each seed's {winner.episodes} episodes have only {winner.initial_states} different initial states."


def _untrained_user_rewards(files: Workspace, candidates: Mapping[str, CandidateSummary]) -> Iterator[str]:
    """The rewards of `search.start_from` that gave no policy."""
    if not candidates:
        return
    for proposal in files.proposals(1).candidates:
        row = candidates[proposal.id]
        if proposal.brief.operator == "given" and row.status != "trained":
            reason = RewardFault(row.cause, row.message, row.line) if row.cause else row.message
            yield f"Your reward {proposal.origin} ({row.id}): {row.status}, and so out of the search. {reason}"


def _selection_notes(files: Workspace, state: SearchState, candidates: Sequence[CandidateSummary]) -> list[str]:
    """Each round's warnings, and whether selection had anything to go by."""
    plan, rated = files.report_plan(), ranked(state.members.values())
    if all_tied(rated):
        return ["All candidates tied, so selection had no signal, and the winner is arbitrary. Try more train.steps."]
    notes = [note for round in files.finished_rounds() for note in files.selection(round).notes]
    if len(rated) < 2:
        return notes
    scores = [candidate.benchmark_score for candidate in candidates if candidate.benchmark_score is not None]
    unequal_steps = len({candidate.env_steps for candidate in candidates if candidate.fitness is not None}) > 1
    # Where all reached the same fitness above 0 in different numbers of steps, learning speed is a real signal.
    if rated[0].fitness == rated[-1].fitness and not (unequal_steps and rated[0].fitness):
        notes.append("All candidates tied on fitness, so selection had no signal but a tiebreak.")
    elif scores and not any(scores) and not (plan.task.requirements and plan.settings.supervised):
        notes.append("Every candidate scored 0 in its test episodes, so selection had no signal from the task.")
    return notes


def _confirmation_notes(plan: ReportPlan, best: EvaluatedCandidate, retrainings: Sequence[Retraining]) -> Iterator[str]:
    """What the confirmation could not show, and how it differed from the winner's training in the search."""
    settings = plan.settings
    if broken := [run for run in retrainings if run.rollouts is None]:
        reason = broken[0].result.message or "its observation failed"
        yield f"The winner broke when it was retrained, so it has no confirmed score: {reason}"
    if plan.task.measure is None:
        yield "The task has neither a success test nor a score, so only the judge vouches for the winner."
    if not settings.traits("train.learner").learns:
        yield "Nothing was learned: a planner solved the reward on the MuJoCo model, so there is no policy to export."
    elif plan.task.measure and len(retrainings) == 1:
        yield "One confirmation seed says little about the luck of training. Raise report.confirm_seeds."
    if settings.train.warm_start and best.brief.parents and "train.warm_start" not in inactive(settings):
        yield "During the search the winner inherited its parent's policy. It was confirmed without."
    if retrainings[0].result.weights:
        yield (
            "Each training of the winner adjusted its weights to meet the limits, and its Gymnasium export does the "
            "same. Its final weights alone may not teach the task."
        )
    if best.learned_code:
        yield "The winner includes its learned combination, frozen. It was confirmed in that form."


def _abandoned_baselines(retrainings: Mapping[str, Sequence[Retraining]]) -> Iterator[str]:
    for name in (REFERENCE, SPARSE):
        if 0 < (seeds := len(retrainings.get(name, ()))) < len(retrainings[WINNER]):
            yield f"The {name} reward passed no episode on its first {seeds} seeds, so it got no more."


def _settings_notes(plan: ReportPlan) -> Iterator[str]:
    """Settings that change what the figures mean, or that had no effect."""
    settings = plan.settings
    if settings.search.after:
        yield (
            f"Every training, the confirmation's and the baselines' too, started from the policy of "
            f"{settings.search.after}. That search's steps are not in the cost."
        )
    if plan.task.measure == "score":
        for key in settings.task_score_readers:
            if key == "train.gate_share" or (key == "verify.screen" and settings.verify.screen == "success_order"):
                yield f"{key} has no effect: the task has no success test."
    yield from idle_choices(settings)
