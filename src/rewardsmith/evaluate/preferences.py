"""The evaluator that has a judge compare policies in pairs, and the Bradley-Terry and Elo ratings that turn its
preferences into fitness.

Unreadable preferences are skipped.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from rewardsmith.errors import InputError
from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.records.evaluation import Fitness, Preference
from rewardsmith.records.state import ranked

ELO_START = 1500.0
ELO_FACTOR = 32


def bradley_terry(preferences: Iterable[Preference], ridge: float = 0.1) -> dict[str, float]:
    """Strengths s, summing to zero, with P(i beats j) = sigmoid(s_i - s_j).

    They maximise the log-likelihood less `ridge` / 2 times their squared norm, which keeps an unbeaten policy
    finite. A share between 0 and 1 counts as that part of a win.

    >>> wins = [Preference(first="a", second="b", share=share) for share in (1, 1, 1, 0)]
    >>> round(2 * bradley_terry(wins, ridge=0)["a"], 4)  # ln 3
    1.0986
    """
    games = _games(preferences)
    position = {id: index for index, id in enumerate(sorted({id for game in games for id in game[:2]}))}
    if not games:
        return {}
    wins = np.zeros((len(position), len(position)))
    for first, second, share in games:
        wins[position[first], position[second]] += share
        wins[position[second], position[first]] += 1 - share
    played, strength = wins + wins.T, np.zeros(len(position))
    for _ in range(100):
        chance = (1 + np.tanh((strength[:, None] - strength) / 2)) / 2
        gradient = (wins - played * chance).sum(axis=1) - ridge * strength
        if np.abs(gradient).max() < 1e-11:
            break
        weight = played * chance * (1 - chance)
        # Newton's method. Without a ridge the Hessian is singular, and the shortest step keeps the sum.
        step = np.linalg.lstsq(np.diag(weight.sum(axis=1) + ridge) - weight, gradient, rcond=1e-12)[0]
        strength += step / max(1.0, np.abs(step).max())
    # Rounded, so that equal results tie exactly. Adding 0.0 turns -0.0 into 0.0.
    return {id: round(float(strength[index]), 8) + 0.0 for id, index in position.items()}


def elo(preferences: Iterable[Preference]) -> dict[str, float]:
    """Elo ratings after the comparisons, taken in the order given.

    >>> elo([Preference(first="a", second="b", share=1)])
    {'a': 1516.0, 'b': 1484.0}
    """
    ratings: dict[str, float] = {}
    for first, second, share in _games(preferences):
        lead = ratings.setdefault(first, ELO_START) - ratings.setdefault(second, ELO_START)
        gain = ELO_FACTOR * (share - 1 / (1 + 10 ** (-lead / 400)))
        ratings[first] += gain
        ratings[second] -= gain
    return ratings


def _games(preferences: Iterable[Preference]) -> list[tuple[str, str, float]]:
    return [(p.first, p.second, p.share) for p in preferences if p.share is not None]


ALL_PAIRS_UP_TO = 8
"""A round with more candidates than this is compared in fewer pairs."""
_NEIGHBOURS = 3


class PreferenceFitness(WithSettings):
    """Bradley-Terry strengths or Elo ratings, as the setting `evaluate.ranking` says."""

    def rate(self, round: Round) -> Ratings:
        if round.judge is None:
            raise InputError("evaluate.fitness=preferences needs a judge. Set judge.name.")
        episodes = {candidate.id: candidate.episodes for candidate in round.entrants}
        ids = list(episodes)
        pairs = _pairs(ids)
        if round.across_rounds:
            # Ratings of two rounds share a scale only if some comparison links them, so the fittest so far takes part.
            for earlier in ranked(round.state.members.values()):
                if earlier.evaluation.episodes:
                    episodes[earlier.id] = earlier.evaluation.episodes
                    pairs += [(id, earlier.id) for id in ids]
                    break
        if not pairs:
            # A single candidate gets the rating of one that drew every comparison.
            draws = [Preference(first=id, second=id, share=0.5) for id in ids]
            return Ratings(self._fitness(draws))
        new = round.judge.compare(pairs, episodes)
        stored = round.state.preferences if round.across_rounds else ()
        feedback = {id: text for id in ids if (text := _feedback(id, new))}
        return Ratings(self._fitness([*stored, *new]), feedback, new)

    def _fitness(self, preferences: Sequence[Preference]) -> dict[str, Fitness]:
        if self.settings.ranking == "bradley_terry":
            values = bradley_terry(preferences)
        else:
            # Scaled to [0, 1] as in REvolve, or sampling by softmax would only ever pick the leader.
            ratings = elo(preferences)
            low, high = min(ratings.values(), default=0), max(ratings.values(), default=0)
            values = {id: (value - low) / (high - low) if high > low else 0.5 for id, value in ratings.items()}
        return {id: Fitness(value=value) for id, value in values.items()}


def _pairs(ids: Sequence[str]) -> list[tuple[str, str]]:
    """All pairs. In a large round, each id meets only its six neighbours on a ring, which still links them all."""
    return [
        (ids[i], ids[j])
        for i, j in combinations(range(len(ids)), 2)
        if len(ids) <= ALL_PAIRS_UP_TO or min(j - i, len(ids) - j + i) <= _NEIGHBOURS
    ]


def _feedback(id: str, preferences: Sequence[Preference]) -> str:
    lines = []
    for preference in preferences:
        if preference.share is not None and id in (preference.first, preference.second):
            side, share = ("A", preference.share) if id == preference.first else ("B", 1 - preference.share)
            outcome = "Won" if share > 0.5 else "Lost" if share < 0.5 else "Drew"
            lines.append(f"- {outcome} as episode {side}. {preference.reason}".rstrip())
    return "\n".join(["A judge compared this policy with others:", *lines]) if lines else ""
