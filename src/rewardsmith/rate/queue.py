"""What a rater is asked, and in which order: a sample of the search's episodes, and a waiting search's questions.

With `judge.name=human`, the ratings are also written out as the replies that the search waits for.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rewardsmith.rate.search import Search, episode_id
from rewardsmith.records.base import derive_seed
from rewardsmith.records.ratings import Clip, Question, Rating, subject
from rewardsmith.store.cache import project_root
from rewardsmith.store.files import DamagedFile, read_record, write_text


@dataclass(frozen=True)
class Item:
    """One page of the rating form."""

    clips: tuple[Clip, ...]
    """One clip, or a pair from left to right."""
    episodes: tuple[str, ...]
    """Each clip's `episode_id`."""
    awaited: bool = False
    """The search cannot go on without it."""

    @property
    def subject(self) -> str:
        return subject(self.episodes)

    @property
    def is_tie(self) -> bool:
        """Whether it pairs an episode with itself, which nobody need be asked about."""
        return len(set(self.episodes)) < len(self.episodes)


def sample(search: Search, most: int) -> list[Item]:
    """Up to `most` different episodes, and as many pairs of them. All raters get the same, so they can be compared."""
    played = search.played
    drawn = sorted(played, key=lambda id: (id != search.best, derive_seed(search.settings.seed, "rate", id)))
    clips: dict[str, Clip] = {}
    for id in drawn:
        clips.setdefault(played[id].episode, played[id].clip)
    episodes = list(clips)[:most]
    # First the pairs that the judge compared, on which agreement with it can be measured.
    judged = [
        (played[each.first].episode, played[each.second].episode)
        for each in search.preferences
        if each.first in played and each.second in played
    ]
    ring = list(zip(episodes, episodes[1:] + episodes[:1], strict=True))
    pairs = {subject(pair): pair for pair in judged + ring if pair[0] != pair[1] and set(pair) <= set(episodes)}
    groups = [*((episode,) for episode in episodes), *list(pairs.values())[: len(episodes)]]
    return [Item(tuple(clips[episode] for episode in group), group) for group in groups]


def queue(rater: str, items: Iterable[Item]) -> list[Item]:
    """The awaited items, then clips, then pairs. Order and sides are random for each rater, and the same each visit."""
    by_subject = {item.subject: item for item in sorted(items, key=lambda item: item.awaited) if not item.is_tie}
    shown = []
    for item in by_subject.values():
        order = sorted(range(len(item.clips)), key=lambda i: derive_seed(rater, item.subject, item.episodes[i]))
        shown.append(Item(tuple(item.clips[i] for i in order), tuple(item.episodes[i] for i in order), item.awaited))
    return sorted(shown, key=lambda item: (not item.awaited, len(item.clips), derive_seed(rater, item.subject)))


@dataclass(frozen=True)
class OpenQuestion:
    """A question to the human judge whose reply the search has yet to collect."""

    kind: str
    """`score`, `compare` or `review`."""
    item: Item
    """For `compare`, A and then B."""
    reply_file: Path

    @property
    def answered(self) -> bool:
        try:
            return bool(self.reply_file.read_bytes().strip())
        except FileNotFoundError:
            return False


def open_questions(search: Search) -> list[OpenQuestion]:
    if not search.waits:
        return []
    folder = project_root() / search.files.runtime().requests.folder
    questions = []
    for path in sorted(folder.glob("*.question.json")):
        with suppress(DamagedFile):  # The search has just collected it.
            question = read_record(path, Question)
            if (question.task, question.seed) == (search.task.ref.fingerprint, search.settings.seed):
                episodes = tuple(episode_id(search.files, clip) for clip in question.clips)
                reply_file = path.with_name(path.name.replace(".question.json", ".reply.txt"))
                questions.append(OpenQuestion(question.kind, Item(question.clips, episodes, awaited=True), reply_file))
    return questions


def write_replies(search: Search, ratings: Sequence[Rating], changed: str | None = None) -> None:
    """Answers the open questions that the ratings cover. An existing reply stays, unless its subject is `changed`."""
    for question in open_questions(search):
        item = question.item
        own = [rating for rating in ratings if rating.subject == item.subject]
        if (own or item.is_tie) and (item.subject == changed or not question.answered):
            write_text(question.reply_file, reply(question.kind, item, own) + "\n")


def reply(kind: str, item: Item, ratings: Sequence[Rating]) -> str:
    """The ratings as a judge's reply: the raters' majority for a pair, and their mean for a clip."""
    if item.is_tie:
        return "Both policies played the same episode.\nBetter: tie"
    comments = [(rating, " ".join(rating.comment.split())) for rating in ratings if rating.comment.strip()]
    if kind == "compare":
        first = item.episodes[0]
        share = fmean(rating.share_of(first) for rating in ratings)
        lines = [f"With A on the {'left' if r.shown[0] == first else 'right'}: {words}" for r, words in comments]
        return "\n".join([*lines, f"Better: {'A' if share > 0.5 else 'B' if share < 0.5 else 'tie'}"])
    completion = fmean(rating.completion for rating in ratings if rating.completion)
    naturalness = fmean(rating.naturalness for rating in ratings if rating.naturalness)
    rated = f"Completion was rated {completion:.2g} and naturalness {naturalness:.2g}, each from 1 to 5."
    text = " ".join([rated, *(words for _, words in comments)])
    return f"1: {(completion - 1) / 4:.3f} - {text}" if kind == "score" else text
