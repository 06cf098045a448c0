"""A climb's last test, on tasks and seeds that it never saw: against its start, its rivals, and on less budget."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from rewardsmith.config.methods import load_preset
from rewardsmith.studies import charts, standings
from rewardsmith.studies.arms import CANDIDATES, ROUNDS, Arm, make_arm
from rewardsmith.studies.intervals import verdict
from rewardsmith.studies.page import Section, ranged, table
from rewardsmith.studies.spec import ClimbStudy
from rewardsmith.studies.tables import BASELINES, CELL, as_rows
from rewardsmith.studies.terrain import Labels, Terrain

START, BEST = "start, held out", "best, held out"
SMALLER = "best on {:.0%} of the budget, held out"


def held_out_arms(study: ClimbStudy, terrain: Terrain, best: Labels | None) -> list[Arm]:
    there = study.model_copy(update={"tasks": study.confirmation.tasks})
    start = terrain.origin.name
    arms = [make_arm(there, START, start)]
    if best:
        arms.append(whole := make_arm(there, BEST, start, terrain.changes(best)))
        for share in sorted(set(study.shares)):
            # Its first rounds, if that is small enough, since their trainings are in the cache.
            search = whole.settings.search
            rounds = max(1, int(share * search.rounds))
            shape = {ROUNDS: rounds, CANDIDATES: max(1, int(search.candidates * min(1, share * search.rounds)))}
            arms.append(make_arm(there, SMALLER.format(share), start, terrain.changes(best) | shape))
    return arms + [make_arm(there, _rival(name), name) for name in dict.fromkeys(study.rivals)]


def _rival(method: str) -> str:
    return f"{load_preset(method).name}, held out"


def against(scores: pd.DataFrame, arm: str, other: str) -> dict[str, Any]:
    wide = scores.pivot(index=CELL, columns="arm", values="pooled")
    gap = standings.difference(wide[arm], wide[other])
    return as_rows(pd.DataFrame([gap | {"verdict": verdict(gap["difference"], gap["p"])}]))[0]


def figures(study: ClimbStudy, scores: pd.DataFrame) -> dict[str, Any]:
    """The best against the start, then the result against each rival, and the share of steps at which it is level."""
    result = BEST if BEST in set(scores["arm"]) else START
    found = against(scores, BEST, START) if result == BEST else {}
    found["rivals"] = {load_preset(name).name: against(scores, result, _rival(name)) for name in study.rivals}
    if result == BEST and study.shares:
        means = scores.groupby("arm")[["pooled", "env_steps"]].mean()
        sizes = means.loc[[BEST, *map(SMALLER.format, study.shares)]]
        level = sizes.loc[sizes["pooled"] >= means["pooled"][START], "env_steps"]
        found["level_at"] = round(level.min() / means["env_steps"][START], 3) if len(level) else None
    return found


def sentences(found: dict[str, Any]) -> Iterator[str]:
    result = "best" if "verdict" in found else "start"
    for other, gap in [("start", found)] * (result == "best") + [*found["rivals"].items()]:
        size = ranged(gap["difference"], gap["low"], gap["high"])
        yield f"Held out, {result} against {other}: {gap['verdict']} (difference {size}, {gap['pairs']} pairs)."
    if found.get("level_at"):
        yield f"Of the budgets tried, the least on which its mean reaches the start's is {found['level_at']:.0%} of it."
    elif "level_at" in found:
        yield "On none of the budgets tried does its mean reach the start's."


def section(means: pd.DataFrame, seeds: Sequence[int]) -> Section:
    tasks = means[means["level"] == "task"].assign(muted=lambda rows: rows["arm"].isin(BASELINES))
    columns: dict[str, str | tuple[str, str, str]] = {
        "On": "over",
        "Configuration": "arm",
        "Failed": "failed",
        "Score": ("mean", "low", "high"),
    }
    if means["normalised_mean"].notna().any():
        columns["Normalised"] = ("normalised_mean", "normalised_low", "normalised_high")
    return Section(
        "Held out",
        f"New searches with seeds {', '.join(map(str, seeds))}, which had no say in the climb. Intervals are 95%.",
        [
            (str(task), charts.forest(rows, "arm", "mean", "confirmed score"))
            for task, rows in tasks.groupby("over", sort=False)
        ],
        [table(means, columns)],
    )
