"""Bradley-Terry and Elo ratings from pairwise preferences.

Preferences that could not be read are skipped. An id that has only such preferences gets no rating.
"""

from collections.abc import Iterable

import numpy as np

from rewardsmith.records.evaluation import Preference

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
