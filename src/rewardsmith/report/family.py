"""Lays out the family tree: a band for each round, and a line from each parent down to its child."""

from dataclasses import dataclass
from itertools import groupby, pairwise
from math import ceil, sqrt
from statistics import fmean

from rewardsmith.report.evidence import Evidence

WIDTH, MARGIN = 500, 20
"""In the picture's own units. The margin holds the rounds' numbers."""
_MOST_NAMED, _WIDEST_ROW = 8, 20

Place = tuple[float, float]


@dataclass(frozen=True)
class Tree:
    places: dict[str, Place]
    rounds: dict[int, float]
    """The height of each one's first row."""
    lines: dict[tuple[str, str], str]
    """An SVG path for each parent and child."""
    named: bool
    """There is room to write each id in its mark."""
    radius: float
    height: float


def tree(evidence: Evidence) -> Tree | None:
    rows = [story.row for story in evidence.told.values()]
    if not (rounds := {round: list(own) for round, own in groupby(rows, lambda row: row.round)}):
        return None
    columns = min(max(map(len, rounds.values())), max(_WIDEST_ROW, ceil(sqrt(len(rows)))))
    named, step = columns <= _MOST_NAMED and len(rounds) <= 12, min((WIDTH - MARGIN) / columns, 96)
    radius = 13 if named else min(step * 0.38, 8)
    places: dict[str, Place] = {}
    tops: dict[int, float] = {}
    y = radius + 6
    for round, own in rounds.items():
        # Siblings stand together under their parents, so that few lines cross.
        own.sort(key=lambda row: fmean([places[id][0] for id in row.parents if id in places] or [WIDTH]))
        depth = ceil(len(own) / columns)
        width = ceil(len(own) / depth)
        left = (WIDTH + MARGIN - step * (width - 1)) / 2
        places |= {row.id: (left + i % width * step, y + i // width * step) for i, row in enumerate(own)}
        tops[round] = y
        y += (depth - 1) * step + (70 if named else 2 * radius + 22)

    def line(parent: str, child: str) -> str:
        """Through each round between the two it runs in a gap, lest it seem to start from a mark there."""
        (x, top), (end, bottom) = places[parent], places[child]
        points = [(x, top + radius)]
        for level in (level for level in tops.values() if top < level < bottom and named):
            gaps = [at + side * step / 2 for at, height in places.values() if height == level for side in (-1, 1)]
            x = min(gaps, key=lambda gap: abs(gap - places[parent][0]))
            points += [(x, level - radius), (x, level + radius)]
        points.append((end, bottom - radius - 5 * named))
        bends = (
            f"C{a:.0f} {(b + d) / 2:.0f} {c:.0f} {(b + d) / 2:.0f} {c:.0f} {d:.0f}"
            for (a, b), (c, d) in pairwise(points)
        )
        return f"M{points[0][0]:.0f} {points[0][1]:.0f}{''.join(bends)}"

    lines = {(id, row.id): line(id, row.id) for row in rows for id in row.parents if id in places}
    return Tree(places, tops, lines, named, radius, max(y for _, y in places.values()) + radius + 6)
