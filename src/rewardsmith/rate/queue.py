"""What a rater is shown, and in which order."""

from collections.abc import Iterable
from dataclasses import dataclass

from rewardsmith.rate.search import Search
from rewardsmith.records.base import derive_seed
from rewardsmith.records.ratings import Clip, Question, subject


@dataclass(frozen=True)
class Item:
    clips: tuple[Clip, ...]
    """One clip, or a pair from left to right."""
    awaited: bool
    """The search cannot go on without it."""

    @property
    def subject(self) -> str:
        return subject(self.clips)


def sample(search: Search, most: int) -> list[tuple[Clip, ...]]:
    """Up to `most` clips, and as many pairs of them. All raters get the same, or they could not be compared."""
    drawn = sorted(search.played, key=lambda id: (id != search.best, derive_seed(search.settings.seed, "rate", id)))
    clips = list(dict.fromkeys(search.played[id].clip for id in drawn))[:most]
    # First the pairs that the judge compared, on which agreement with it can be measured.
    judged = [
        (search.played[each.first].clip, search.played[each.second].clip)
        for each in search.preferences
        if each.first in search.played and each.second in search.played
    ]
    ring = list(zip(clips, clips[1:] + clips[:1], strict=True))
    pairs = {subject(pair): pair for pair in judged + ring if pair[0] != pair[1] and set(pair) <= set(clips)}
    return [*((clip,) for clip in clips), *list(pairs.values())[: len(clips)]]


def queue(rater: str, sampled: Iterable[tuple[Clip, ...]], questions: Iterable[Question]) -> list[Item]:
    """The awaited items, then clips, then pairs. Order and sides are random, and the same at each visit."""
    wanted = {subject(clips): (clips, False) for clips in sampled}
    wanted |= {subject(question.clips): (question.clips, True) for question in questions}
    items = [
        Item(tuple(sorted(clips, key=lambda clip: derive_seed(rater, about, clip))), awaited)
        for about, (clips, awaited) in wanted.items()
    ]
    return sorted(items, key=lambda item: (not item.awaited, len(item.clips), derive_seed(rater, item.subject)))
