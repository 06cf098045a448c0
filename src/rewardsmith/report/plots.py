"""The report's figures. Each function gives None when there is nothing to draw."""

from typing import Any

import numpy as np
from markupsafe import Markup

from rewardsmith.records.state import ranked
from rewardsmith.report.evidence import Evidence
from rewardsmith.report.figures import BLUE, GREY, INK, ORANGE, PALETTE, canvas, svg

MOST_IN_MATRIX = 24
_CURVE_SIZE = (4.4, 3.0)
_MOST_NAMED = 12
_MOST_NUMBERED = 9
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

    stories = [story for story in evidence.stories.values() if story.training.task_curve]
    if not stories:
        return None
    rounds = len(evidence.summary.rounds)
    with canvas(*_CURVE_SIZE) as (figure, axes):
        lines = {}
        for story in stories:
            round, points = story.row.round, (story.training.curves.env_steps, story.training.task_curve)
            color = colormaps["YlOrBr"](0.35 + 0.6 * (round - 1) / max(rounds - 1, 1))
            (line,) = axes.plot(*points, color=color, lw=1.1)
            if rounds <= 5 or round in (1, rounds):
                lines[f"round {round}"] = line
        if winner := evidence.winner:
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


def family(evidence: Evidence) -> Markup | None:
    """A row per round. Each mark links to its candidate."""
    from matplotlib.collections import LineCollection
    from matplotlib.colors import Normalize

    if not (stories := evidence.stories):
        return None
    rounds = [[id for id in stories if stories[id].row.round == r.round] for r in evidence.summary.rounds]
    place = {id: (x - (len(ids) - 1) / 2, y) for y, ids in enumerate(rounds, 1) for x, id in enumerate(ids)}
    widest = max(map(len, rounds))
    named = widest <= 8 and len(rounds) <= _MOST_NAMED
    size = max(min(15, 210 / widest, 330 / len(rounds)), 2) ** 2
    with canvas(5.0, min(max(1.0 + 0.65 * len(rounds), 2.0), 8)) as (figure, axes):
        edges = [(place[parent], place[id]) for id, story in stories.items() for parent in story.row.parents]
        axes.add_collection(LineCollection(edges, colors=GREY, linewidths=0.7, alpha=0.6, zorder=1))
        scale = Normalize(0, 1) if evidence.summary.measure == "success" else None
        groups: dict[str, list[str]] = {"scored": [], "unscored": [], "untrained": []}
        for id, story in stories.items():
            trained = "unscored" if story.row.benchmark_score is None else "scored"
            groups[trained if story.row.status == "trained" else "untrained"].append(id)
        scores = [stories[id].row.benchmark_score for id in groups["scored"]]
        looks: dict[str, dict[str, Any]] = {
            "scored": {"c": scores, "cmap": "Blues", "norm": scale, "s": size, "edgecolors": GREY},
            "unscored": {"c": "#dde2e8", "marker": "s", "s": size * 0.7, "edgecolors": GREY},
            "untrained": {"c": "#b3261e", "marker": "X", "s": size * 0.6, "edgecolors": "white"},
        }
        for group, ids in groups.items():
            if ids:
                marks = axes.scatter(*np.transpose([place[id] for id in ids]), **looks[group], zorder=2)
                marks.set_urls([f"#{id}" for id in ids])
                if group == "scored":
                    bar = figure.colorbar(marks, label="benchmark score", shrink=min(1, 4 / len(rounds)))
                    bar.outline.set_visible(False)
        if winner := evidence.winner:
            ring: dict[str, Any] = {
                "facecolors": "none",
                "edgecolors": ORANGE,
                "linewidths": 2,
                "zorder": 1.5,
            }
            axes.scatter(*place[winner.row.id], s=size * 2.1, **ring)
        for id in place if named else ():
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.85}
            axes.annotate(id, place[id], (0, -21), textcoords="offset points", ha="center", size=8, bbox=backing)
        ticks = range(1, len(rounds) + 1, -(-len(rounds) // _MOST_NAMED))
        axes.set(xticks=[], yticks=ticks, ylabel="round")
        axes.set(xlim=(-widest / 2, widest / 2), ylim=(len(rounds) + 0.6, 0.6))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return svg(figure, "The family tree of the candidates")


def epic_matrix(evidence: Evidence) -> Markup | None:
    from matplotlib import colormaps

    measured = {id for pair, value in evidence.epic.items() if value is not None for id in pair}
    fittest = [member.id for member in ranked(story.member for story in evidence.stories.values())]
    winner = [evidence.winner.row.id] if evidence.winner else []
    order = dict.fromkeys([*winner, *fittest, *evidence.stories])
    shown = {"reference", *[id for id in order if id in measured][:MOST_IN_MATRIX]} & measured
    if not (names := [name for name in ("reference", *evidence.stories) if name in shown]):
        return None
    values = [[0.0 if a == b else evidence.epic.get(frozenset((a, b))) for b in names] for a in names]
    matrix = np.array(values, dtype=float)
    with canvas(5.0, 4.3) as (figure, axes):
        colors = colormaps["viridis"].with_extremes(bad="#eceff2")
        cells = axes.pcolormesh(np.ma.masked_invalid(matrix), cmap=colors, vmin=0, vmax=1, ec="white", lw=0.4)
        figure.colorbar(cells, label="EPIC distance", aspect=25, shrink=0.8).outline.set_visible(False)
        middles = np.arange(len(names)) + 0.5
        for y, x in np.argwhere(np.isfinite(matrix)) if len(names) <= _MOST_NUMBERED else ():
            color = "white" if matrix[y, x] < 0.6 else INK
            axes.text(middles[x], middles[y], f"{matrix[y, x]:.2f}", color=color, size=8, ha="center", va="center")
        axes.set_xticks(middles, names, rotation=90, size=8)
        axes.set_yticks(middles, names, size=8)
        axes.set(ylim=(len(names), 0), aspect="equal")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return svg(figure, "EPIC distances between the rewards")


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
