"""Formats code, diffs, long text and small tables for the pages. All HTML is escaped."""

import json
from collections.abc import Container, Iterator, Mapping
from difflib import unified_diff
from typing import Any

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import DiffLexer, PythonLexer

from rewardsmith.report.page import number

LONGEST_TEXT = 30_000


def clip(text: str) -> str:
    """The text cut to `LONGEST_TEXT` characters, with a note if anything was cut."""
    if len(text) <= LONGEST_TEXT:
        return text
    return f"{text[:LONGEST_TEXT]}\n[{len(text) - LONGEST_TEXT:,} more characters are in the search's records]"


def code(source: str, faulty_line: int | None = None) -> Markup:
    """Python source with colours and line numbers, and with `faulty_line` marked."""
    # Leading blank lines stay, so that line numbers agree with the verdict's.
    return _listing(clip(source), PythonLexer(stripnl=False), "numbered", faulty_line)


def diff(before: str, after: str) -> Markup | None:
    """A coloured unified diff. None if the lines are the same."""
    lines = list(unified_diff(clip(before).splitlines(), clip(after).splitlines(), n=2, lineterm=""))[2:]
    return _listing("\n".join(lines), DiffLexer(), "diff") if lines else None


def _listing(text: str, lexer: Lexer, kind: str, faulty_line: int | None = None) -> Markup:
    """Each line is a block, so that a long one can wrap under its own number."""
    lines = highlight(text, lexer, HtmlFormatter(nowrap=True)).split("\n")[:-1]
    tags = ("mark" if place == faulty_line else "span" for place in range(1, len(lines) + 1))
    blocks = "".join(f"<{tag}>{line}\n</{tag}>" for tag, line in zip(tags, lines, strict=True))
    return Markup(f'<pre class="code {kind}">{blocks}</pre>')


def facts(details: Mapping[str, Any], within: str = "", omit: Container[str] = ()) -> Iterator[tuple[str, str]]:
    """Any JSON object as rows of a table, without the keys in `omit`.

    >>> list(facts({"env_steps": 12000, "gates": {"near_key": 0.5}, "shares": [0.1, 1.0]}))
    [('env steps', '12,000'), ('gates: near_key', '0.50'), ('shares', '0.10, 1.00')]
    """
    for key, value in details.items():
        if key in omit:
            continue
        name = f"{within}: {key}" if within else key.replace("_", " ")
        if isinstance(value, Mapping):
            yield from facts(value, name)
        else:
            yield name, clip(", ".join(map(_fact, value)) if isinstance(value, list | tuple) else _fact(value))


def _fact(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if value is None or isinstance(value, float):
        return number(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def sparkline(values: tuple[float, ...]) -> str:
    """A polyline's points in a box of 100 by 20. A figure for each of 400 candidates would take minutes."""
    low, span = min(values), max(values) - min(values)
    heights = [(value - low) / span if span else 0.5 for value in values]
    return " ".join(f"{100 * i / max(len(values) - 1, 1):.0f},{19 - 18 * y:.0f}" for i, y in enumerate(heights))
