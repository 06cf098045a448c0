"""The report's learning curves. Each function gives None when there is nothing to draw."""

from typing import Any

from markupsafe import Markup

from rewardsmith.report.evidence import Evidence
from rewardsmith.report.figures import BLUE, GREY, INK, ORANGE, PALETTE, canvas, svg

_CURVE_SIZE = (4.4, 3.0)
_LONGEST_LABEL = 22
_REWARDS = {"winner": (BLUE, "-"), "reference": (ORANGE, "--"), "sparse": (GREY, ":")}


def confirmation(evidence: Evidence) -> Markup | None:
    if not (curves := evidence.curves):
        return None
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {}
        for name, curve in curves.items():
            color, dashes = _REWARDS.get(name, (INK, "-"))
            axes.fill_between(curve.env_steps, curve.least, curve.most, color=color, alpha=0.14, linewidth=0)
            (lines[name],) = axes.plot(curve.env_steps, curve.mean, dashes, color=color, marker=".", lw=2)
        _finish(axes, lines, _score_axis(axes, evidence))
        return svg(figure, "The task's score while the winner and the baselines were retrained")


def candidates(evidence: Evidence) -> Markup | None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    stories = [story for story in evidence.told.values() if story.training.task_curve]
    if not stories:
        return None
    rounds = len(evidence.summary.rounds)
    with canvas(*_CURVE_SIZE) as (figure, axes):
        colors = {n + 1: colormaps["YlOrBr"](0.35 + 0.6 * n / max(rounds - 1, 1)) for n in range(rounds)}
        curves = [list(zip(s.training.curves.env_steps, s.training.task_curve, strict=False)) for s in stories]
        axes.add_collection(LineCollection(curves, colors=[colors[s.row.round] for s in stories], linewidths=1.1))
        axes.autoscale_view()
        lines = {f"round {n}": Line2D([], [], color=colors[n]) for n in colors if rounds <= 5 or n in (1, rounds)}
        if (winner := evidence.winner) and winner.training.task_curve:
            points = (winner.training.curves.env_steps, winner.training.task_curve)
            (lines["winner"],) = axes.plot(*points, color=BLUE, marker=".", lw=2.2)
        _finish(axes, lines, _score_axis(axes, evidence))
        return svg(figure, "The task's score while each candidate was trained")


def components(evidence: Evidence) -> Markup | None:
    if not (evidence.winner and (curves := evidence.winner.training.curves).components):
        return None
    largest = sorted(curves.components.items(), key=lambda item: -max(map(abs, item[1]), default=0))
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {name: axes.plot(curves.env_steps, values, marker=".")[0] for name, values in largest[: len(PALETTE)]}
        _finish(axes, lines, "mean per step")
        return svg(figure, "The winner's components during its training")


def _score_axis(axes: Any, evidence: Evidence) -> str:
    if evidence.summary.measure != "success":
        return "score in training"
    axes.set_ylim(-0.04, 1.04)
    return "success in training"


def _finish(axes: Any, lines: dict[str, Any], measure: str) -> None:
    from matplotlib.ticker import EngFormatter

    axes.set(xlabel="simulator steps", ylabel=measure, xlim=(0, None))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")
    labels = [name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…" for name in lines]
    columns = min(60 // (max(map(len, labels)) + 7), 4)
    axes.figure.legend(list(lines.values()), labels, loc="outside upper left", ncols=columns, fontsize=9)
