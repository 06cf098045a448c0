"""Evaluators that rate each candidate by itself."""

from math import inf
from statistics import fmean

from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.records.evaluation import Fitness


class TaskFitness(WithSettings):
    """The task's score on unseen starts. Of two equals, the one that learned sooner wins."""

    def rate(self, round: Round) -> Ratings:
        seen = {entrant.id: entrant.supervision for entrant in round.entrants if entrant.supervision}
        return Ratings({id: Fitness(value=s.benchmark.score, tiebreak=fmean(s.curve)) for id, s in seen.items()})


class PeakTaskFitness(WithSettings):
    """The highest point of the task's score during training, as in Eureka."""

    def rate(self, round: Round) -> Ratings:
        curves = {entrant.id: entrant.supervision.curve for entrant in round.entrants if entrant.supervision}
        return Ratings({id: Fitness(value=max(curve), tiebreak=fmean(curve)) for id, curve in curves.items()})


class MeanTaskFitness(WithSettings):
    """The task's mean score over the whole training, so that slow learning counts against a reward.

    One that stopped on solving the task counts as succeeding for the steps that it spared. One that was stopped never
    outranks the best of its round that went on, or that solved it. Progress with the task's things breaks ties.
    """

    def rate(self, round: Round) -> Ratings:
        seen = {e.id: e.supervision for e in round.entrants if e.supervision}
        means = {id: fmean(s.curve) + (s.spared or 0) * (1 - fmean(s.curve)) for id, s in seen.items()}
        steps = {e.id: max(e.curves.env_steps, default=0) for e in round.entrants}
        # A short curve can flatter: its episodes may be unfinished, or an inherited skill not yet lost.
        finishers = [id for id in seen if seen[id].spared is not None]
        finishers = finishers or [id for id in seen if steps[id] > 0.9 * max(steps.values())]
        ceiling = max((means[id] for id in finishers), default=inf)
        return Ratings(
            {
                id: Fitness(value=min(means[id], ceiling), tiebreak=(id in finishers) + s.progress)
                for id, s in seen.items()
            }
        )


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
