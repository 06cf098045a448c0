"""The evaluator that has a judge compare policies in pairs, and turns the preferences into fitness."""

from collections.abc import Sequence
from itertools import combinations

from rewardsmith.errors import InputError
from rewardsmith.evaluate.evaluator import Ratings, Round, WithSettings
from rewardsmith.evaluate.ranking import bradley_terry, elo
from rewardsmith.records.evaluation import Fitness, Preference
from rewardsmith.records.state import ranked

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
