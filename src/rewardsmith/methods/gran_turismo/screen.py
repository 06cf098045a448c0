"""The Gran Turismo method's filter (`verify.screen=alignment`).

Only the rewards whose returns agree best with the judge's earlier preferences are trained.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from rewardsmith.config.settings import Settings
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Preference
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import SearchState
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.verify.screens import Screened, measure_each, order


def clashes(settings: Settings) -> Iterator[str]:
    if not settings.traits("evaluate.fitness").compares_pairs:
        yield "verify.screen=alignment needs the judge's stored preferences. Set evaluate.fitness=preferences."


def screen(codes: Mapping[str, str], round_size: int, plan: VerifyPlan, state: SearchState, store: Store) -> Screened:
    """Holds back all but the share `verify.keep_share` of the round."""
    compared = {
        id: store.get_episodes(member.evaluation.episodes)[0]
        for id, member in state.members.items()
        if member.evaluation.episodes
    }
    agreement, faults = measure_each(codes, plan, lambda program: alignment(program, compared, state.preferences))
    screened: Screened = dict(faults)
    # Two are kept at the least, for the judge to compare. Sorting is stable, so ties keep the first.
    places = max(2, math.ceil(plan.verify.keep_share * round_size))
    for id in sorted(agreement, key=lambda id: -(agreement[id] or 0.0))[places:]:
        how = "is unknown" if agreement[id] is None else f"is {agreement[id]:.2f}"
        screened[id] = f"Its agreement with the judge's earlier preferences {how}, and {places} others came first."
    return screened


def alignment(program: Program, episodes: Mapping[str, Episode], preferences: Sequence[Preference]) -> float | None:
    """The trajectory alignment coefficient: Kendall's tau-b between preferences and the order of returns.

    From -1 to 1. None if no usable pair is ordered by the judge, or none by the reward.
    """
    pairs = [(p.first, p.second, p.share) for p in preferences if p.share is not None]
    pairs = [pair for pair in pairs if pair[0] in episodes and pair[1] in episodes]
    names = sorted({name for pair in pairs for name in pair[:2]})
    returns = {name: float(program.total(episodes[name].transitions()).sum()) for name in names}
    counts = Counter((order(share, 0.5), order(returns[a], returns[b])) for a, b, share in pairs)
    agreement = sum(judged * earned * n for (judged, earned), n in counts.items())
    by_judge = sum(n for (judged, _), n in counts.items() if judged)
    by_reward = sum(n for (_, earned), n in counts.items() if earned)
    return agreement / math.sqrt(by_judge * by_reward) if by_judge and by_reward else None
