"""Where each candidate came from and why it won or lost: the rule that decided, with its figures."""

from collections.abc import Mapping
from typing import Any

from rewardsmith.records.summary import Summary
from rewardsmith.report.page import number
from rewardsmith.report.views import CandidateView, SearchView

_EQUAL_STEPS = 0.95
"""Two trainings count as equally long within this ratio, since a learner can overshoot its steps by one update."""
_WRITERS = {
    "grammar": "the grammar, rewardsmith's built-in reward writer",
    "model": "the language model",
    "tuner": "the tuner, which changes only the weights of your reward",
}


def origin(view: CandidateView) -> str:
    """Who wrote the candidate, and in which round."""
    proposal = view.proposal
    if proposal.brief.operator == "given":
        return f"Your own file, {proposal.origin}."
    return f"Proposed in round {proposal.round} by {_WRITERS.get(proposal.origin, proposal.origin)}."


def seeds_behind_fitness(view: CandidateView, settings: Mapping[str, Any]) -> str:
    """Why the fitness of a candidate that was trained several times can disagree with its score. Else empty."""
    if view.seeds == 1 or view.row.fitness is None:
        return ""
    rule = settings.get("evaluate.over_seeds", "mean")  # Format 1 had no other rule, and no such setting.
    return (
        f"Its fitness is the {rule.replace('_', ' ')} over {view.seeds} trainings on different seeds. "
        "Its score and steps are those of the first."
    )


def selection_reason(view: CandidateView, search: SearchView) -> str:
    """Why a trained candidate won or lost. Empty for any other, and if there is no winner."""
    if search.winner is None or view.row.status != "trained":
        return ""
    if view is not search.winner:
        return _why_it_lost(view, search.winner, search.summary)
    if view.status == "stopped":
        return f"{_why_it_won(view, search)} Its training was stopped early, but a stopped candidate can still win."
    return _why_it_won(view, search)


def _only_measures_weights(view: CandidateView, summary: Summary) -> bool:
    return summary.settings["select.strategy"] == "fixed_weights" and bool(view.member.steered_weights)


def _why_it_won(winner: CandidateView, search: SearchView) -> str:
    others = [search.candidates[id] for id in search.ranking[1:]]
    rivals = [other for other in others if not _only_measures_weights(other, search.summary)]
    among = " among the candidates with fixed weights" if len(rivals) < len(others) else ""
    best, values = winner.member.fitness, [each.member.fitness for each in rivals if each.member.fitness is not None]
    if best is None or any(value > best for value in values):
        return f"Won by {_final_rule(search.summary)}, not by the highest fitness."
    if not values:
        return f"Won as the only candidate with {'fixed weights and ' if among else ''}a fitness, {number(best)}."
    if tied := values.count(best):
        tiebreak = _tiebreak(rivals[0], winner, search.summary)
        return f"Won with the highest fitness{among}, {number(best)}, tied with {tied} more. {tiebreak}"
    return f"Won with the highest fitness{among}, {_against(best, max(values))} for the next."


def _why_it_lost(loser: CandidateView, winner: CandidateView, summary: Summary) -> str:
    if _only_measures_weights(loser, summary):
        return "Could not win, since only fixed weights can. Its weights were adjusted in training, to find good ones."
    own, best = loser.member.fitness, winner.member.fitness
    if own is None or best is None or own > best:
        return f"Lost by {_final_rule(summary)}, which picked {winner.row.id}."
    if own == best:
        return f"Tied with {winner.row.id} on fitness, at {number(own)}. {_tiebreak(loser, winner, summary)}"
    own_steps, best_steps = loser.training.env_steps, winner.training.env_steps
    lost = f"Lost to {winner.row.id} on fitness, {_against(own, best)}"
    if min(own_steps, best_steps) < _EQUAL_STEPS * max(own_steps, best_steps):
        return f"{lost}, after {own_steps:,} steps against {best_steps:,}."
    return f"{lost}, after {own_steps:,} steps each."


def _tiebreak(loser: CandidateView, winner: CandidateView, summary: Summary) -> str:
    """Why the winner beat a candidate of equal fitness."""
    own, best = loser.member.evaluation.fitness, winner.member.evaluation.fitness
    assert own and best
    if own.tiebreak > best.tiebreak:
        return f"{winner.row.id} won by {_final_rule(summary)}."
    if own.tiebreak == best.tiebreak:
        return "A tie goes to the earlier candidate."
    evaluator = summary.settings["evaluate.fitness"]
    if evaluator == "task" and winner.training.solved:  # Only this evaluator breaks ties by the steps to a solution.
        own_steps, best_steps = loser.training.env_steps, winner.training.env_steps
        faster = f"A tie goes to the faster learner: {winner.row.id} solved the task after {best_steps:,} steps"
        if not loser.training.solved:
            return f"{faster}, and {loser.row.id} had not when it ended at {own_steps:,}."
        if best_steps < own_steps:
            return f"{faster}, and {loser.row.id} only after {own_steps:,}."
    measure = own.tiebreak_name or f"the second measure of evaluate.fitness={evaluator}"
    return f"{loser.row.id} lost the tiebreak, {_against(own.tiebreak, best.tiebreak)}. That is {measure}."


def _final_rule(summary: Summary) -> str:
    """The rule by which a candidate can win without the highest fitness."""
    if summary.settings["select.final"] == "last":
        return "the rule that the last round's best wins (select.final=last)"
    return f"the final choice of select.strategy={summary.settings['select.strategy']}"


def _against(own: float, rival: float) -> str:
    """Two different values, with as many digits as it takes to tell them apart.

    >>> _against(0.4, 0.9), _against(1.5512, 1.5534)
    ('0.40 against 0.90', '1.551 against 1.553')
    """
    first, second = number(own), number(rival)
    for digits in range(3, 18):
        if first != second:
            break
        first, second = f"{own:.{digits}g}", f"{rival:.{digits}g}"
    return f"{first} against {second}"
