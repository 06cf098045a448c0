"""Evaluators that rate each candidate by itself: by the task's score, or by a judge's subtask scores."""

from statistics import fmean

from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.records.evaluation import Fitness, Supervision

PROGRESS_WEIGHT = 0.01
"""Small, so that progress towards the goal orders only candidates that had next to no success in training."""


class TaskFitness(WithSettings):
    """The score of the policy that would be delivered, on fresh episodes and without exploration noise.

    Of two equals, the one that learned sooner wins.
    """

    def rate(self, round: Round) -> Ratings:
        results = _supervised(round)
        return Ratings({id: Fitness(value=s.benchmark.score, tiebreak=_learning_speed(s)) for id, s in results.items()})


class PeakTaskFitness(WithSettings):
    """The highest score in the training episodes, as in Eureka.

    Exploration noise can keep that at 0 for every candidate, so the trained policy's score helps to break ties.
    """

    def rate(self, round: Round) -> Ratings:
        results = _supervised(round)
        return Ratings(
            {id: Fitness(value=max(s.curve), tiebreak=fmean(s.curve) + s.benchmark.score) for id, s in results.items()}
        )


class MeanTaskFitness(WithSettings):
    """The mean score in the training episodes, so that slow learning counts against a reward.

    If training stopped early because the task was solved, the rest of its success curve is taken as 1.
    """

    def rate(self, round: Round) -> Ratings:
        fitness = {}
        for id, s in _supervised(round).items():
            mean = fmean(s.curve)
            fitness[id] = Fitness(value=mean + (s.spared or 0) * (1 - mean), tiebreak=s.benchmark.score)
        return Ratings(fitness)


def _supervised(round: Round) -> dict[str, Supervision]:
    return {entrant.id: entrant.supervision for entrant in round.entrants if entrant.supervision}


def _learning_speed(result: Supervision) -> float:
    """Higher is sooner. A training that stopped on solving the task is above any that did not."""
    if result.spared is not None:
        return 2 + result.spared
    return fmean(result.curve) + PROGRESS_WEIGHT * result.progress


class SubtaskFitness(WithSettings):
    """The mean of the judge's readable subtask scores."""

    def rate(self, round: Round) -> Ratings:
        readable = {
            id: [verdict.score for verdict in verdicts if verdict.score is not None]
            for id, verdicts in round.subtask_scores.items()
        }
        return Ratings({id: Fitness(value=fmean(scores)) for id, scores in readable.items() if scores})


class NoFitness(WithSettings):
    def rate(self, round: Round) -> Ratings:
        return Ratings({})
