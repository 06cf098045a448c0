"""The interface of a selection strategy, the two simplest strategies, and helpers that draw parents by fitness."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.random import Generator

from rewardsmith.config.settings import SelectSettings
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState, ranked


class Strategy(Protocol):
    """Chooses parents and the winner. It is built as `cls(settings: SelectSettings)`.

    Each stage builds it anew, so anything that it must remember goes into the dict that `tell` returns.
    """

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        """Exactly `count` briefs for the next round. Each names a child's parents and the kind of edit."""

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        """JSON values to keep as `state.memory`. `state` already holds the `new` candidates, and counts their round."""

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        """The winner so far, whose status must be `trained`. None if there is none."""


Key = TypeVar("Key")


def fittest(state: SearchState) -> EvaluatedCandidate | None:
    """The candidate with the highest fitness, or None if none has one."""
    return next(iter(ranked(state.members.values())), None)


def scaled(state: SearchState) -> dict[str, float]:
    """Current fitness by id, fittest first, from 1 for the best to 0 for the worst. All 0 if all tie."""
    values = {m.id: m.fitness for m in ranked(state.members.values()) if m.fitness is not None}
    low, high = min(values.values(), default=0.0), max(values.values(), default=0.0)
    return {id: (value - low) / ((high - low) or 1.0) for id, value in values.items()}


def draw(weights: Mapping[Key, float], count: int, rng: Generator) -> tuple[Key, ...]:
    """Up to `count` distinct keys, drawn with probabilities in proportion to their positive weights."""
    if not weights:
        return ()
    keys, shares = list(weights), np.array(list(weights.values()))
    picks = rng.choice(len(keys), size=min(count, len(keys)), replace=False, p=shares / shares.sum())
    return tuple(keys[pick] for pick in picks)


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
