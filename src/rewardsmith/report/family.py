"""The family tree: a band for each round, and a line from each parent to its child."""

from math import ceil, sqrt

from markupsafe import Markup

from rewardsmith.report import marks
from rewardsmith.report.evidence import Evidence
from rewardsmith.report.figures import GREY, ORANGE, canvas

_WIDEST_ROW = 20
_MOST_TICKS = 12


def tree(evidence: Evidence) -> Markup | None:
    from matplotlib.collections import LineCollection

    if not evidence.stories:
        return None
    places, middles = _layout(evidence)
    width = 2 * max(x for x, _ in places.values()) + 1
    depth = max(y for _, y in places.values()) + 1
    named = width <= 8 and depth <= 8
    height_in = min(max(0.5 + depth * (0.8 if named else 0.3), 2.0), 4.8)
    mark_pt = max(min(17, 215 / width, 54 * height_in / depth), 2)
    with canvas(5.0, height_in) as (_, axes):
        line = set(evidence.winners_line)
        for winning, look in {False: (GREY, 0.7, 0.5), True: (ORANGE, 1.6, 0.9)}.items():
            children = [story.row for id, story in evidence.told.items() if (id in line) == winning]
            edges = [(places[parent], places[row.id]) for row in children for parent in row.parents if parent in places]
            axes.add_collection(LineCollection(edges, colors=look[0], linewidths=look[1], alpha=look[2], zorder=1))
        marks.draw(axes, evidence, places, mark_pt, bar_share=min(0.9, 2.4 / height_in))
        for id in places if named else ():
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5, "alpha": 0.85}
            axes.annotate(id, places[id], (0, -22), textcoords="offset points", ha="center", size=8, bbox=backing)
        ticks = list(middles)[:: ceil(len(middles) / _MOST_TICKS)]
        axes.set_yticks([middles[round] for round in ticks], map(str, ticks))
        axes.set(xticks=[], ylabel="round", xlim=(-width / 2 - 0.2, width / 2 + 0.2))
        axes.set_ylim((depth - 0.4, -0.4) if named else (depth, -1))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        return marks.linked(axes, evidence, "The family tree of the candidates")


def _layout(evidence: Evidence) -> tuple[dict[str, tuple[float, float]], dict[int, float]]:
    """Each candidate's place, and each round's middle. A wide round wraps, so that its marks stay apart."""
    rounds: dict[int, list[str]] = {}
    for id, story in evidence.told.items():
        rounds.setdefault(story.row.round, []).append(id)
    columns = max(_WIDEST_ROW, ceil(sqrt(len(evidence.told))))
    places: dict[str, tuple[float, float]] = {}
    middles, top = {}, 0
    for round, ids in rounds.items():
        lines = ceil(len(ids) / columns)
        width = ceil(len(ids) / lines)
        places |= {id: (i % width - (width - 1) / 2, top + i // width) for i, id in enumerate(ids)}
        middles[round] = top + (lines - 1) / 2
        top += lines + (lines > 1)
    return places, middles
