"""Parses a judge's free-text answers. Markdown and filler words are ignored. An ambiguous answer gives None."""

import re

from rewardsmith.records.calls import ModelCall

MAX_REASON_CHARS = 600
MAX_REVIEW_CHARS = 4000
_MAX_LINE_CHARS = 4000

_SIDE = r"(?:episode |agent |policy )?<?(?P<side>a|b|tie)\b>?"
_LABELLED_SIDE = re.compile(
    r"\b(?:better|winner|answer|verdict|choice)(?: episode| one)?\"? ?(?:[:=]|is:?) ?\"?"
    rf"(?:a (?=tie))?{_SIDE}"
    r"(?!,? ?(?:or|and|/|,) ?[ab]\b)(?= ?(?:$|[^\w ]|because|since))",
    re.IGNORECASE,
)
_BARE_SIDE = re.compile(rf"^{_SIDE}(?= ?(?:$|[-.,;(\u2013\u2014]|because|since))", re.IGNORECASE)
_STATED_SIDE = re.compile(rf"(?:^|[.,;] |so ){_SIDE} (?:(?:is|does|did) better|wins)\b", re.IGNORECASE)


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


def read_preference(answer: str) -> tuple[float, str] | None:
    """A's share of the win (1, 0 or 0.5), and the rest of the answer as the reason."""
    lines = plain_lines(re.sub(r":\**\s*\n", ": ", answer))
    for pattern in (_LABELLED_SIDE, _STATED_SIDE, _BARE_SIDE):
        sides = [match["side"].lower() for line in lines for match in pattern.finditer(line)]
        # Only a labelled verdict can overrule an earlier one. Bare letters may be headings.
        if sides and (pattern is _LABELLED_SIDE or len(set(sides)) == 1):
            words = " ".join(line for line in lines if not pattern.fullmatch(line.rstrip(".")))
            return {"a": 1.0, "b": 0.0, "tie": 0.5}[sides[-1]], words[:MAX_REASON_CHARS]
    return None


def read_review(answer: str) -> str | None:
    return answer[:MAX_REVIEW_CHARS] or None


def plain_lines(answer: str) -> list[str]:
    """The answer's lines without markup, leaving out empty ones and code fences."""
    lines = (without_markup(line) for line in answer.splitlines() if not re.fullmatch(r"```\w*", line.strip()))
    return [line for line in lines if line]


def without_markup(line: str) -> str:
    """The line without Markdown markup."""
    return " ".join(re.sub("[*`]", "", line[:_MAX_LINE_CHARS]).split()).lstrip("#>|-\u2022 ")
