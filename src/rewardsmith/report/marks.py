"""Candidates as marks that can be clicked, alike in every figure."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from markupsafe import Markup

from rewardsmith.report.evidence import Evidence
from rewardsmith.report.figures import GREY, ORANGE, RED, RULE, svg, with_tips
from rewardsmith.report.page import number

Places = Mapping[str, tuple[float, float]]


def draw(axes: Any, evidence: Evidence, places: Places, width_pt: float, bar_share: float = 0.8) -> None:
    """Marks coloured by benchmark score, with a ring round the winner."""
    from matplotlib.colors import Normalize

    rows, size = {id: evidence.stories[id].row for id in places}, width_pt**2
    groups: dict[str, list[str]] = {"scored": [], "unscored": [], "screened": [], "broken": []}
    for id, row in rows.items():
        trained = "unscored" if row.benchmark_score is None else "scored"
        groups[{"trained": trained, "screened": "screened"}.get(row.status, "broken")].append(id)
    scores = [rows[id].benchmark_score for id in groups["scored"]]
    scale = Normalize(0, 1) if evidence.summary.measure == "success" else None
    looks: dict[str, dict[str, Any]] = {
        "scored": {"c": scores, "cmap": "Blues", "norm": scale, "s": size, "edgecolors": GREY},
        "unscored": {"c": RULE, "marker": "s", "s": size * 0.7, "edgecolors": GREY},
        "screened": {"c": "#f3dcb5", "marker": "D", "s": size * 0.45, "edgecolors": GREY},
        "broken": {"c": RED, "marker": "X", "s": size * 0.7, "edgecolors": "white"},
    }
    for group, ids in groups.items():
        if ids:
            points = np.transpose([places[id] for id in ids])
            marks = axes.scatter(*points, **looks[group], lw=min(1, width_pt / 12), zorder=2 + (group == "scored"))
            marks.set_urls([f"#{id}" if id in evidence.told else None for id in ids])
            if group == "scored":
                bar = axes.figure.colorbar(marks, label="benchmark score", shrink=bar_share, aspect=25)
                bar.outline.set_visible(False)
    if evidence.winner and (place := places.get(evidence.winner.row.id)):
        axes.scatter(*place, s=(width_pt + 7) ** 2, facecolors="none", edgecolors=ORANGE, lw=2, zorder=1.5)


def linked(axes: Any, evidence: Evidence, description: str) -> Markup:
    """The figure, in which each mark says on hover what it is."""
    tips = {
        id: f"{id}: fitness {number(row.fitness)}, score {number(row.benchmark_score)}"
        if row.status == "trained"
        else f"{id}: {row.status}"
        for id, row in ((id, story.row) for id, story in evidence.told.items())
    }
    return with_tips(svg(axes.figure, description), tips)
