"""Summarises a search's ratings, and measures the agreement between raters, the judge and the benchmark score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean

from rewardsmith.rate.search import Ledger, Search, open_search
from rewardsmith.records.ratings import Rating

FEWEST = 3
"""Fewer shared clips or pairs than this give no statistic."""
_JUDGE, _BENCHMARK = "judge", "the task's score"
# Every point of each scale, so that kappa knows the distance between two that were used.
_POINTS = {"completion": [1, 2, 3, 4, 5], "naturalness": [1, 2, 3, 4, 5], "preference": [0, 1, 2]}

_Episodes = tuple[str, ...]
"""The id of one episode, or the sorted ids of a pair."""
_Opinions = dict[str, dict[_Episodes, float]]
"""One source's values by measure. A pair's value is 2, 1 or 0, as its first episode won, drew or lost."""


@dataclass(frozen=True)
class Agreement:
    first: str
    second: str
    """`rater NAME`, `judge` or `the task's score`."""
    measure: str
    """`completion`, `naturalness` or `preference`."""
    statistic: str
    """`kappa` (Cohen's, with quadratic weights) or `spearman`."""
    value: float | None
    """From -1 to 1. None if too few were shared, or one side always said the same."""
    shared: int
    """The clips or pairs that both assessed."""
    same: int | None = None
    """Of those, how many got the very same answer. None if the two do not share a scale."""


@dataclass(frozen=True)
class RatedCandidate:
    """A candidate's clip. The ratings are means over its raters."""

    id: str
    raters: int
    completion: float
    naturalness: float
    confidence: float
    judge_score: float | None
    benchmark_score: float | None
    comments: tuple[str, ...]


@dataclass(frozen=True)
class Answer:
    """One rating, as it was given."""

    rater: str
    ids: tuple[str, ...]
    """The candidate, or a pair from left to right. One whose round is not over is `clip` and the start of its key."""
    completion: int | None
    naturalness: int | None
    preferred: str | None
    """Of a pair: one of `ids`, or `tie`."""
    confidence: int
    comment: str


@dataclass(frozen=True)
class Results:
    ratings: int
    candidates: tuple[RatedCandidate, ...]
    agreement: tuple[Agreement, ...]
    unmatched: int = 0
    """Further ratings, left out above because a rerun replaced their episodes. They count again if those return."""
    answers: tuple[Answer, ...] = ()


def results(folder: Path) -> Results:
    search = open_search(folder)
    ledger = Ledger.of(search.files)
    saved = ledger.ratings()
    ratings = [rating for rating in saved if search.waits or ledger.holds(rating)]
    answers = sorted(_answers(search, ratings), key=lambda answer: (len(answer.ids), sorted(answer.ids), answer.rater))
    rated, rows = tuple(_candidates(search, ratings)), tuple(agreement(search, ratings))
    return Results(len(ratings), rated, rows, len(saved) - len(ratings), tuple(answers))


def _answers(search: Search, ratings: Sequence[Rating]) -> Iterator[Answer]:
    names = {played.episode: id for id, played in reversed(search.played.items())}
    for r in ratings:
        ids = tuple(names.get(str(episode), f"clip {episode:.6}") for episode in r.shown)
        preferred = {"left": ids[0], "right": ids[-1], "tie": "tie", None: None}[r.preference]
        yield Answer(r.rater, ids, r.completion, r.naturalness, preferred, r.confidence, r.comment)


def agreement(search: Search, ratings: Sequence[Rating]) -> list[Agreement]:
    """A row for each two sources, on each measure for which they share anything."""
    raters: dict[str, _Opinions] = defaultdict(lambda: defaultdict(dict))
    for rating in sorted(ratings, key=lambda rating: rating.rater):
        own, clips = raters[f"rater {rating.rater}"], tuple(sorted(map(str, rating.shown)))
        if rating.completion and rating.naturalness:
            own["completion"][clips], own["naturalness"][clips] = rating.completion, rating.naturalness
        else:
            own["preference"][clips] = 2 * rating.share_of(clips[0])
    sources = dict(raters)
    # A human judge's answers are the ratings themselves.
    if not search.settings.judge.is_person:
        sources[_JUDGE] = _judge(search)
    sources[_BENCHMARK] = _benchmark(search, {pair for own in sources.values() for pair in own["preference"]})
    rows = []
    for first, second in combinations(sources, 2):
        for measure in _POINTS:
            a, b = sources[first].get(measure, {}), sources[second].get(measure, {})
            if shared := [(a[clips], b[clips]) for clips in a if clips in b]:
                statistic = "kappa" if second in raters or measure == "preference" else "spearman"
                same = sum(x == y for x, y in shared) if statistic == "kappa" else None
                value = _value(statistic, measure, shared)
                rows.append(Agreement(first, second, measure, statistic, value, len(shared), same))
    return rows


def _value(statistic: str, measure: str, shared: Sequence[tuple[float, float]]) -> float | None:
    from scipy.stats import spearmanr
    from sklearn.metrics import cohen_kappa_score

    if len(shared) < FEWEST:
        return None
    if measure == "preference":  # Which episode of a pair comes first is arbitrary, so it counts in both orders.
        shared = [*shared, *((2 - x, 2 - y) for x, y in shared)]
    a, b = zip(*shared, strict=True)
    if len(set(a)) == 1 or len(set(b)) == 1:
        return None
    if statistic == "spearman":
        return float(spearmanr(a, b).statistic)
    return float(cohen_kappa_score([*map(int, a)], [*map(int, b)], labels=_POINTS[measure], weights="quadratic"))


def _judge(search: Search) -> _Opinions:
    played = search.played
    shares: list[tuple[_Episodes, float]] = []
    for each in search.preferences:
        if each.share is not None and each.first in played and each.second in played:
            first, second = played[each.first].episode, played[each.second].episode
            if first != second:
                shares.append(((first, second), each.share) if first < second else ((second, first), 1 - each.share))
    return {
        "completion": _means(((p.episode,), p.judge_score) for p in played.values()),
        "preference": {pair: _outcome(share, 0.5) for pair, share in _means(shares).items()},
    }


def _benchmark(search: Search, pairs: Iterable[_Episodes]) -> _Opinions:
    scores = _means(((p.episode,), p.benchmark_score) for p in search.played.values())
    higher: dict[_Episodes, float] = {
        (a, b): _outcome(scores[a,], scores[b,]) for a, b in pairs if (a,) in scores and (b,) in scores
    }
    return {"completion": scores, "naturalness": scores, "preference": higher}


def _means(values: Iterable[tuple[_Episodes, float | None]]) -> dict[_Episodes, float]:
    """Several candidates may have played the same episode, which then gets the mean of their values."""
    groups = defaultdict(list)
    for episodes, value in values:
        if value is not None:
            groups[episodes].append(value)
    return {episodes: fmean(group) for episodes, group in groups.items()}


def _outcome(first: float, second: float) -> float:
    return 1 + (first > second) - (first < second)


def _candidates(search: Search, ratings: Sequence[Rating]) -> Iterator[RatedCandidate]:
    for id, played in search.played.items():
        if own := [rating for rating in ratings if rating.shown == (played.episode,)]:
            yield RatedCandidate(
                id,
                raters=len({rating.rater for rating in own}),
                completion=fmean(rating.completion for rating in own if rating.completion),
                naturalness=fmean(rating.naturalness for rating in own if rating.naturalness),
                confidence=fmean(rating.confidence for rating in own),
                judge_score=played.judge_score,
                benchmark_score=played.benchmark_score,
                comments=tuple(rating.comment for rating in own if rating.comment),
            )
