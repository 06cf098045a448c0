"""A study's page is a list of sections, each with some words, pictures and tables."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup

from rewardsmith.report.page import MISSING, number


class Column(NamedTuple):
    name: str
    numeric: bool


class Table(NamedTuple):
    columns: list[Column]
    rows: list[list[str]]
    caption: str = ""


class Section(NamedTuple):
    title: str
    text: str
    figures: Sequence[tuple[str, Markup]] = ()
    tables: Sequence[Table] = ()
    code: Sequence[str] = ()


def table(data: pd.DataFrame, columns: Mapping[str, str | tuple[str, str, str]]) -> Table:
    """`columns` gives each heading a column of `data`, or the three of a mean and its interval."""
    if data.empty:
        return Table([], [])
    headings = [
        Column(heading, isinstance(source, tuple) or pd.api.types.is_numeric_dtype(data[source]))
        for heading, source in columns.items()
    ]
    rows = [
        [ranged(*(row[name] for name in s)) if isinstance(s, tuple) else cell(row[s]) for s in columns.values()]
        for row in data.to_dict("records")
    ]
    return Table(headings, rows)


def cell(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, float):
        return number(round(value, 10) + 0.0)
    return f"{value:,}" if isinstance(value, int) else str(value)


def ranged(mean: float, low: float, high: float) -> str:
    """
    >>> ranged(0.5, 0.25, 0.75)
    '0.50 [0.25, 0.75]'
    """
    return cell(mean) if pd.isna(low) else f"{cell(mean)} [{cell(low)}, {cell(high)}]"
