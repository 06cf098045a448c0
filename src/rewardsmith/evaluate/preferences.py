"""Fitness from a judge's pairwise preferences."""

from collections.abc import Sequence
from itertools import combinations

from rewardsmith.errors import InputError
from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.evaluate.ranking import bradley_terry, elo
from rewardsmith.records.evaluation import Fitness, Preference
from rewardsmith.records.state import ranked

ALL_PAIRS_UP_TO = 8
_NEIGHBOURS = 3


class PreferenceFitness(WithSettings):
    def rate(self, round: Round) -> Ratings:
        if round.judge is None:
            raise InputError("evaluate.fitness=preferences needs a judge. Set judge.name.")
        episodes = {entrant.id: entrant.episodes for entrant in round.entrants}
        ids = list(episodes)
        pairs = _pairs(ids)
        if round.across_rounds:
            # Ratings of two rounds share a scale only if some game links them.
            earlier = ranked(round.state.members.values())
            for rival, blob in [(m.id, m.evaluation.episodes) for m in earlier if m.evaluation.episodes][:1]:
                episodes[rival] = blob
                pairs += [(id, rival) for id in ids]
        if not pairs:
            # A lone entrant stands where one that drew every game would.
            draws = [Preference(first=id, second=id, share=0.5) for id in ids]
            return Ratings(self._fitness(draws))
        new = round.judge.compare(pairs, episodes)
        stored = round.state.preferences if round.across_rounds else ()
        feedback = {id: words for id in ids if (words := _feedback(id, new))}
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
    """All pairs or, in a big round, each with its nearest six on a ring, which links all at linear cost."""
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
