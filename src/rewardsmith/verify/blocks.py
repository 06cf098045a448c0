"""Splits a model's reply into code blocks, with or without Markdown fences, and drops its reasoning."""

import keyword
import re
import textwrap
from dataclasses import dataclass

from rewardsmith.errors import RewardFault
from rewardsmith.sandbox.source import parse

_TAG = re.compile(r"(?<![`'\"])<(/?)(?:think|thinking|thought|reasoning)>", re.IGNORECASE)
# Looser than CommonMark: models indent fences freely, and put them on a line with prose or code.
_OPENING = re.compile(r"(?<![`~])(`{3,}+|~{3,}+)[ \t]*+([\w+#.-]*+)[^`~]*+$")
_WRAPPER = re.compile(r"^[ \t]*</?(?:code|answer|python)>[ \t]*$", re.MULTILINE)
_PROSE = re.compile(r"(?![\s)\]}@'\"])(?![\w.]++(?:, \w++)*+ ?[-+*/]?[=(\[])\W*+(\w*)")
_MAX_PROSE_LINES = 200


@dataclass(frozen=True)
class Block:
    text: str
    language: str = ""
    closed: bool = True


def without_reasoning(reply: str) -> str:
    """The answer: the text after the last `</think>` or similar tag, up to any opening tag that is never closed."""
    start, end = 0, None
    for tag in _TAG.finditer(reply):
        before = reply[max(tag.start() - 200, 0) : tag.start()].rpartition("\n")[2]
        if "# " in before:
            continue
        if tag[1]:
            start, end = tag.end(), None
        elif end is None and not before.strip():
            end = tag.start()
    return reply[start:end]


def fenced(text: str) -> list[Block]:
    """The fenced blocks in order, without the indentation or quotation marks around them."""
    blocks, lines = [], iter(text.split("\n"))
    for line in lines:
        opening = _OPENING.search(line)
        if not opening:
            continue
        fence, language, before = opening[1], opening[2].lower(), line[: opening.start()]
        if any(map(str.isalpha, before)) and line[opening.end(2) :].strip():
            continue
        quoted, closed = before.lstrip().startswith(">"), False
        body: list[str] = []
        for inner in lines:
            code = re.sub(r"^\s*> ?", "", inner) if quoted else inner
            # A fence deeper than the opening one, between triple quotes, belongs to a docstring.
            if fence in code and _indent(code) > len(before) and "\n".join(body[-200:]).count('"""') % 2:
                body.append(code)
            elif closed := code.lstrip().startswith(fence):
                break
            elif closed := code.rstrip().endswith(fence) and "#" not in code:
                body.append(code.rstrip().rstrip(fence[0]))
                break
            else:
                body.append(code)
        blocks.append(Block(textwrap.dedent("\n".join(body)).strip("\n"), language, closed))
    return blocks


def unfenced(text: str) -> Block:
    """The text with its lines of prose blanked, so that the others keep their numbers."""
    lines = textwrap.dedent(_WRAPPER.sub("", text)).split("\n")
    for _ in range(_MAX_PROSE_LINES):
        try:
            parse("\n".join(lines))
            break
        except RewardFault as fault:
            line = min(fault.line or 0, len(lines))
        prose = _PROSE.match(lines[line - 1]) if line and lines[line - 1] else None
        if not prose or keyword.iskeyword(prose[1]):
            break
        lines[line - 1] = ""
    return Block("\n".join(lines))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
