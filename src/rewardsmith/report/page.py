"""Renders Jinja templates as single HTML files that work offline, with every value escaped."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import ChoiceLoader, Environment, FileSystemBytecodeCache, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rewardsmith.records.summary import Confirmed

MISSING = "\N{EN DASH}"
# Browsers hide or drop these, and the direction marks can make code read as something it is not.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def render(package: str, template: str, /, **context: Any) -> str:
    """The page made from `<package>/templates/<template>`, with every value escaped.

    The template starts with `{% extends "base.html" %}` and fills the blocks `title` and `content`.
    It may use the filters `number`, `count`, `counted`, `interval`, `prose` and `breakable`, and the classes in
    `style.css`. A page can run no script and load nothing.
    """
    return printable(_environment(package).get_template(template).render(context)) + "\n"


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=templates(package),
        bytecode_cache=FileSystemBytecodeCache(),  # Every DVC stage renders the live page, in a new process.
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= FILTERS
    return environment


def framed(page: str) -> str:
    """The page for a sandboxed frame such as MLflow's, where links do not work. It adds one script that opens them."""
    script = (files("rewardsmith.report") / "templates/framed.js").read_text(encoding="utf-8")
    allowed = f"script-src 'sha256-{b64encode(sha256(script.encode()).digest()).decode()}'; style-src"
    return page.replace("style-src", allowed, 1).replace("</head>", f"<script>{script}</script>\n</head>", 1)


def templates(package: str) -> ChoiceLoader:
    """A loader for a package's templates, and for the shared ones that they extend."""
    return ChoiceLoader([PackageLoader(package), PackageLoader("rewardsmith.report")])


def printable(text: str) -> str:
    """The text with control characters and direction marks replaced by a visible one."""
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def number(value: float | None) -> str:
    """Two decimals, except where they would hide a small value or pad a large one.

    >>> [number(value) for value in (0.5, 0.0004, 12345.6, 0)]
    ['0.50', '0.0004', '12,346', '0.00']
    """
    if value is None:
        return MISSING
    if 0 < abs(value) < 0.01 or abs(value) >= 1e9:
        return f"{value:.2g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, in the plural if need be.

    >>> counted(1, "seed"), counted(1200, "step")
    ('1 seed', '1,200 steps')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def interval(score: Confirmed) -> str:
    """A score's 95% interval, such as `0.55 to 1.00`."""
    return "too few seeds" if score.low is None else f"{number(score.low)} to {number(score.high)}"


def prose(text: str) -> Markup:
    """A message with its `names` set as code.

    >>> str(prose("`a` < b"))
    '<code>a</code> &lt; b'
    """
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def breakable(name: str) -> Markup:
    """A name that a narrow column wraps between its words, and not inside one.

    >>> str(breakable("door_open<"))
    'door_<wbr>open&lt;'
    """
    return Markup("<wbr>").join(re.split(r"(?<=[_./])(?=[A-Za-z])", name))


FILTERS: dict[str, Any] = {
    "number": number,
    "interval": interval,
    "prose": prose,
    "breakable": breakable,
    "count": "{:,}".format,
    "counted": counted,
}
