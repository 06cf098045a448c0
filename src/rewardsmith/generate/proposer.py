"""The interface of a proposer, which writes candidate rewards, and helpers that build prompts from the templates in
`prompts/`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined

from rewardsmith.records.calls import Message, ModelCall
from rewardsmith.records.candidates import Brief, Form
from rewardsmith.records.requirements import statement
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
    factors: dict[str, float] = field(default_factory=dict)
    steer_within: dict[str, tuple[float, float]] | None = None
    """Both are as in `Candidate`."""
    ignores_parents: bool = False
    """It was written afresh, although the brief named parents. It is recorded as a different approach from theirs."""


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


def prompt_renderer(package: str) -> Callable[..., str]:
    """A function `render(name, **values)` that fills in the Jinja template `prompts/<name>.md` in `package`."""
    loader = PackageLoader(package, "prompts")
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.filters["statement"] = statement

    def render(name: str, **values: Any) -> str:
        return templates.get_template(f"{name}.md").render(values).strip()

    return render


render_prompt = prompt_renderer("rewardsmith.generate")
"""Renders the prompts that all methods share."""


def conversation(rules: str, *turns: str) -> tuple[Message, ...]:
    """A system message, then alternating turns of the user and the assistant. The user speaks first."""
    spoken = (Message(role="assistant" if i % 2 else "user", text=text) for i, text in enumerate(turns))
    return (Message(role="system", text=rules), *spoken)


def without_thinking(reply: str) -> str:
    """The reply without the `<think>` block that reasoning models open with."""
    return reply.rpartition("</think>")[2].strip()
