"""What the search knows. Strategies and proposers see only this, and it holds no benchmark score."""

from collections.abc import Iterable
from typing import Any, Literal

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.candidates import Brief
from rewardsmith.records.evaluation import Evaluation, Fitness, Preference

Status = Literal[
    "trained",
    "refused",  # by verification
    "screened",  # valid, but not worth training
    "failed",  # broke during training or evaluation
]


class EvaluatedCandidate(Record):
    """A candidate whose round is over."""

    id: str
    round: int
    slot: int
    brief: Brief = Brief()
    code: str = ""
    learned_code: str = ""
    """`code` with the combination that was learned during training, frozen."""
    reply: str = ""
    """The model's whole reply without its thinking, if that holds `code` as it was trained."""
    idea: str = ""
    prior: float | None = None
    status: Status = "trained"
    cause: str | None = None
    message: str = ""
    observation_size: int | None = None
    policy: str | None = None
    evaluation: Evaluation = Evaluation()

    @property
    def reward(self) -> str:
        """The program that is confirmed and handed over."""
        return self.learned_code or self.code

    @property
    def fitness(self) -> float | None:
        return self.evaluation.fitness.value if self.evaluation.fitness else None


def ranked(members: Iterable[EvaluatedCandidate]) -> list[EvaluatedCandidate]:
    """Those that have a fitness, fittest first. Ties go to the tiebreak, then to the earlier one."""
    keyed = [
        ((-fitness.value, -fitness.tiebreak, member.round, member.slot), member)
        for member in members
        if member.status == "trained" and (fitness := member.evaluation.fitness)
    ]
    return [member for _, member in sorted(keyed, key=lambda pair: pair[0])]


class Selection(Stored):
    """The select stage's output: what one round adds to the state."""

    previous: str = ""
    """The digest of the round before, so that a change there reaches every later stage."""
    members: tuple[EvaluatedCandidate, ...] = ()
    rerated: dict[str, Fitness] = {}
    preferences: tuple[Preference, ...] = ()
    subtasks: tuple[str, ...] = ()
    memory: dict[str, Any] = {}
    best: str | None = None
    notes: tuple[str, ...] = ()
    restarts: bool = False
    """Whether the next round starts afresh."""
    solved: bool = False
    """The best holds up, and the search ends here."""


class SearchState(Record):
    round: int = 0
    """How many rounds are over."""
    members: dict[str, EvaluatedCandidate] = {}
    """By id, oldest first."""
    preferences: tuple[Preference, ...] = ()
    subtasks: tuple[str, ...] = ()
    memory: dict[str, Any] = {}
    """The strategy's own, as JSON values."""
    best: str | None = None
    champion: EvaluatedCandidate | None = None
    """The fittest from before the latest restart. Only the final choice looks at it."""

    def afresh(self) -> "SearchState":
        return SearchState(champion=self.members.get(self.best or "", self.champion))

    def after(self, selection: Selection) -> "SearchState":
        members = self.members | {member.id: member for member in selection.members}
        for id, fitness in selection.rerated.items():
            evaluation = members[id].evaluation.model_copy(update={"fitness": fitness})
            members[id] = members[id].model_copy(update={"evaluation": evaluation})
        return SearchState(
            round=self.round + 1,
            members=members,
            preferences=self.preferences + selection.preferences,
            subtasks=selection.subtasks,
            memory=selection.memory,
            best=selection.best,
            champion=self.champion,
        )


Member = EvaluatedCandidate
