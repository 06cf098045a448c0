"""Parses the judge's answers about subtasks: a list of them, scores on each, and a revision of the list."""

import re
from collections.abc import Sequence

from rewardsmith.evaluate.judge import MAX_REASON_CHARS, plain_lines, without_markup

MAX_SUBTASKS = 10

_NUMBERED = re.compile(r"(?:subtask|step)? ?#?(\d{1,3}) ?(?:[:)=|]|[.-](?!\d)| (?=[01.])) ?(.*)", re.IGNORECASE)
_SCORE = re.compile(
    r"[<(\[]?(?P<value>\d{1,3}(?:[.,]\d+)?|\.\d+)(?: ?/ ?(?P<whole>[1-9]\d{0,2})|(?P<percent> ?%))?"
    r"(?![\w%/]|[.,-]\d|,? (?:or|to|out of) \d)[>)\]]?(?P<reason>.*)"
)
_SCORE_LABEL = re.compile(r"\b(?:score|grade)(?: ?[:=]| of| is)? ?", re.IGNORECASE)
_FILLER = " -:|,;.=>)\u2013\u2014"


def read_subtasks(answer: str) -> tuple[str, ...] | None:
    """The items of the answer's last numbered list or, if it has none, its bullet points."""
    items: list[str] = []
    for number, text in _numbered(answer):
        items = [text] if number == 1 else [*items, text]
    items = items or [without_markup(line) for line in answer.splitlines() if re.match(r"[-*\u2022] ", line)]
    items = list(dict.fromkeys(item[:MAX_REASON_CHARS] for item in items if re.search(r"[^\W\d]", item)))
    # The last one is the goal itself, so it is kept when the list is too long.
    return (*items[:-1][: MAX_SUBTASKS - 1], items[-1]) if items else None


def read_scores(answer: str, subtasks: Sequence[str]) -> dict[int, tuple[float, str]]:
    """Score and reason by the subtask's index, for those that have one. A later line overrides an earlier."""
    lines = _numbered(answer)
    if len(subtasks) == 1 and not lines:
        lines = [(1, " ".join(plain_lines(answer)))]
    scores = {}
    for number, text in lines:
        if 1 <= number <= len(subtasks) and (found := _score(text, subtasks[number - 1])):
            scores[number - 1] = found
    return scores


def read_revision(answer: str, subtasks: Sequence[str]) -> tuple[str, ...] | None:
    """The subtasks with the one replacement that the answer asks for, or unchanged if it says to keep them."""
    for line in reversed(plain_lines(answer)):
        if re.fullmatch(r"(?:\w+: )?(?:keep|none|no changes?)(?: all| it| them| the \w+)?\.?", line, re.IGNORECASE):
            return tuple(subtasks)
        change = re.search(r"\breplace (?:subtask )?#?(\d{1,3})(?: with:?| ?[:.-]) (\w.*)", line, re.IGNORECASE)
        if change and 1 <= (number := int(change[1])) <= len(subtasks):
            return (*subtasks[: number - 1], change[2][:MAX_REASON_CHARS], *subtasks[number:])
    return None


def _score(text: str, subtask: str) -> tuple[float, str] | None:
    name = without_markup(subtask).rstrip(".")
    if text.lower().startswith(name.lower()):
        text = text[len(name) :].lstrip(" :|.=").removeprefix("- ")
    before, match = "", _SCORE.match(text)
    if not match and (labels := list(_SCORE_LABEL.finditer(text))):
        before, match = text[: labels[-1].start()], _SCORE.match(text, labels[-1].end())
    if not match:
        return None
    value = float(match["value"].replace(",", ".")) / (100 if match["percent"] else int(match["whole"] or 1))
    reason = match["reason"].lstrip(_FILLER).rstrip(" |") or before.rstrip(_FILLER + "(")
    return (value, reason[:MAX_REASON_CHARS]) if value <= 1 else None


def _numbered(answer: str) -> list[tuple[int, str]]:
    return [(int(match[1]), match[2]) for line in plain_lines(answer) if (match := _NUMBERED.fullmatch(line))]
