"""Evaluators, which give each trained candidate of a round its fitness.

Here are their interface, those that read the task's score, and the rules that combine several training seeds.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import TYPE_CHECKING, Protocol

from rewardsmith.config.settings import EvaluateSettings
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.evaluation import Fitness, Preference, SubtaskScore, Supervision, TrainedCandidate
from rewardsmith.records.requirements import shortfall
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import RequirementInfo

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
    requirements: Sequence[RequirementInfo] = ()
    """The task's."""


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


PROGRESS_WEIGHT = 0.01
"""Small, so that progress towards the goal orders only candidates that had next to no success in training."""
_LEARNING_SPEED = (
    f"learning speed (the mean score in training plus {PROGRESS_WEIGHT} times the progress towards the goal, "
    "or 2 plus the unused share of the steps if training solved the task)"
)


class TaskFitness(WithSettings):
    """The task's score of the trained policy, on new episodes and without exploration noise.

    A tie goes to the candidate that learned sooner.
    """

    def rate(self, round: Round) -> Ratings:
        fitness = {}
        for id, result in _task_scores(round).items():
            if result.unused_budget is None:
                speed = fmean(result.curve) + PROGRESS_WEIGHT * result.progress
            else:  # The 2 puts a training that solved the task above any that did not.
                speed = 2 + result.unused_budget
            fitness[id] = Fitness(value=result.benchmark.score, tiebreak=speed, tiebreak_name=_LEARNING_SPEED)
        return _with_violations(fitness, round)


class PeakTaskFitness(WithSettings):
    """The highest score in the training episodes, as in Eureka.

    Exploration noise can keep that at 0 for every candidate, so the trained policy's score helps to break ties.
    """

    def rate(self, round: Round) -> Ratings:
        fitness = {}
        for id, result in _task_scores(round).items():
            fitness[id] = Fitness(
                value=max(result.curve),
                tiebreak=fmean(result.curve) + result.benchmark.score,
                tiebreak_name="the mean score in training plus the trained policy's score",
            )
        return _with_violations(fitness, round)


class MeanTaskFitness(WithSettings):
    """The mean score in the training episodes, so that slow learning counts against a reward.

    If training stopped early because the task was solved, the rest of its success curve is taken as 1.
    """

    def rate(self, round: Round) -> Ratings:
        fitness = {}
        for id, result in _task_scores(round).items():
            mean = fmean(result.curve)
            fitness[id] = Fitness(
                value=mean + (result.unused_budget or 0) * (1 - mean),
                tiebreak=result.benchmark.score,
                tiebreak_name="the trained policy's score",
            )
        return _with_violations(fitness, round)


class NoFitness(WithSettings):
    """For methods that refine one reward and never compare candidates."""

    def rate(self, round: Round) -> Ratings:
        return Ratings({})


def _task_scores(round: Round) -> dict[str, Supervision]:
    return {candidate.id: candidate.supervision for candidate in round.entrants if candidate.supervision}


def _with_violations(fitness: Mapping[str, Fitness], round: Round) -> Ratings:
    """On a task with requirements, the violation lowers each tiebreak, and a candidate that never passes gets minus it.

    It takes the place of a value of 0, so that strategies which weigh parents by fitness have something to go by.
    """
    if not round.requirements:
        return Ratings(fitness)
    ratings = {}
    for id, result in _task_scores(round).items():
        own, violation = fitness[id], shortfall(result.benchmark, round.requirements, result.progress)
        ratings[id] = Fitness(
            value=own.value if own.value or result.benchmark.score else -violation,
            tiebreak=own.tiebreak - violation,
            tiebreak_name=f"{own.tiebreak_name}, less the violation of the requirements",
        )
    return Ratings(ratings)


def combine_seeds(seeds: Sequence[Fitness], rule: str) -> Fitness | None:
    """One fitness for a candidate that was trained on several seeds. `rule` is the setting `evaluate.over_seeds`."""
    if len(seeds) < 2:
        return seeds[0] if seeds else None
    return Fitness(
        value=_SEED_RULES[rule]([seed.value for seed in seeds]),
        tiebreak=fmean(seed.tiebreak for seed in seeds),
        tiebreak_name=seeds[0].tiebreak_name,
    )


def _interquartile_mean(values: Sequence[float]) -> float:
    """The mean of the middle half.

    >>> _interquartile_mean([9, 0, 2, 1])
    1.5
    """
    repeated = sorted(value for value in values for _ in range(4))  # So that any number of values has quarters.
    return fmean(repeated[len(values) : -len(values)])


_SEED_RULES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "median": median,
    "interquartile_mean": _interquartile_mean,
    "minimum": min,
}
