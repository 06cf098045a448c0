"""Answers a waiting search's questions to its human judge from the ratings."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

from rewardsmith.rate.search import Search
from rewardsmith.records.ratings import Question, Rating, subject
from rewardsmith.store.cache import project_root
from rewardsmith.store.files import DamagedFile, read_record, write_text


def asked(search: Search) -> dict[Path, Question]:
    """The questions that the search has yet to collect, by the file in which it looks for each reply."""
    if not search.waits:
        return {}
    folder = project_root() / search.files.runtime().requests.folder
    questions = {}
    for path in sorted(folder.glob("*.question.json")):
        with suppress(DamagedFile):  # The search has just collected it.
            question = read_record(path, Question)
            if (question.task, question.seed) == (search.task.ref.fingerprint, search.settings.seed):
                questions[path.with_name(path.name.replace(".question.json", ".reply.txt"))] = question
    return questions


def answered(reply_file: Path) -> bool:
    try:
        return bool(reply_file.read_bytes().strip())
    except FileNotFoundError:
        return False


def answer(search: Search, ratings: Sequence[Rating], changed: str | None = None) -> None:
    """Writes the replies that the ratings allow. One that exists stays, unless its subject is `changed`."""
    for path, question in asked(search).items():
        about = subject(question.clips)
        own = [rating for rating in ratings if subject(rating.clips) == about]
        if own and (about == changed or not answered(path)):
            write_text(path, reply(question, own) + "\n")


def reply(question: Question, ratings: Sequence[Rating]) -> str:
    """In the form that the judge reads: the raters' majority for a pair, and their mean for a clip."""
    comments = [(rating, " ".join(rating.comment.split())) for rating in ratings if rating.comment.strip()]
    if question.kind == "compare":
        first = question.clips[0]
        share = fmean(rating.share_of(first) for rating in ratings)
        lines = [f"With A on the {'left' if r.clips[0] == first else 'right'}: {words}" for r, words in comments]
        return "\n".join([*lines, f"Better: {'A' if share > 0.5 else 'B' if share < 0.5 else 'tie'}"])
    completion = fmean(rating.completion for rating in ratings if rating.completion)
    naturalness = fmean(rating.naturalness for rating in ratings if rating.naturalness)
    rated = f"Completion was rated {completion:.2g} and naturalness {naturalness:.2g}, each from 1 to 5."
    text = " ".join([rated, *(words for _, words in comments)])
    return f"1: {(completion - 1) / 4:.3f} - {text}" if question.kind == "score" else text
