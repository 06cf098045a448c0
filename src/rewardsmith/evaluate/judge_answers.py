"""Parses a judge's free-text answers. Markdown and filler words are ignored. An ambiguous answer gives None."""

import re
from collections.abc import Sequence

from rewardsmith.records.calls import ModelCall

MAX_SUBTASKS = 10
MAX_REASON_CHARS = 600
MAX_REVIEW_CHARS = 4000
_MAX_LINE_CHARS = 4000

_NUMBERED = re.compile(r"(?:subtask|step)? ?#?(\d{1,3}) ?(?:[:)=|]|[.-](?!\d)| (?=[01.])) ?(.*)", re.IGNORECASE)
_SCORE = re.compile(
    r"[<(\[]?(?P<value>\d{1,3}(?:[.,]\d+)?|\.\d+)(?: ?/ ?(?P<whole>[1-9]\d{0,2})|(?P<percent> ?%))?"
    r"(?![\w%/]|[.,-]\d|,? (?:or|to|out of) \d)[>)\]]?(?P<reason>.*)"
)
_SCORE_LABEL = re.compile(r"\b(?:score|grade)(?: ?[:=]| of| is)? ?", re.IGNORECASE)
_SIDE = r"(?:episode |agent |policy )?<?(?P<side>a|b|tie)\b>?"
_LABELLED_SIDE = re.compile(
    r"\b(?:better|winner|answer|verdict|choice)(?: episode| one)?\"? ?(?:[:=]|is:?) ?\"?"
    rf"(?:a (?=tie))?{_SIDE}"
    r"(?!,? ?(?:or|and|/|,) ?[ab]\b)(?= ?(?:$|[^\w ]|because|since))",
    re.IGNORECASE,
)
_BARE_SIDE = re.compile(rf"^{_SIDE}(?= ?(?:$|[-.,;(\u2013\u2014]|because|since))", re.IGNORECASE)
_STATED_SIDE = re.compile(rf"(?:^|[.,;] |so ){_SIDE} (?:(?:is|does|did) better|wins)\b", re.IGNORECASE)
_FILLER = " -:|,;.=>)\u2013\u2014"


def answer_of(call: ModelCall) -> str:
    """The reply without its thinking, and without a last word that may have been cut in two."""
    if call.finish_reason in ("refusal", "content_filter"):
        return ""
    text = call.reply
    if call.finish_reason == "length" and text[-1:].strip():
        text = "".join(text.rsplit(None, 1)[:-1])
    # Some templates supply the opening tag themselves, and a cut-off reply lacks the closing one.
    text = re.split(r"</think(?:ing)?>", text, flags=re.IGNORECASE)[-1]
    return re.split(r"<think(?:ing)?>", text, flags=re.IGNORECASE)[0].strip()


def read_subtasks(answer: str) -> tuple[str, ...] | None:
    """The items of the answer's last numbered list or, if it has none, its bullet points."""
    items: list[str] = []
    for number, text in _numbered(answer):
        items = [text] if number == 1 else [*items, text]
    items = items or [_plain(line) for line in answer.splitlines() if re.match(r"[-*\u2022] ", line)]
    items = list(dict.fromkeys(item[:MAX_REASON_CHARS] for item in items if re.search(r"[^\W\d]", item)))
    # The last one is the goal itself, so it is kept when the list is too long.
    return (*items[:-1][: MAX_SUBTASKS - 1], items[-1]) if items else None


def read_scores(answer: str, subtasks: Sequence[str]) -> dict[int, tuple[float, str]]:
    """Score and reason by the subtask's index, for those that have one. A later line overrides an earlier."""
    lines = _numbered(answer)
    if len(subtasks) == 1 and not lines:
        lines = [(1, " ".join(_lines(answer)))]
    scores = {}
    for number, text in lines:
        if 1 <= number <= len(subtasks) and (found := _score(text, subtasks[number - 1])):
            scores[number - 1] = found
    return scores


def read_revision(answer: str, subtasks: Sequence[str]) -> tuple[str, ...] | None:
    """The subtasks with the one replacement that the answer asks for, or unchanged if it says to keep them."""
    for line in reversed(_lines(answer)):
        if re.fullmatch(r"(?:\w+: )?(?:keep|none|no changes?)(?: all| it| them| the \w+)?\.?", line, re.IGNORECASE):
            return tuple(subtasks)
        change = re.search(r"\breplace (?:subtask )?#?(\d{1,3})(?: with:?| ?[:.-]) (\w.*)", line, re.IGNORECASE)
        if change and 1 <= (number := int(change[1])) <= len(subtasks):
            return (*subtasks[: number - 1], change[2][:MAX_REASON_CHARS], *subtasks[number:])
    return None


def read_preference(answer: str) -> tuple[float, str] | None:
    """A's share of the win (1, 0 or 0.5), and the rest of the answer as the reason."""
    lines = _lines(re.sub(r":\**\s*\n", ": ", answer))
    for pattern in (_LABELLED_SIDE, _STATED_SIDE, _BARE_SIDE):
        sides = [match["side"].lower() for line in lines for match in pattern.finditer(line)]
        # Only a labelled verdict can overrule an earlier one. Bare letters may be headings.
        if sides and (pattern is _LABELLED_SIDE or len(set(sides)) == 1):
            words = " ".join(line for line in lines if not pattern.fullmatch(line.rstrip(".")))
            return {"a": 1.0, "b": 0.0, "tie": 0.5}[sides[-1]], words[:MAX_REASON_CHARS]
    return None


def read_review(answer: str) -> str | None:
    return answer[:MAX_REVIEW_CHARS] or None


def _score(text: str, subtask: str) -> tuple[float, str] | None:
    name = _plain(subtask).rstrip(".")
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
    return [(int(match[1]), match[2]) for line in _lines(answer) if (match := _NUMBERED.fullmatch(line))]


def _lines(answer: str) -> list[str]:
    lines = (_plain(line) for line in answer.splitlines() if not re.fullmatch(r"```\w*", line.strip()))
    return [line for line in lines if line]


def _plain(line: str) -> str:
    """The line without Markdown markup."""
    return " ".join(re.sub("[*`]", "", line[:_MAX_LINE_CHARS]).split()).lstrip("#>|-\u2022 ")
