"""The plug point that turns a round of trained candidates into fitness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from rewardsmith.config.settings import EvaluateSettings
from rewardsmith.records.evaluation import Fitness, Preference, SubtaskScore, TrainedCandidate
from rewardsmith.records.state import SearchState

if TYPE_CHECKING:
    from rewardsmith.evaluate.judge import Judge


@dataclass(frozen=True)
class Round:
    entrants: Sequence[TrainedCandidate]
    state: SearchState
    """Before this round."""
    across_rounds: bool = False
    """Whether this round's fitness will be compared with that of earlier rounds."""
    judge: "Judge | None" = None
    subtask_scores: Mapping[str, Sequence[SubtaskScore]] = field(default_factory=dict)
    """By entrant, if a judge scored subtasks."""


@dataclass(frozen=True)
class Ratings:
    fitness: Mapping[str, Fitness]
    """By id. A missing id has no fitness; an earlier member's id rates that member anew."""
    feedback: Mapping[str, str] = field(default_factory=dict)
    """Words for the proposer, by entrant."""
    preferences: Sequence[Preference] = ()


class Evaluator(Protocol):
    """Built as `cls(settings: EvaluateSettings)`."""

    def rate(self, round: Round) -> Ratings: ...


class WithSettings:
    def __init__(self, settings: EvaluateSettings) -> None:
        self.settings = settings
