"""What a study returns and writes to `summary.json`, and the tables of its searches' results.

Figures that are undefined are NaN in a table and null in JSON.
"""

import math
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from rewardsmith.records.base import FORMAT, Record, Stored
from rewardsmith.records.summary import Summary
from rewardsmith.statistics import RATE, gain_p
from rewardsmith.store.files import write_unless_edited

Rows = tuple[dict[str, Any], ...]
Outcome = Literal["start", "kept", "unconfirmed", "rejected", "pruned"]
"""Of a trial. An `unconfirmed` one led on the climb's seeds, and then failed its re-test."""

BASELINES = ("reference", "sparse")
"""Fixed rewards, which a study shows as arms of their own."""
UNTRAINED = ("idle", "random")
"""Policies that show how low a failed training scores."""
PAIR = ["task", "seed"]
OK = "ok"
_FIGURES = ("score", "selection_score", "benchmark_score", "epic", *BASELINES, *UNTRAINED)
_CANDIDATE = {"id", "round", "status", "benchmark_score", "epic"}
_NORMALISE_BELOW = 0.15
"""The p by which `reference` must beat `sparse` for scores to be normalised between them."""


class StudyCost(Record):
    """The searches, simulator steps and model use of a study. Work that came from the cache counts too."""

    searches: int = 0
    env_steps: int = 0
    """Spent training candidates."""
    total_steps: int = 0
    """With evaluation and confirmation."""
    model_calls: int = 0
    tokens: int = 0
    minutes: float | None = None
    """Only in estimates, since equal studies have equal summaries."""

    def __add__(self, other: "StudyCost") -> "StudyCost":
        return StudyCost(**{name: value + getattr(other, name) for name, value in self})

    def __mul__(self, times: int) -> "StudyCost":
        return StudyCost(**{name: value * times for name, value in self})

    def __str__(self) -> str:
        time = "" if self.minutes is None else f", {ceil(self.minutes):,} min"
        model = f"{self.model_calls:,} model calls, {self.tokens:,} tokens" if self.model_calls else "no model calls"
        return (
            f"{self.searches:,} searches, {self.total_steps:,} simulator steps ({self.env_steps:,} of them for "
            f"training candidate rewards), {model}{time}"
        )


class EffectCost(Record):
    """What the study would cost if it had to detect a smaller effect."""

    effect: float
    seeds: int
    cost: StudyCost


class StudyPlan(StudyCost):
    """What a study would cost, and what it could detect."""

    seeds: int
    deviation: float | None
    """Of a search's score from seed to seed, as assumed. None if nothing is known of it."""
    detectable_effect: float | None = None
    """The smallest true difference in score that four such studies in five would detect. None if there is none."""
    to_detect: tuple[EffectCost, ...] = ()
    held_out_effect: float | None = None
    """For a climb: the same figure for its held-out test."""

    def sensitivity(self) -> str:
        """What the study can detect, in words."""
        if self.deviation is None:
            return (
                "The task's score has a unit of its own. To learn what the study can detect, set `deviation` to that "
                "score's standard deviation from seed to seed."
            )
        if self.detectable_effect is None:
            return (
                "With so few pairs of task and seed, no difference can be detected. Add seeds, or let the study "
                "choose them: `effect` is the difference in score that it must be able to detect."
            )
        held_out = f" For the held-out test, the figure is {self.held_out_effect:.2g}." if self.held_out_effect else ""
        return (
            f"With {self.seeds:,} {'seed' if self.seeds == 1 else 'seeds'}, the study has an 80% chance of detecting "
            f"a true difference in score of {self.detectable_effect:.2g}.{held_out} That assumes a standard deviation "
            f"of {self.deviation:g} from seed to seed."
        )

    def describe(self) -> str:
        """The whole plan, in lines for a terminal."""
        larger = (f"-S effect={each.effect:g} takes {each.seeds:,} seeds: {each.cost}." for each in self.to_detect)
        return "\n".join([f"If nothing is cached, the study takes {self}.", self.sensitivity(), *larger])


