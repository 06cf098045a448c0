"""The select stage: adds the round's candidates to the search's state, updates the strategy, and names the best."""

import logging
from collections.abc import Iterable

import numpy as np

from rewardsmith import plugins
from rewardsmith.generate.model_proposer import stated_idea
from rewardsmith.generate.proposer import without_thinking
from rewardsmith.records.base import derive_seed
from rewardsmith.records.candidates import Candidate, Proposals, Verdicts, Verified
from rewardsmith.records.evaluation import Evaluation, Evaluations
from rewardsmith.records.plans import SelectPlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState, Selection, Status, ranked
from rewardsmith.records.training import Trainings
from rewardsmith.search.execution.resources import Resources
from rewardsmith.select.strategy import Strategy

log = logging.getLogger(__name__)

STALLED_ROUNDS = 3
"""After this many rounds without a new best, the user is warned."""
LONGEST_REPLY = 20_000
"""In characters. Later prompts show only the code of a longer reply."""


def select(
    plan: SelectPlan,
    proposals: Proposals,
    verdicts: Verdicts,
    trainings: Trainings,
    evaluations: Evaluations,
    state: SearchState,
    resources: Resources,
) -> Selection:
    members = tuple(
        _evaluated(candidate, verified, trainings, evaluations.candidates.get(candidate.id, Evaluation()))
        for candidate, verified in zip(proposals.candidates, verdicts.candidates, strict=True)
    )
    selection = Selection(
        members=members,
        rerated=evaluations.rerated,
        preferences=evaluations.preferences,
        subtasks=evaluations.subtasks,
        memory=state.memory,
        restarts=plan.restarts,
    )
    strategy: Strategy = plugins.load("strategies", plan.select.strategy)(plan.select)
    rng = np.random.default_rng(derive_seed(plan.seed, "tell", plan.round))
    selection = selection.model_copy(update={"memory": strategy.tell(state.after(selection), members, rng)})
    best = strategy.best(state.after(selection))
    if state.champion:  # The best from before a restart competes with the best since.
        finalists = [best, state.champion] if best else [state.champion]
        best = (ranked(reversed(finalists)) or finalists)[0]

    notes = []
    if not any(member.status in ("trained", "screened") for member in members):
        notes.append(f"In round {plan.round} no candidate could be trained.")
    if all_tied(members):
        notes.append(f"In round {plan.round} all candidates tied, so selection had no signal.")
    if best and best.fitness is not None and plan.round - best.round == STALLED_ROUNDS:
        notes.append(
            f"The search stalled: rounds {best.round + 1} to {plan.round} did not beat {best.id}. "
            "If its score is low, try more train.steps or search.guidance."
        )
    solved = bool(plan.stop_when_solved and best and best.evaluation.solved)
    figures = ", ".join(f"{m.id} {m.fitness:.3g}" for m in ranked(members)[:8])
    log.info(
        "Round %d: ranked by fitness (higher is better): %s. Best so far: %s",
        plan.round,
        figures or "none",
        f"{best.id} (round {best.round}, candidate {best.slot})" if best else "none",
    )
    for note in notes:
        log.warning(note)
    if solved:
        log.info("Its policy succeeds reliably, so the search ends here. Set search.rounds to go on.")
    return selection.model_copy(update={"best": best.id if best else None, "notes": tuple(notes), "solved": solved})


def all_tied(members: Iterable[EvaluatedCandidate]) -> bool:
    """Whether two or more candidates have a fitness, and all have the same, tiebreak included."""
    fitness = [member.evaluation.fitness for member in ranked(members)]
    return len(fitness) > 1 and len(set(fitness)) == 1


def _evaluated(
    candidate: Candidate, verified: Verified, trainings: Trainings, evaluation: Evaluation
) -> EvaluatedCandidate:
    """Joins what the round's four earlier stages recorded about one candidate."""
    verdict, result = verified.verdict, trainings.results.get(candidate.id)
    status: Status
    if not verdict.ok:
        status, cause, message = "refused", verdict.cause, verdict.message
    elif result is None:
        status, cause, message = "screened", None, verified.screened or trainings.skipped[candidate.id]
    else:
        cause, message = result.cause or evaluation.cause, result.message or evaluation.message
        status = "failed" if cause else "trained"
    calls = (*candidate.calls, *verified.calls)
    reply = without_thinking(calls[-1].reply).replace("\r\n", "\n") if calls else ""
    return EvaluatedCandidate(
        id=candidate.id,
        round=candidate.round,
        slot=candidate.slot,
        brief=candidate.brief,
        code=verdict.code,
        learned_code=result.combination.code if result and result.combination else "",
        reply=reply if verdict.code and verdict.code.strip() in reply and len(reply) <= LONGEST_REPLY else "",
        idea=(stated_idea(verified.calls[-1].reply) if verified.calls else "") or candidate.idea,
        prior=candidate.prior,
        status=status,
        cause=cause,
        message=message,
        observation_size=verdict.observation_size,
        policy=result.policy if result and status == "trained" else None,
        factors=candidate.factors,
        steered_weights=result.weights if result else {},
        alive_bonus=result.alive_bonus if result else 0.0,
        links=result.links if result else {},
        evaluation=evaluation,
    )
