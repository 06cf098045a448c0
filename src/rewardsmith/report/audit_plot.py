"""Plots an audit's episodes: each one's return under the reward, against its task score."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from rewardsmith.errors import InputError
from rewardsmith.records.audit import GAMING, Audit, Point, Source
from rewardsmith.records.base import derive_seed
from rewardsmith.report.figures import BLUE, GREEN, GREY, ORANGE, RED, canvas, svg, with_tips
from rewardsmith.report.page import number
from rewardsmith.store.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")
_SOURCES: dict[Source, tuple[str, str, str]] = {
    "probe": ("probes", GREY, "s"),
    "search": ("exploit search", ORANGE, "^"),
    "trained": ("trained on it", BLUE, "o"),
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
            figure.legend(loc="outside upper left", ncols=3, fontsize=9)
        yield figure


def _position(point: Point, audit: Audit) -> tuple[float, float]:
    """An episode's x and y. The jitter keeps equal episodes apart, and is a hash so that it repeats."""
    if audit.measure == "score":
        return point.own_return, point.score or 0.0
    row = list(_SOURCES).index(point.source) if point.score is None else point.score
    return point.own_return, row + 0.5 * (derive_seed(point.behaviour, point.start) / 2**31 - 0.5)