class StudyResult(Stored):
    """What every kind of study returns."""

    study: Literal["climb", "compare", "ablate"]
    findings: tuple[str, ...]
    """The result in sentences. The first is the conclusion."""
    notes: tuple[str, ...]
    """What a reader must know to trust the figures."""
    failed_searches: int
    cost: StudyCost
    spec: dict[str, Any]
    """The study as it was run, with its defaults."""
    distances: Rows
    """By task: EPIC to the reference, its random baseline, and its rank correlation with the score."""
    detectable_effect: float | None = None
    """As planned: see `StudyPlan`."""
    deviation: float | None = None
    """Of a search's score from seed to seed, as measured."""


class Retest(Record):
    """A leading trial against the incumbent, on seeds that played no part in choosing either."""

    pairs: int
    gain: float
    low: float | None
    high: float | None
    """The mean gain, with its 95% interval."""
    p: float
    level: float
    """The change is kept if `p` is below this."""


class Trial(Record):
    """One configuration that a climb tried."""

    number: int
    choices: dict[str, Any]
    value: float
    """The mean over tasks and seeds. If pruned: the incumbent's, plus the mean gap on the pairs that ran."""
    low: float | None = None
    high: float | None = None
    """The 95% interval of that mean. A pruned trial has none."""
    outcome: Outcome
    incumbent: int | None
    """The trial that it had to beat."""
    change: str
    """From that trial."""
    searches: int
    failed_searches: int
    """Neither counts the re-test."""
    retest: Retest | None = None

    def figures(self) -> dict[str, float]:
        """Its value and its re-test, each with its interval, under the names that MLflow and Optuna show."""
        figures = self.model_dump(include={"value", "low", "high"})
        figures |= {f"retest_{name}": figure for name, figure in self.retest or ()}
        return {name: figure for name, figure in figures.items() if figure is not None}


class ClimbResult(StudyResult):
    study: Literal["climb"] = "climb"
    trials: tuple[Trial, ...]
    best: int
    """The last trial that was kept."""
    preset_file: str
    """Relative to the summary."""
    best_settings: dict[str, Any] = {}
    """What the best trial's first search was given besides the method: its task, seed, budget and other settings."""
    exhausted: bool
    """There were fewer effective configurations than trials."""
    held_out: dict[str, Any]
    """The best and the start, on tasks and seeds that the climb never saw."""

    def held_out_figures(self) -> dict[str, float]:
        """The result's held-out lead on the start and on each rival, with intervals, as MLflow and Optuna show them."""
        gaps = {"held_out": self.held_out} | {f"held_out/{name}": gap for name, gap in self.held_out["rivals"].items()}
        return {
            f"{name}/{figure}": gap[figure]
            for name, gap in gaps.items()
            for figure in ("difference", "low", "high", "p")
            if gap.get(figure) is not None
        }


class CompareResult(StudyResult):
    study: Literal["compare"] = "compare"
    means: Rows
    ratings: Rows
    verdicts: Rows
    budgets: Rows
    command: str = ""
    """Runs one search with the method that the conclusion recommends, as the study ran it."""
    merged: dict[str, str] = {}
    """Each method that is the same search as an earlier one, with the name under which the tables list it."""


class AblateResult(StudyResult):
    study: Literal["ablate"] = "ablate"
    effects: Rows
    sweep: Rows
    variance: Rows
    climb_file: str | None = None
    """A study file that climbs over the promising changes, relative to the summary. None if there are none."""


@dataclass
class StudyRows:
    """One row per search, round, candidate and retraining. Summaries are not kept, to save memory."""

    searches: list[dict[str, Any]] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    candidates: list[dict[str, Any]] = field(default_factory=list)
    retrainings: list[dict[str, Any]] = field(default_factory=list)

    def add(self, arm: str, summary: Summary, folder: Path) -> None:
        """Adds the rows of one finished search."""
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
                **{name: getattr(summary.baselines.get(name), "mean", None) for name in (*BASELINES, *UNTRAINED)},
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


