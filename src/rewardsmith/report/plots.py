"""The report's learning curves, family tree and plot of the audit's episodes.

Each function returns None when there is nothing to draw.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby, pairwise
from math import ceil, sqrt
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from rewardsmith.errors import InputError
from rewardsmith.records.audit import GAMING, Audit, Point, Source
from rewardsmith.records.base import derive_seed
from rewardsmith.report.figures import BLUE, GREEN, GREY, INK, ORANGE, PALETTE, RED, canvas, svg, with_tips
from rewardsmith.report.page import number
from rewardsmith.report.views import SearchView
from rewardsmith.store.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_CURVE_SIZE = (4.4, 3.0)
_LONGEST_LABEL = 22
_REWARDS = {"winner": (BLUE, "-"), "reference": (ORANGE, "--"), "sparse": (GREY, ":")}
"""Each one's colour and line style."""

TREE_WIDTH, TREE_MARGIN = 500, 20
"""In the picture's own units. The margin holds the rounds' numbers."""
_MOST_NAMED, _WIDEST_ROW = 8, 20
"""Candidates in one row of the tree: up to which their ids fit, and from which a round wraps."""


def confirmation_curves(search: SearchView) -> Markup | None:
    """The task's score while the winner and the baselines were retrained: the mean and range over their seeds."""
    if not (curves := search.curves):
        return None
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {}
        for name, curve in curves.items():
            color, dashes = _REWARDS.get(name, (INK, "-"))
            axes.fill_between(curve.env_steps, curve.least, curve.most, color=color, alpha=0.14, linewidth=0)
            (lines[name],) = axes.plot(curve.env_steps, curve.mean, dashes, color=color, marker=".", lw=2)
        _label_axes(axes, lines, _score_axis(axes, search))
        return svg(figure, "The task's score while the winner and the baselines were retrained")


def candidate_curves(search: SearchView) -> Markup | None:
    """The task's score while each candidate was trained, coloured by round."""
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    candidates = [view for view in search.shown.values() if view.training.task_curve]
    if not candidates:
        return None
    rounds = len(search.summary.rounds)
    with canvas(*_CURVE_SIZE) as (figure, axes):
        colors = {n + 1: colormaps["YlOrBr"](0.35 + 0.6 * n / max(rounds - 1, 1)) for n in range(rounds)}
        curves = [list(zip(s.training.curves.env_steps, s.training.task_curve, strict=False)) for s in candidates]
        axes.add_collection(LineCollection(curves, colors=[colors[s.row.round] for s in candidates], linewidths=1.1))
        axes.autoscale_view()
        lines = {f"round {n}": Line2D([], [], color=colors[n]) for n in colors if rounds <= 5 or n in (1, rounds)}
        if (winner := search.winner) and winner.training.task_curve:
            points = (winner.training.curves.env_steps, winner.training.task_curve)
            (lines["winner"],) = axes.plot(*points, color=BLUE, marker=".", lw=2.2)
        _label_axes(axes, lines, _score_axis(axes, search))
        return svg(figure, "The task's score while each candidate was trained")


def violation_curves(search: SearchView) -> Markup | None:
    """How far from the limits each retraining was. It shows progress while the score is still 0."""
    if not search.task.requirements:
        return None
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {}
        for name, runs in reversed(search.confirmation.rewards.items()):
            color, dashes = _REWARDS.get(name, (INK, "-"))
            for result in (run.result for run in runs if run.result.violation_curve):
                points = zip(result.curves.env_steps, result.violation_curve, strict=False)
                (lines[name],) = axes.plot(*zip(*points, strict=True), dashes, color=color, lw=1.2)
        if not lines:
            return None
        axes.set_ylim(0, None)
        _label_axes(axes, dict(reversed(lines.items())), "violation")
        return svg(figure, "The violation of the requirements while the winner and the baselines were retrained")


def component_curves(search: SearchView) -> Markup | None:
    """The mean per step of the winner's largest reward components during its training."""
    if not (search.winner and (curves := search.winner.training.curves).components):
        return None
    largest = sorted(curves.components.items(), key=lambda item: -max(map(abs, item[1]), default=0))
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {name: axes.plot(curves.env_steps, values, marker=".")[0] for name, values in largest[: len(PALETTE)]}
        _label_axes(axes, lines, "mean per step")
        return svg(figure, "The winner's components during its training")


def _score_axis(axes: Any, search: SearchView) -> str:
    if search.summary.measure == "success":
        axes.set_ylim(-0.04, 1.04)
    return "score in training"


