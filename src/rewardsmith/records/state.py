"""A search's state between rounds. Strategies and proposers see only this, and it holds no benchmark score."""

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
    """Its position in the round, from 1."""
    brief: Brief = Brief()
    code: str = ""
    learned_code: str = ""
    """`code` with the combination that was learned during training, frozen."""
    reply: str = ""
    """The model's whole reply without its thinking, if that holds `code` as it was trained."""
    idea: str = ""
    prior: float | None = None
    """The proposer's own rating, from -1 to 1."""
    status: Status = "trained"
    cause: str | None = None
    message: str = ""
    observation_size: int | None = None
    policy: str | None = None
    """The name of the trained policy's blob."""
    factors: dict[str, float] = {}
    """As in `Candidate`."""
    steered_weights: dict[str, float] = {}
    alive_bonus: float = 0.0
    links: dict[str, str] = {}
    """The `weights`, `alive_bonus` and `links` of its training, if that was steered."""
    evaluation: Evaluation = Evaluation()

    def with_evaluation(self, **changes: Any) -> "EvaluatedCandidate":
        """A copy in which these fields of `evaluation` are replaced."""
        return self.model_copy(update={"evaluation": self.evaluation.model_copy(update=changes)})

    @property
    def reward(self) -> str:
        """The code that is confirmed and exported if this candidate wins."""
        return self.learned_code or self.code

    @property
    def fitness(self) -> float | None:
        return self.evaluation.fitness.value if self.evaluation.fitness else None


def ranked(members: Iterable[EvaluatedCandidate]) -> list[EvaluatedCandidate]:
    """The trained candidates that have a fitness, fittest first. Ties go by the tiebreak, then to the earlier one."""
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
    """Whether the next round starts from an empty state."""
    solved: bool = False
    """Whether the best candidate solves the task, which ends the search."""


class SearchState(Record):
    """The sum of the finished rounds' selections."""

    round: int = 0
    """How many rounds are over."""
    members: dict[str, EvaluatedCandidate] = {}
    """Every candidate so far, by id, oldest first."""
    preferences: tuple[Preference, ...] = ()
    subtasks: tuple[str, ...] = ()
    memory: dict[str, Any] = {}
    """What the strategy keeps between rounds, as JSON values."""
    best: str | None = None
    champion: EvaluatedCandidate | None = None
    """The fittest from before the latest restart. Only the final choice looks at it."""

    def afresh(self) -> "SearchState":
        """The state after a restart, which keeps only the best candidate so far, as `champion`."""
        return SearchState(champion=self.members.get(self.best or "", self.champion))

    def after(self, selection: Selection) -> "SearchState":
        """The state with one more round."""
        members = self.members | {member.id: member for member in selection.members}
        for id, fitness in selection.rerated.items():
            members[id] = members[id].with_evaluation(fitness=fitness)
        return SearchState(
            round=self.round + 1,
            members=members,
            preferences=self.preferences + selection.preferences,
            subtasks=selection.subtasks,
            memory=selection.memory,
            best=selection.best,
            champion=self.champion,
        )
