"""The charts on a study's page. Each function returns SVG."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from rewardsmith.report.figures import BLUE, GREY, INK, MUTED, ORANGE, PALETTE, RED, canvas, svg
from rewardsmith.studies.results import BASELINES, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINE_COLOURS = (*PALETTE[:7], RED, "#9db300", INK, "#f29ec4", "#00c2b8")
_MARKERS = "os^Dv<>PX*hp"
"""Each of the first twelve lines has a colour and a marker of its own. The next twelve have hollow markers."""
_OUTCOMES: dict[str, dict[str, Any]] = {
    "kept": {"marker": "o", "color": BLUE},
    "unconfirmed": {"marker": "o", "color": BLUE, "markerfacecolor": "white"},
    "rejected": {"marker": "o", "color": GREY, "markerfacecolor": "white"},
    "pruned": {"marker": "x", "color": ORANGE},
}
_OUTCOME_WORDS = {
    "kept": "kept",
    "unconfirmed": "failed its re-test",
    "rejected": "no clear lead",
    "pruned": "abandoned early",
}
_MOST_ROWS = 60
_MOST_LINES = 2 * len(_MARKERS)


def _short(label: str, width: int = 44) -> str:
    return label if len(label) <= width else f"{label[: width // 2]}…{label[-(width // 2) + 1 :]}"


def _rows(axes: "Axes", labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels, color=INK)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def forest(table: pd.DataFrame, label: str, value: str, axis: str, zero: bool = False) -> Markup:
    """A dot at `value` and a bar from `low` to `high` for each row. Rows marked `muted` are grey."""
    labels = [fill(_short(name), 26) for name in table[label]]  # A wider figure would be too small on a phone.
    tallest = max(name.count("\n") + 1 for name in labels)
    with canvas(5.0, 0.8 + (0.12 + 0.16 * tallest) * len(table)) as (figure, axes):
        colours = [GREY if muted else BLUE for muted in table.get("muted", [False] * len(table))]
        places = range(len(table))
        axes.hlines(places, table["low"], table["high"], colors=colours, linewidth=1.6)
        axes.scatter(table[value], places, color=colours, zorder=3)
        for place in (place for place, missing in enumerate(table[value].isna()) if missing):
            axes.text(0.02, place, "undefined", color=MUTED, va="center", transform=axes.get_yaxis_transform())
        if zero:
            axes.axvline(0, color=MUTED, linewidth=0.8)
        _rows(axes, labels)
        axes.locator_params(axis="x", nbins=6)
        axes.set_xlabel(axis)
    return svg(figure, axis)


def scores_by_task(means: pd.DataFrame) -> list[tuple[str, Markup]]:
    """For each task of a `mean_table`, its name and a chart of the arms' scores, with the highest first."""
    tasks = means[means["level"] == "task"].assign(muted=lambda rows: rows["arm"].isin(BASELINES))
    return [
        (str(task), forest(rows.sort_values("mean", ascending=False, kind="stable"), "arm", "mean", "score"))
        for task, rows in tasks.groupby("over", sort=False)
    ]


def lines(table: pd.DataFrame, x: str, y: str, axis_labels: tuple[str, str], levels: Mapping[str, float]) -> Markup:
    """A line for each arm, and a dashed one at each of `levels`."""
    from matplotlib.ticker import EngFormatter, MaxNLocator

    arms = table.groupby("arm", sort=False)
    with canvas(5.0, 3.0 + 0.1 * min(len(arms), _MOST_LINES)) as (figure, axes):
        named = []
        for number, (arm, rows) in enumerate(arms):
            if len(arms) > _MOST_LINES:
                axes.plot(rows[x], rows[y], color=BLUE, alpha=0.3, marker=".", linewidth=0.8)
                continue
            hollow, place = divmod(number, len(_MARKERS))
            style: dict[str, Any] = {"color": _LINE_COLOURS[place], "marker": _MARKERS[place], "markersize": 6}
            [line] = axes.plot(rows[x], rows[y], linewidth=1.2, markerfacecolor="white" if hollow else None, **style)
            named.append((line, _short(str(arm), 30)))
        for (name, level), dashes in zip(levels.items(), ("--", ":"), strict=False):
            if pd.notna(level):
                named.append((axes.axhline(level, color=MUTED, linestyle=dashes, linewidth=1), name))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        axes.grid(axis="y")
        if named:
            columns = 3 if max(len(name) for _, name in named) < 16 else 2
            figure.legend(*zip(*named, strict=True), loc="outside lower center", ncols=columns, fontsize=9)
    return svg(figure, f"{axis_labels[1]} against {axis_labels[0]}")


def scatter(table: pd.DataFrame, x: str, y: str, axis_labels: tuple[str, str]) -> Markup:
    """`y` against `x`. A dot's size shows how many rows fall on it."""
    with canvas(5.0, 2.8) as (figure, axes):
        # A large study has thousands of dots, and many fall on one another.
        dots = table[[x, y]].dropna().round({x: 2}).value_counts().reset_index()
        axes.scatter(dots[x], dots[y], s=12 * dots["count"] ** 0.5, color=BLUE, alpha=0.45, linewidths=0)
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1])
        axes.grid(axis="y")
    return svg(figure, f"{axis_labels[1]} against {axis_labels[0]}")


def path(trials: Sequence[Trial]) -> Markup:
    """A climb's trials from top to bottom, each joined to the incumbent that it had to beat."""
    with canvas(5.0, 1.2 + 0.22 * min(len(trials), _MOST_ROWS)) as (figure, axes):
        kept = [trial for trial in trials if trial.outcome in ("start", "kept")]
        values, numbers = [t.value for t in (*kept, kept[-1])], [t.number for t in (*kept, trials[-1])]
        axes.step(values, numbers, where="pre", color=BLUE, linewidth=1.6)
        for trial in trials:
            if trial not in kept:
                gap = (trials[trial.incumbent or 0].value, trial.value)
                axes.plot(gap, [trial.number] * 2, color=GREY, linewidth=0.7)
        for outcome, style in _OUTCOMES.items():
            own = kept if outcome == "kept" else [trial for trial in trials if trial.outcome == outcome]
            if own:
                axes.plot(
                    [t.value for t in own],
                    [t.number for t in own],
                    ls="",
                    label=_OUTCOME_WORDS[outcome],
                    **style,
                )
        if len(trials) <= _MOST_ROWS:
            _rows(axes, [f"trial {trial.number}" for trial in trials])
        else:
            axes.set(ylabel="trial", ylim=(len(trials), -1))
        axes.set_xlabel("mean score")
        figure.legend(loc="outside upper right", ncols=2)
    return svg(figure, "The path of the climb")
