"""The interface of a proposer, which writes candidate rewards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Brief, Form
from rewardsmith.records.state import EvaluatedCandidate, SearchState


@dataclass(frozen=True)
class ProposalRequest:
    """Asks for one reward. `brief` names its parents and the kind of edit, and `seed` fixes any randomness."""

    brief: Brief
    seed: int


@dataclass(frozen=True)
class Proposal:
    """One proposed reward, not yet verified, with the model calls that produced it."""

    reply: str
    """Code, or text that holds code."""
    calls: tuple[ModelCall, ...] = ()
    form: Form = "program"
    idea: str = ""
    """The design in words, if the reply does not state it."""


class Proposer(Protocol):
    """Writes rewards. It is built as `cls(plan: GeneratePlan, model: Model | None)`."""

    def propose(self, requests: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        """One proposal for each request, in order."""


def lineage(state: SearchState, id: str, length: int) -> list[EvaluatedCandidate]:
    """A candidate and its chain of first parents, at most `length` in all, oldest first."""
    line = [state.members[id]]
    while len(line) < length and line[0].brief.parents:
        line.insert(0, state.members[line[0].brief.parents[0]])
    return line
