"""The two simplest strategies: always refine the latest winner, or never refine anything."""

from collections.abc import Sequence
from typing import Any

from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.select.strategy import fittest


class Greedy:
    """Every child refines the last round's winner or, with `keep_incumbent`, the best candidate so far."""

    def __init__(self, settings: SelectSettings) -> None:
        self._settings = settings

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        parents = self._round_winners(state)
        return [Brief(operator="refine", parents=(parents[-1].id,)) if parents else Brief()] * count

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        return {}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        if self._settings.final == "best":
            return fittest(state)
        return next((winner for winner in reversed(self._round_winners(state)) if winner.status == "trained"), None)

    def _round_winners(self, state: SearchState) -> list[EvaluatedCandidate]:
        """Each round's winner, oldest first, skipping rounds without one. With `keep_incumbent`, only the best."""
        rated = ranked(state.members.values())
        if rated and self._settings.keep_incumbent:
            return rated[:1]
        # Without any fitness, even a screened-out candidate can be the parent, so that its feedback is acted on.
        order = rated or sorted(
            (member for member in state.members.values() if member.status in ("trained", "screened")),
            key=lambda member: (member.status != "trained", member.slot),
        )
        winners: dict[int, EvaluatedCandidate] = {}
        for member in order:
            winners.setdefault(member.round, member)
        return [winners[round] for round in sorted(winners)]


class Independent:
    """Every candidate is written from scratch. It is the control that shows what feedback is worth."""

    def __init__(self, settings: SelectSettings) -> None:
        pass

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        return [Brief()] * count

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        return {}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        return fittest(state)