def to_frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """The rows as a table, with NaN for missing scores."""
    table = pd.DataFrame(rows)
    return table.astype({name: float for name in _FIGURES if name in table})


def task_scales(searches: pd.DataFrame) -> pd.DataFrame:
    """One row per task, with what is needed to compare its scores with those of other tasks.

    `floor` is the score of a failed search. `scale` divides scores before pooling. `zero` is the sparse reward's score
    and `span` the reference's lead over it. `lowest` and `highest` bound a success rate, and for any other score are
    the extremes seen.
    """
    found = {}
    for task, rows in searches.groupby("task"):
        is_rate = rows["measure"].iloc[0] == "success"
        lowest = rows[["score", *BASELINES]].min(axis=None)
        largest = rows.groupby("arm")[["score", *BASELINES]].mean().abs().max(axis=None)
        both = rows.groupby("seed")[list(BASELINES)].first().dropna()
        spans = gain_p(tuple(both["reference"] - both["sparse"])) < _NORMALISE_BELOW
        seen = rows[["score", "selection_score", *BASELINES, *UNTRAINED]]
        found[task] = {
            "floor": 0.0 if is_rate or math.isnan(lowest) else lowest,
            "scale": largest if largest > 0 and not is_rate and searches["task"].nunique() > 1 else 1.0,
            "lowest": RATE[0] if is_rate else seen.min(axis=None),
            "highest": RATE[1] if is_rate else seen.max(axis=None),
            "zero": both["sparse"].mean(),
            "span": (both["reference"] - both["sparse"]).mean() if spans else math.nan,
        }
    return pd.DataFrame.from_dict(found, orient="index")


def add_comparable_scores(searches: pd.DataFrame, scales: pd.DataFrame | None = None) -> pd.DataFrame:
    """Adds three score columns to the searches, by `scales` or else by their own `task_scales`.

    `counted` is the score, or the task's floor if the search failed. `pooled` can be averaged over tasks: where their
    units differ, a task's own metric is divided by its largest mean. `normalised` is 0 at `sparse` and 1 at
    `reference`, and undefined unless `reference` beats `sparse`.
    """
    own = (task_scales(searches) if scales is None else scales).loc[searches["task"]].set_axis(searches.index)
    counted = searches["score"].fillna(own["floor"])
    return searches.assign(
        counted=counted, pooled=counted / own["scale"], normalised=(counted - own["zero"]) / own["span"]
    )


def with_baselines(searches: pd.DataFrame) -> pd.DataFrame:
    """Adds `reference` and `sparse` as arms of their own, from the first search on each task and seed."""
    cells = searches.groupby(PAIR, sort=False)[["suite", "measure", *BASELINES]].first().reset_index()
    arms = [cells.assign(arm=name, score=cells[name], status=OK).dropna(subset="score") for name in BASELINES]
    return pd.concat([searches, *arms], ignore_index=True)


def count_failures(searches: pd.DataFrame) -> int:
    return int((searches["status"] != OK).sum())


def total_cost(searches: pd.DataFrame) -> StudyCost:
    """What the searches cost. One that several arms share counts once."""
    distinct = searches.drop_duplicates("folder")
    totals = {name: int(distinct[name].sum()) for name in ("env_steps", "total_steps", "model_calls", "tokens")}
    return StudyCost(searches=len(distinct), **totals)


def as_rows(table: pd.DataFrame) -> Rows:
    """The table as JSON values, rounded to ten digits so that different machines write the same file."""
    return tuple({str(key): plain(value) for key, value in row.items()} for row in table.to_dict("records"))


def plain(value: Any) -> Any:
    """One value of `as_rows`. A number that is not finite becomes None."""
    if isinstance(value, float):
        return float(f"{value:.10g}") if math.isfinite(value) else None
    return value


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Writes the table. Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def defused(value: Any) -> Any:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    texts = {name: table[name].map(defused) for name in table.select_dtypes(exclude=["number", "bool"])}
    safe = table.assign(**texts, format=FORMAT)
    write_unless_edited(path, safe.to_csv(index=False, lineterminator="\n", float_format="%.10g"))
