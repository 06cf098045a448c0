"""The report's section on EPIC: how far apart the rewards are, as a sentence, a map and a table."""

from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.distances import DISTANCES_FILE, DistanceTable, SearchDistances
from rewardsmith.records.training import REFERENCE
from rewardsmith.report.views import SearchView
from rewardsmith.store.cache import read_arrays
from rewardsmith.store.files import read_record
from rewardsmith.store.workspace import Workspace

MOST_IN_MATRIX = 24
MOST_ON_MAP = 200
"""The page shows the fittest candidates. MLflow's `epic.json` holds every pair."""
_MAP_SIZE = np.array([500, 320])
_MAP_MARGIN = 36
_LEAST_SPAN = 0.05
_NEARNESS = (
    (0.1, "ranks behaviour almost exactly like"),
    (0.35, "is close to"),
    (0.6, "partly agrees with"),
    (0.8, "is about as far as an unrelated reward from"),
    (inf, "tends to oppose"),
)


@dataclass(frozen=True)
class EpicMap:
    places: dict[str, tuple[float, float]]
    """In pixels, by reward."""
    unit: float
    """The length of a distance of 1, in pixels."""
    error: float
    """The mean gap between a distance on the map and the true one."""


@dataclass(frozen=True)
class EpicSection:
    """What `epic.html` shows."""

    table: DistanceTable
    map: EpicMap | None
    listed: list[str]
    """The rewards whose exact distances are shown."""
    nearness: str
    """How the winner relates to the reference, in words. Empty if its distance supports no such claim."""


def read_distances(workspace: Workspace) -> DistanceTable:
    """Those of a finished search."""
    if (path := workspace.winner_folder / DISTANCES_FILE).exists():
        record = read_record(path, SearchDistances)
        arrays, _ = read_arrays(workspace.winner_folder / Path(record.vectors).name)
        return DistanceTable(record.names, arrays["vectors"], record)
    pairs: dict[frozenset[str], float] = {}
    for round in range(1, len(workspace.summary().rounds) + 1):
        if stored := workspace.measurements(round).distances:
            for first, row in ({REFERENCE: stored.to_reference} | stored.between).items():
                pairs |= {frozenset((first, second)): value for second, value in row.items() if value is not None}
    return DistanceTable(tuple(sorted({name for pair in pairs for name in pair})), pairs=pairs)


def epic_section(workspace: Workspace, search: SearchView) -> EpicSection:
    table = read_distances(workspace)
    fittest = [name for name in (REFERENCE, *search.ranking) if name in table]
    shown = set(fittest[: MOST_IN_MATRIX + 1])
    distance = table.between(search.summary.winner.id, REFERENCE) if search.summary.winner else None
    return EpicSection(
        table=table,
        map=_map(table, fittest[: MOST_ON_MAP + 1]),
        listed=[name for name in (REFERENCE, *search.candidates) if name in shown],
        nearness=nearness(distance) if distance is not None and table.record else "",
    )


def nearness(distance: float) -> str:
    """An EPIC distance from the reference reward, in words. Unrelated rewards lie at about 0.71.

    >>> nearness(0.3)
    'is close to'
    """
    return next(words for most, words in _NEARNESS if distance <= most)


def flatten(distances: Array) -> Array:
    """Points in a plane whose distances come close to these, by classical scaling.

    scikit-learn has it too, but importing that takes longer than drawing the whole report.
    """
    centring = np.eye(len(distances)) - 1 / len(distances)
    values, vectors = np.linalg.eigh(-0.5 * centring @ distances**2 @ centring)
    points = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    # An axis may come out either way round.
    return (points * np.where(points[0] > 0, -1, 1)).round(6)


def _map(table: DistanceTable, names: list[str]) -> EpicMap | None:
    """Of those `names` whose distances to each other are all known. None if there are fewer than three."""
    distances, kept = table.matrix(names, names), list[int]()
    for row in range(len(names)):
        if not np.isnan(distances[row, kept]).any():
            kept.append(row)
    if len(kept) < 3:
        return None
    distances = distances[np.ix_(kept, kept)]
    points = flatten(distances)
    gaps = np.abs(np.linalg.norm(points[:, None] - points, axis=2) - distances)
    centred = points - (points.min(axis=0) + points.max(axis=0)) / 2
    unit = min((_MAP_SIZE / 2 - _MAP_MARGIN) / np.abs(centred).max(axis=0).clip(_LEAST_SPAN))
    places = [(names[row], (x, y)) for row, (x, y) in zip(kept, centred * unit + _MAP_SIZE / 2, strict=True)]
    # The fittest are drawn last, and so lie on top.
    return EpicMap(dict(reversed(places)), unit, float(gaps[np.triu_indices(len(kept), 1)].mean()))
