"""The simplest strategies: one chain of refinements, and no chain at all."""

from collections.abc import Sequence
from typing import Any

from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked
from rewardsmith.select.fitness import fittest


class Greedy:
    """Every child refines the head of one chain, which is read from the members."""

    def __init__(self, settings: SelectSettings) -> None:
        self._settings = settings

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        heads = self._heads(state)
        return [Brief(operator="refine", parents=(heads[-1].id,)) if heads else Brief()] * count

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        return {}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        if self._settings.final == "best":
            return fittest(state)
        return next((head for head in reversed(self._heads(state)) if head.status == "trained"), None)

    def _heads(self, state: SearchState) -> list[EvaluatedCandidate]:
        """Those that have headed the chain, oldest first. A round with nothing to offer adds none."""
        rated = ranked(state.members.values())
        if rated and self._settings.keep_incumbent:
            return rated[:1]
        # With nothing to compare, a screened program still heads the chain, so that its feedback is answered.
        order = rated or sorted(
            (member for member in state.members.values() if member.status in ("trained", "screened")),
            key=lambda member: (member.status != "trained", member.slot),
        )
        winners: dict[int, EvaluatedCandidate] = {}
        for member in order:
            winners.setdefault(member.round, member)
        return [winners[round] for round in sorted(winners)]


class Independent:
    """Every candidate is fresh: the control that shows what feedback is worth."""

    def __init__(self, settings: SelectSettings) -> None:
        pass

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        return [Brief()] * count

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        return {}

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        return fittest(state)
