"""Records of the generate and verify stages: what was asked for, what was proposed, and whether it passed."""

from typing import Literal

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall, images_in

Operator = Literal[
    "fresh",  # no parent
    "refine",  # improve the parent, freely
    "mutate",  # change one component of the parent
    "structure",  # add or remove components
    "weights",  # change numbers only
    "crossover",  # combine the parents
    "path",  # continue the line of thought in `shown`, oldest first
    "different",  # unlike those in `shown`
    "splice",  # a syntax-tree edit of two parents, without a proposer
    "given",  # the user's own file
    "keep",  # the parent's reward unchanged, without a proposer
]
Form = Literal[
    "program",  # code, or text that holds code
    "calls",  # calls to the reward API, which verification compiles
    "table",  # code from the grid's own template, in which only numbers vary
]


class Brief(Record):
    """What a selection strategy asks the proposer to write, for one candidate."""

    operator: Operator = "fresh"
    parents: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()
    """Other candidates to show in the prompt."""
    group: int = 0
    """The island that the child joins."""
    rate: bool = False
    """Ask the proposer how like an expert's reward its own is."""


class Candidate(Record):
    id: str
    round: int
    slot: int
    brief: Brief
    origin: str
    """The proposer's name, `splice`, or the user's file."""
    reply: str
    """A model's whole reply, or plain code."""
    form: Form = "program"
    idea: str = ""
    prior: float | None = None
    """The proposer's own rating, from -1 to 1."""
    factors: dict[str, float] = {}
    """If it is the user's reward with other weights: each component's factor on the original."""
    steer_within: dict[str, tuple[float, float]] | None = None
    """If set, its training is steered whatever `train.steer` says, with these bounds on the components' factors."""
    calls: tuple[ModelCall, ...] = ()


class Proposals(Stored):
    """The generate stage's output."""

    candidates: tuple[Candidate, ...] = ()
    calls: tuple[ModelCall, ...] = ()
    """Those that served the whole round: reviews and summaries of the parents."""

    def blobs(self) -> list[str | None]:
        return images_in(self.calls)


class Verdict(Record):
    ok: bool
    cause: str | None = None
    """no_code, syntax, signature, forbidden, error, shape, non_finite, impure, constant, timeout or memory."""
    line: int | None = None
    """In `code`."""
    message: str = ""
    code: str = ""
    """The program found in the reply. Empty if there was none."""
    components: tuple[str, ...] = ()
    observation_size: int | None = None
    """Set if the program defines what the policy observes."""
    warnings: tuple[str, ...] = ()
    """What its author should know about an accepted program."""


class Verified(Record):
    id: str
    verdict: Verdict
    """On the last attempt."""
    refusals: tuple[Verdict, ...] = ()
    """The attempts before it."""
    screened: str | None = None
    """Why valid code is not trained."""
    calls: tuple[ModelCall, ...] = ()


class Verdicts(Stored):
    """The verify stage's output."""

    candidates: tuple[Verified, ...] = ()
    calls: tuple[ModelCall, ...] = ()
    """Those that served the whole round."""
