"""The interface of a selection strategy."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.random import Generator

from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState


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
