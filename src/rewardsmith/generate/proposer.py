"""The plug point that writes rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Brief, Form
from rewardsmith.records.state import EvaluatedCandidate, SearchState


@dataclass(frozen=True)
class ProposalRequest:
    brief: Brief
    seed: int


@dataclass(frozen=True)
class Proposal:
    reply: str
    """Code, or text that holds code."""
    calls: tuple[ModelCall, ...] = ()
    form: Form = "program"
    idea: str = ""
    """The design in words, if the reply does not state it."""


class Proposer(Protocol):
    """Built as `cls(plan: GeneratePlan, model: Model | None)`."""

    def propose(self, orders: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        """One draft per order."""


def lineage(state: SearchState, id: str, length: int) -> list[EvaluatedCandidate]:
    """A member and its first parents, at most `length` in all, oldest first."""
    line = [state.members[id]]
    while len(line) < length and line[0].brief.parents:
        line.insert(0, state.members[line[0].brief.parents[0]])
    return line


Order, Draft = ProposalRequest, Proposal
