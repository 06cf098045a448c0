"""The interface of an evaluator, the plug-in that gives each trained candidate of a round its fitness."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from rewardsmith.config.settings import EvaluateSettings
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.evaluation import Fitness, Preference, SubtaskScore, TrainedCandidate
from rewardsmith.records.state import SearchState

if TYPE_CHECKING:
    from rewardsmith.evaluate.judge import Judge


@dataclass(frozen=True)
class Round:
    """An evaluator's input."""

    entrants: Sequence[TrainedCandidate]
    """The candidates of this round that have a trained policy."""
    state: SearchState
    """The search before this round."""
    across_rounds: bool = False
    """Whether this round's fitness will be compared with that of earlier rounds."""
    judge: "Judge | None" = None
    subtask_scores: Mapping[str, Sequence[SubtaskScore]] = field(default_factory=dict)
    """By candidate id, if a judge scored subtasks."""


@dataclass(frozen=True)
class Ratings:
    """An evaluator's output."""

    fitness: Mapping[str, Fitness]
    """By candidate id. A candidate that is left out has no fitness. An earlier round's id replaces that one's."""
    feedback: Mapping[str, str] = field(default_factory=dict)
    """Text for the proposer, by candidate id."""
    preferences: Sequence[Preference] = ()
    """The judge's new comparisons, which are stored for later rounds."""


class Evaluator(Protocol):
    """Built as `cls(settings: EvaluateSettings)`."""

    def rate(self, round: Round) -> Ratings: ...


class WithSettings:
    """A base class for evaluators, which keeps their settings."""

    def __init__(self, settings: EvaluateSettings) -> None:
        self.settings = settings


@dataclass(frozen=True)
class RatedRound:
    """The evaluator's ratings of a round, and what the judge contributed."""

    ratings: Ratings
    next_subtasks: tuple[str, ...]
    subtask_scores: Mapping[str, Sequence[SubtaskScore]] = field(default_factory=dict)
    judge_calls: Sequence[ModelCall] = ()
