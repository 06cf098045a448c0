"""How far apart the rewards are: as a map, and as the exact distances."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from rewardsmith.records.arrays import Array
from rewardsmith.records.training import REFERENCE
from rewardsmith.report import marks
from rewardsmith.report.evidence import Evidence
from rewardsmith.report.figures import INK, MUTED, canvas, svg

MOST_IN_MATRIX = 24
_MOST_NUMBERED = 9


@dataclass(frozen=True)
class Map:
    picture: Markup
    candidates: int
    error: float
    """The mean gap between a distance on the map and the true one."""


def flatten(distances: Array) -> Array:
    """Points in a plane whose distances come close to these, by classical scaling.

    scikit-learn has it too, but importing that takes longer than drawing the whole report.
    """
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    points = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    # An axis may come out either way round.
    return (points * np.where(points[0] > 0, -1, 1)).round(6)


def epic_map(evidence: Evidence) -> Map | None:
    """Of the rewards whose distances to each other are all known."""
    names: list[str] = []
    for name in (REFERENCE, *evidence.by_merit):
        if name in evidence.measured and all(evidence.epic.get(frozenset((name, n))) is not None for n in names):
            names.append(name)
    if len(names) < 3:
        return None
    distances = _matrix(evidence, names)
    points = flatten(distances)
    gaps = np.abs(np.linalg.norm(points[:, None] - points, axis=2) - distances)
    places = {name: (x, y) for name, (x, y) in zip(names, points, strict=True)}
    with canvas(5.0, 4.0) as (_, axes):
        # The best are drawn last, on top.
        candidates = {name: places[name] for name in reversed(names) if name != REFERENCE}
        marks.draw(axes, evidence, candidates, 10)
        if REFERENCE in places:
            axes.scatter(*places[REFERENCE], marker="*", s=150, c=INK, lw=0, zorder=1.8)
        labels = {REFERENCE: (REFERENCE, 11), **({evidence.winner.row.id: ("winner", -19)} if evidence.winner else {})}
        for name, (label, offset) in labels.items():
            if name in places:
                axes.annotate(label, places[name], (0, offset), textcoords="offset points", ha="center", size=9)
        axes.set_aspect("equal", adjustable="datalim")
        axes.margins(0.14)
        axes.locator_params(nbins=5)
        axes.tick_params(length=0, labelsize=8, labelcolor=MUTED)
        axes.grid()
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        picture = marks.linked(axes, evidence, "A map of the rewards, in which distance is EPIC distance")
    return Map(picture, len(candidates), float(gaps[np.triu_indices(len(names), 1)].mean()))


def epic_matrix(evidence: Evidence) -> Markup | None:
    from matplotlib import colormaps

    shown = {REFERENCE, *[id for id in evidence.by_merit if id in evidence.measured][:MOST_IN_MATRIX]}
    if not (names := [name for name in (REFERENCE, *evidence.stories) if name in shown and name in evidence.measured]):
        return None
    matrix = _matrix(evidence, names)
    with canvas(5.0, 4.0) as (figure, axes):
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


def _matrix(evidence: Evidence, names: list[str]) -> Array:
    """NaN where a distance is undefined or was not measured."""
    return np.array([[0 if a == b else evidence.epic.get(frozenset((a, b))) for b in names] for a in names], float)
