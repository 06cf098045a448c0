"""Forms of the task's score that are harder to win by jitter, luck or brittleness."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Fitness, Supervision
from rewardsmith.records.task import ActionInfo

ROUGHNESS_COST = 0.5
"""The share of its score that the roughest possible policy loses."""
RECENT_POINTS = 3


def roughness(episodes: Sequence[Episode], action: ActionInfo, action_repeat: int) -> float:
    """From 0 to 1: the mean change of the action between decisions, as a share of its range.

    For discrete actions, how often it changes. An unbounded range is taken to be 2.
    """
    changes = np.concatenate([np.abs(np.diff(episode.actions[::action_repeat], axis=0)) for episode in episodes])
    ranges = [2 if lo is None or hi is None else (hi - lo) or 1 for lo, hi in zip(action.low, action.high, strict=True)]
    return float(np.minimum(changes / ranges if action.kind == "box" else changes, 1).mean()) if len(changes) else 0.0


def lower_bound(seen: Supervision) -> float:
    """The lower of two one-sided 95% bounds: for the luck of the starts, and for the luck of when training stopped."""
    from scipy import stats

    def student(values: Sequence[float]) -> float:
        margin = stats.t.ppf(0.95, len(values) - 1) * stats.sem(values) if np.ptp(values) else 0.0
        return seen.benchmark.score - float(margin)

    scores, unsteady = seen.benchmark.scores, student([*seen.curve[-RECENT_POINTS:], seen.benchmark.score])
    if not (seen.benchmark.final and {*scores} <= {0, 1}):
        return min(student(scores), unsteady)
    wilson = stats.binomtest(round(sum(scores)), len(scores)).proportion_ci(0.9, method="wilson").low
    return max(0.0, min(float(wilson), unsteady))


def _supervised(round: Round) -> Mapping[str, Supervision]:
    return {entrant.id: entrant.supervision for entrant in round.entrants if entrant.supervision}


class SmoothFitness(WithSettings):
    """The task's score on unseen starts, less a share for abrupt actions."""

    def rate(self, round: Round) -> Ratings:
        seen, rough = _supervised(round), {entrant.id: entrant.roughness for entrant in round.entrants}
        fitness = {
            id: Fitness(
                value=s.benchmark.score - ROUGHNESS_COST * abs(s.benchmark.score) * rough[id], tiebreak=fmean(s.curve)
            )
            for id, s in seen.items()
        }
        words = "Smooth motion counts too. Between decisions the actions changed by {:.0%} of their range on average."
        return Ratings(fitness, {id: words.format(rough[id]) for id in seen})


class LowerBoundFitness(WithSettings):
    """A lower confidence bound on the task's score."""

    def rate(self, round: Round) -> Ratings:
        seen = _supervised(round)
        return Ratings(
            {id: Fitness(value=lower_bound(s), tiebreak=s.benchmark.score + fmean(s.curve)) for id, s in seen.items()}
        )


class PerturbedFitness(WithSettings):
    """The task's score from shifted starts and, with a MuJoCo model, under changed physics."""

    def rate(self, round: Round) -> Ratings:
        assert round.perturbed, "Only supervised searches may choose this fitness."
        seen, scores = _supervised(round), round.perturbed()
        words = "Robustness counts. When pushed at the start, under changed physics, the policy scored {:.3g}."
        return Ratings(
            {
                id: Fitness(value=s, tiebreak=seen[id].benchmark.score + fmean(seen[id].curve))
                for id, s in scores.items()
            },
            {id: words.format(score) for id, score in scores.items()},
        )
