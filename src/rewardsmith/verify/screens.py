"""Screens that judge a reward by how it orders stored episodes, before any training: CARD's and Gran Turismo's."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Preference
from rewardsmith.sandbox.program import Program


def success_order(
    program: Program, episodes: Sequence[Episode], successes: Sequence[bool], threshold: float
) -> str | None:
    """None if a share `threshold` of the successes out-earn the best failure, else feedback for the proposer.

    CARD's trajectory preference evaluation, on mean reward per step. Episodes of one class only pass.
    """
    if len(set(successes)) < 2:
        return None
    earned: dict[bool, list[tuple[float, dict[str, float]]]] = {True: [], False: []}
    for episode, success in zip(episodes, successes, strict=True):
        means = {name: float(part.mean()) for name, part in program.components(episode.transitions()).items()}
        earned[bool(success)].append((sum(means.values()), means))
    best_failure = max(earned[False], key=lambda pair: pair[0])
    worst_success = min(earned[True], key=lambda pair: pair[0])
    above = sum(_order(total, best_failure[0]) > 0 for total, _ in earned[True])
    accuracy = above / len(earned[True])
    if accuracy >= threshold:
        return None
    return (
        f"This reward was not trained. On stored episodes, {above} of {len(earned[True])} successes "
        f"(accuracy {accuracy:.2f}) earn more per step than the best failure; {threshold:.2f} is needed.\n"
        f"The worst success earns {_breakdown(*worst_success)}.\n"
        f"The best failure earns {_breakdown(*best_failure)}."
    )


def alignment(program: Program, episodes: Mapping[str, Episode], preferences: Sequence[Preference]) -> float | None:
    """The trajectory alignment coefficient: Kendall's tau-b between preferences and the order of returns.

    From -1 to 1. None if no usable pair is ordered by the judge, or none by the reward.
    """
    pairs = [(p.first, p.second, p.share) for p in preferences if p.share is not None]
    pairs = [pair for pair in pairs if pair[0] in episodes and pair[1] in episodes]
    names = sorted({name for pair in pairs for name in pair[:2]})
    returns = {name: float(program.total(episodes[name].transitions()).sum()) for name in names}
    counts = Counter((_order(share, 0.5), _order(returns[a], returns[b])) for a, b, share in pairs)
    agreement = sum(judged * earned * n for (judged, earned), n in counts.items())
    by_judge = sum(n for (judged, _), n in counts.items() if judged)
    by_reward = sum(n for (_, earned), n in counts.items() if earned)
    return agreement / math.sqrt(by_judge * by_reward) if by_judge and by_reward else None


def _order(first: float, second: float) -> int:
    """The sign of the difference. Rounding is a tie."""
    return 0 if math.isclose(first, second, rel_tol=1e-12) else int(np.sign(first - second))


def _breakdown(total: float, means: dict[str, float]) -> str:
    return f"{total:.4g} per step ({', '.join(f'{name}: {mean:.4g}' for name, mean in means.items())})"
