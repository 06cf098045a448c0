"""How far apart the rewards are: as a map, and as the exact distances."""

from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.training import REFERENCE
from rewardsmith.report.evidence import Evidence

MOST_IN_MATRIX = 24
_MAP = np.array([500, 320])
_LEAST_SPAN = 0.05


@dataclass(frozen=True)
class Map:
    places: dict[str, tuple[float, float]]
    unit: float
    """The length of a distance of 1."""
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
        if name in evidence.measured and all(evidence.distance(name, n) is not None for n in names):
            names.append(name)
    if len(names) < 3:
        return None
    distances = np.array([[evidence.distance(a, b) for b in names] for a in names])
    points = flatten(distances)
    gaps = np.abs(np.linalg.norm(points[:, None] - points, axis=2) - distances)
    centred = points - (points.min(axis=0) + points.max(axis=0)) / 2
    unit = min((_MAP / 2 - 36) / np.abs(centred).max(axis=0).clip(_LEAST_SPAN))
    # The best come last, and so lie on top.
    places = {name: (x, y) for name, (x, y) in reversed(list(zip(names, centred * unit + _MAP / 2, strict=True)))}
    return Map(places, unit, float(gaps[np.triu_indices(len(names), 1)].mean()))


def epic_matrix(evidence: Evidence) -> list[str]:
    """The rewards whose exact distances are shown."""
    shown = {REFERENCE, *[id for id in evidence.by_merit if id in evidence.measured][:MOST_IN_MATRIX]}
    return [name for name in (REFERENCE, *evidence.stories) if name in shown and name in evidence.measured]
