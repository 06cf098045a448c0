"""The plug point that decides what to ask for, what to keep, and who has won."""

from collections.abc import Sequence
from typing import Any, Protocol

from numpy.random import Generator

from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import EvaluatedCandidate, SearchState


class Strategy(Protocol):
    """Built as `cls(settings: SelectSettings)`, anew in each stage: all it knows is in the state."""

    def ask(self, state: SearchState, count: int, rng: Generator) -> list[Brief]:
        """Exactly `count` briefs for the next round."""

    def tell(self, state: SearchState, new: Sequence[EvaluatedCandidate], rng: Generator) -> dict[str, Any]:
        """The next memory. `state` already holds the `new` members and counts their round."""

    def best(self, state: SearchState) -> EvaluatedCandidate | None:
        """The winner so far: always a member whose status is `trained`."""
