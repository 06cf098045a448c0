"""Turns finished searches into tidy tables. Only rows are kept, so memory grows slowly with a study."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.records.base import FORMAT
from rewardsmith.records.summary import Summary
from rewardsmith.store.own import write_own
from rewardsmith.studies import paired
from rewardsmith.studies.intervals import Bounds
from rewardsmith.studies.results import Rows, StudyCost

BASELINES = ("reference", "sparse")
CELL = ["task", "seed"]
OK = "ok"
_FIGURES = ("score", "selection_score", "benchmark_score", "epic", *BASELINES)
_CANDIDATE = {"id", "round", "status", "benchmark_score", "epic"}


@dataclass
class Observations:
    searches: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[dict[str, Any]] = field(default_factory=list)
    retrainings: list[dict[str, Any]] = field(default_factory=list)

    def add(self, arm: str, summary: Summary, folder: Path) -> None:
        where = {"arm": arm, "task": summary.task, "seed": summary.seed}
        winner, cost = summary.winner, summary.cost
        confirmed = winner.confirmed if winner else None
        self.searches.append(
            where
            | {
                "suite": _suite(summary.task),
                "measure": summary.measure,
                "status": OK if confirmed else "winner broke when retrained" if winner else "nothing trained",
                "stopped_by": summary.stopped_by,
                "score": confirmed.mean if confirmed else None,
                "selection_score": winner.selection_score if winner else None,
                **{name: getattr(summary.baselines.get(name), "mean", None) for name in BASELINES},
                "env_steps": cost.env_steps,
                "total_steps": cost.env_steps + cost.evaluation_steps + cost.confirmation_steps,
                "model_calls": cost.model_calls,
                "tokens": cost.tokens,
                "folder": folder.as_posix(),
            }
        )
        self.retrainings += [where | {"score": score} for score in (confirmed.seeds if confirmed else ())]
        scores = {candidate.id: candidate.benchmark_score for candidate in summary.candidates}
        env_steps = tokens = 0
        for round in summary.rounds:
            env_steps, tokens = env_steps + round.cost.env_steps, tokens + round.cost.tokens
            so_far = {"env_steps": env_steps, "tokens": tokens, "score": scores.get(round.best or "")}
            self.rounds.append(where | {"round": round.round} | so_far)
        self.candidates += [where | each.model_dump(include=_CANDIDATE) for each in summary.candidates]


def _suite(task: str) -> str:
    return "own" if task.lower().endswith(".py") else task.partition("/")[0]


def frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rows)
    return table.astype({name: float for name in _FIGURES if name in table})


def yardstick(searches: pd.DataFrame) -> pd.DataFrame:
    """By task: the `floor` at which a failure counts, the `scale` for pooling, and normalising's `zero` and `span`."""
    found = {}
    for task, rows in searches.groupby("task"):
        is_rate = rows["measure"].iloc[0] == "success"
        lowest = rows[["score", *BASELINES]].min(axis=None)
        largest = rows.groupby("arm")[["score", *BASELINES]].mean().abs().max(axis=None)
        both = rows.groupby("seed")[list(BASELINES)].first().dropna()
        spans = paired.wins(both["reference"].to_dict(), both["sparse"].to_dict())
        found[task] = {
            "floor": 0.0 if is_rate or math.isnan(lowest) else lowest,
            "scale": largest if largest > 0 and not is_rate and searches["task"].nunique() > 1 else 1.0,
            "zero": both["sparse"].mean(),
            "span": (both["reference"] - both["sparse"]).mean() if spans else math.nan,
        }
    return pd.DataFrame.from_dict(found, orient="index")


def scored(searches: pd.DataFrame, by: pd.DataFrame | None = None) -> pd.DataFrame:
    """Adds three readings of each search's score, `by` a yardstick: unless given, their own.

    `counted` is the score, or the task's floor if the search failed. `pooled` can be averaged over tasks:
    where their scores have different units, a task's own metric is divided by its largest mean.
    `normalised` is 0 at `sparse` and 1 at `reference`, and undefined unless `reference` wins.
    """
    own = (yardstick(searches) if by is None else by).loc[searches["task"]].set_axis(searches.index)
    counted = searches["score"].fillna(own["floor"])
    return searches.assign(
        counted=counted, pooled=counted / own["scale"], normalised=(counted - own["zero"]) / own["span"]
    )


def with_baselines(searches: pd.DataFrame) -> pd.DataFrame:
    """`reference` and `sparse` as arms of their own, from the first search on each task and seed."""
    cells = searches.groupby(CELL, sort=False)[["suite", "measure", *BASELINES]].first().reset_index()
    arms = [cells.assign(arm=name, score=cells[name], status=OK).dropna(subset="score") for name in BASELINES]
    return pd.concat([searches, *arms], ignore_index=True)


def bounds(rows: pd.DataFrame) -> Bounds | None:
    return (0.0, 1.0) if (rows["measure"] == "success").all() else None


def failures(searches: pd.DataFrame) -> int:
    return int((searches["status"] != OK).sum())


def spent(searches: pd.DataFrame) -> StudyCost:
    distinct = searches.drop_duplicates("folder")
    totals = {name: int(distinct[name].sum()) for name in ("env_steps", "total_steps", "model_calls", "tokens")}
    return StudyCost(searches=len(distinct), **totals)


def as_rows(table: pd.DataFrame) -> Rows:
    """As JSON values. Ten digits hide the noise in which machines differ."""
    return tuple({str(key): _plain(value) for key, value in row.items()} for row in table.to_dict("records"))


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.10g}") if math.isfinite(value) else None
    return value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def defused(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    texts = {name: table[name].map(defused) for name in table.select_dtypes(exclude=["number", "bool"])}
    safe = table.assign(**texts, format=FORMAT)
    write_own(path, safe.to_csv(index=False, lineterminator="\n", float_format="%.10g"))