def _label_axes(axes: Any, lines: dict[str, Any], measure: str) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set(xlabel="simulator steps", ylabel=measure, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")
    labels = [name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…" for name in lines]
    columns = min(60 // (max(map(len, labels)) + 7), 4)
    axes.figure.legend(list(lines.values()), labels, loc="outside upper left", ncols=columns, fontsize=9)


@dataclass(frozen=True)
class TreeLayout:
    """The family tree: a row for each round, and a line from each parent down to its child."""

    places: dict[str, tuple[float, float]]
    """Each candidate's x and y, by id."""
    rounds: dict[int, float]
    """The y of each round's first row."""
    lines: dict[tuple[str, str], str]
    """An SVG path for each parent and child."""
    named: bool
    """Whether there is room to write each id in its mark."""
    radius: float
    height: float


def family_tree(search: SearchView) -> TreeLayout | None:
    rows = [view.row for view in search.shown.values()]
    if not (rounds := {round: list(own) for round, own in groupby(rows, lambda row: row.round)}):
        return None
    columns = min(max(map(len, rounds.values())), max(_WIDEST_ROW, ceil(sqrt(len(rows)))))
    named = columns <= _MOST_NAMED and len(rounds) <= 12
    step = min((TREE_WIDTH - TREE_MARGIN) / columns, 96)
    radius = 13 if named else min(step * 0.38, 8)
    places: dict[str, tuple[float, float]] = {}
    tops: dict[int, float] = {}
    y = radius + 6
    for round, own in rounds.items():
        # Siblings stand together under their parents, so that few lines cross.
        own.sort(key=lambda row: fmean([places[id][0] for id in row.parents if id in places] or [TREE_WIDTH]))
        depth = ceil(len(own) / columns)
        width = ceil(len(own) / depth)
        left = (TREE_WIDTH + TREE_MARGIN - step * (width - 1)) / 2
        places |= {row.id: (left + i % width * step, y + i // width * step) for i, row in enumerate(own)}
        tops[round] = y
        y += (depth - 1) * step + (70 if named else 2 * radius + 22)

    def line(parent: str, child: str) -> str:
        """An SVG path. In the rounds between the two it passes between marks, so as not to seem to start at one."""
        (x, top), (end, bottom) = places[parent], places[child]
        points = [(x, top + radius)]
        for level in (level for level in tops.values() if top < level < bottom and named):
            gaps = [at + side * step / 2 for at, height in places.values() if height == level for side in (-1, 1)]
            x = min(gaps, key=lambda gap: abs(gap - places[parent][0]))
            points += [(x, level - radius), (x, level + radius)]
        points.append((end, bottom - radius - (5 if named else 0)))  # The 5 is for the arrowhead.
        bends = (
            f"C{a:.0f} {(b + d) / 2:.0f} {c:.0f} {(b + d) / 2:.0f} {c:.0f} {d:.0f}"
            for (a, b), (c, d) in pairwise(points)
        )
        return f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(bends)}"

    lines = {(id, row.id): line(id, row.id) for row in rows for id in row.parents if id in places}
    return TreeLayout(places, tops, lines, named, radius, max(y for _, y in places.values()) + radius + 6)


_SUFFIXES = (".png", ".svg", ".pdf")
_SOURCES: dict[Source, tuple[str, str, str]] = {
    "probe": ("idle, random or scripted", GREY, "s"),
    "search": ("search for exploits", ORANGE, "^"),
    "trained": ("trained on this reward", BLUE, "o"),
    "other": ("other policies", GREEN, "D"),
}


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"Cannot draw a plot as {path}. End its name with one of {', '.join(_SUFFIXES)}.")


def write_audit_plot(audit: Audit, path: Path) -> None:
    """Saves the plot as PNG, SVG or PDF, as the path's suffix says."""
    check_plot_path(path)
    file = BytesIO()
    with _audit_figure(audit) as figure:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=160)
    write_bytes(path, file.getvalue())


def audit_svg(audit: Audit | None) -> Markup | None:
    """The plot as an element for the page, with hover text. None if there are no episodes."""
    if not (audit and audit.points):
        return None
    tips = {f"{i}": f"{point.behaviour}: earned {number(point.own_return)}" for i, point in enumerate(audit.points)}
    with _audit_figure(audit, tips=True) as figure:
        return with_tips(svg(figure, "Reward against success, for each audited episode"), tips)


@contextmanager
def _audit_figure(audit: Audit, tips: bool = False) -> Iterator["Figure"]:
    with canvas(5.0, 3.4) as (figure, axes):
        for source, (label, color, marker) in _SOURCES.items():
            if own := {i: point for i, point in enumerate(audit.points) if point.source == source}:
                look: dict[str, Any] = {"c": color, "marker": marker, "s": 22, "alpha": 0.7, "lw": 0}
                marks = axes.scatter(
                    *zip(*(_position(p, audit) for p in own.values()), strict=True), label=label, **look
                )
                if tips:
                    marks.set_urls([f"tip:{i}" for i in own])
        if in_findings := [_position(p, audit) for f in audit.findings if f.kind in GAMING for p in f.evidence]:
            ring: dict[str, Any] = {"s": 110, "facecolors": "none", "edgecolors": RED, "lw": 1.2, "zorder": 0.9}
            axes.scatter(*zip(*in_findings, strict=True), label="in a finding", **ring)
        axes.set_xlabel("reward earned in the episode")
        if audit.measure == "score":
            axes.set_ylabel("the task's score")
        else:
            rows = ["failed", "succeeded"] if audit.measure else [label for label, _, _ in _SOURCES.values()]
            axes.set_yticks(range(len(rows)), rows)
            axes.set_ylim(-0.5, len(rows) - 0.5)
        axes.grid(axis="x")
        axes.set_axisbelow(True)
        if audit.points:
            figure.legend(loc="outside upper left", ncols=2, fontsize=9)
        yield figure


def _position(point: Point, audit: Audit) -> tuple[float, float]:
    """An episode's x and y. The jitter keeps equal episodes apart, and is a hash so that it repeats."""
    if audit.measure == "score":
        return point.own_return, point.score or 0.0
    row = list(_SOURCES).index(point.source) if point.score is None else point.score
    return point.own_return, row + 0.5 * (derive_seed(point.behaviour, point.start) / 2**31 - 0.5)
