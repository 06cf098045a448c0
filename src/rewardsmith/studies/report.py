"""Writes a study's page, CSV files and summary, with the sections and fairness notes that all studies share."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from markupsafe import Markup

from rewardsmith.report.page import MISSING, number, printable, render
from rewardsmith.search.setup.preflight import estimate, fitted
from rewardsmith.statistics import FEWEST_UNBOUNDED, is_constant
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record, write_unless_edited
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import (
    distance_by_round,
    distance_by_task,
    distinct_candidates,
)
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.results import (
    OK,
    StudyResult,
    StudyRows,
    as_rows,
    count_failures,
    to_frame,
    total_cost,
    write_csv,
)
from rewardsmith.studies.search_space import format_setting
from rewardsmith.studies.spec import ClimbStudy, Study
from rewardsmith.tasks.sim.describe import describe

R = TypeVar("R", bound=StudyResult)

BUDGET_TOLERANCE = 0.05
_UNDER = "Candidates that are refused, screened or stopped leave steps unused."
_OVER = "Probes count, and a training may run a few steps over."


class Column(NamedTuple):
    name: str
    numeric: bool


class ReportTable(NamedTuple):
    columns: list[Column]
    rows: list[list[str]]
    caption: str = ""


class ReportSection(NamedTuple):
    """A part of the page: a heading, a paragraph, then figures with their captions, tables and code blocks."""

    title: str
    text: str
    figures: Sequence[tuple[str, Markup]] = ()
    tables: Sequence[ReportTable] = ()
    code: Sequence[str] = ()


def make_table(data: pd.DataFrame, columns: Mapping[str, str | tuple[str, str, str]]) -> ReportTable:
    """A table for the page. `columns` maps each heading to a column of `data`, or to three: mean, low and high."""
    if data.empty:
        return ReportTable([], [])
    headings = [
        Column(heading, isinstance(source, tuple) or pd.api.types.is_numeric_dtype(data[source]))
        for heading, source in columns.items()
    ]
    rows = [
        [
            format_interval(*(row[name] for name in s)) if isinstance(s, tuple) else format_value(row[s])
            for s in columns.values()
        ]
        for row in data.to_dict("records")
    ]
    return ReportTable(headings, rows)


def format_value(value: Any) -> str:
    if pd.isna(value):
        return MISSING
    if isinstance(value, float):
        return number(round(value, 10) + 0.0)
    return f"{value:,}" if isinstance(value, int) else str(value)


def format_interval(mean: float, low: float, high: float) -> str:
    """The mean, followed by its interval if it has one.

    >>> format_interval(0.5, 0.25, 0.75)
    '0.50 [0.25, 0.75]'
    """
    return format_value(mean) if pd.isna(low) else f"{format_value(mean)} [{format_value(low)}, {format_value(high)}]"


@dataclass
class StudyReport:
    """The findings, sections and tables that are particular to one kind of study."""

    title: str
    findings: list[str]
    notes: list[str]
    sections: list[ReportSection]
    tables: dict[str, pd.DataFrame]
    """Written as CSV files. `searches` must be among them."""
    fields: dict[str, Any]
    """The fields of the result that only this kind of study has."""
    pictures: dict[str, str] = field(default_factory=dict)


def publish(
    kind: type[R],
    report: StudyReport,
    study: Study,
    arms: Sequence[Arm],
    seen: StudyRows,
    random: Mapping[str, Sequence[float]],
    out: Path,
) -> R:
    """Writes the report's files to `out`, and returns the result. `random` is from `random_distances`."""
    searches, candidates = report.tables["searches"], to_frame(seen.candidates)
    by_round, by_task = distance_by_round(candidates), distance_by_task(candidates, random)
    result = kind(
        findings=report.findings,
        notes=[*_caveats(study, arms, searches), *report.notes],
        failed_searches=count_failures(searches),
        cost=total_cost(searches),
        spec=study.decisive(),
        distances=as_rows(by_task),
        **report.fields,
    )
    tables = report.tables | {"distances": by_task, "distance_by_round": by_round, "candidates": candidates}
    for name, rows in tables.items():
        write_csv(out / f"{name}.csv", rows)
    for name, picture in report.pictures.items():
        # A page gives its pictures a white ground and a font. A file must bring its own.
        own = '<svg style="background: white" '
        write_unless_edited(out / f"{name}.svg", printable(str(picture).replace("<svg ", own, 1)))
    sections = [*report.sections, _distance_section(by_round, by_task, candidates), *_failure_section(searches)]
    files = [
        "summary.json",
        *(f"{name}.csv" for name in tables),
        *(f"{name}.svg" for name in report.pictures),
    ]
    page = render(
        "rewardsmith.studies", "study.html", title=report.title, result=result, sections=sections, files=files
    )
    write_unless_edited(out / "index.html", page)
    write_record(out / "summary.json", result)
    return result


def _caveats(study: Study, arms: Sequence[Arm], searches: pd.DataFrame) -> list[str]:
    notes = []
    if not any(arm.settings.reads_prompts for arm in arms):
        proposers = " and the ".join(sorted({arm.settings.proposer for arm in arms}))
        notes.append(
            f"No language model wrote these rewards: the {proposers} did. The results say nothing about how the "
            "published methods do with a model."
        )
    if failed := count_failures(searches):
        whose = "the start's" if isinstance(study, ClimbStudy) else "the"
        notes.append(
            f"{failed:,} of {len(searches):,} searches failed. Each counts as 0 or, on a task with its own metric, "
            f"as {whose} lowest score there."
        )
    for cap, stopped in searches["stopped_by"].value_counts(sort=False).items():
        notes.append(f"{stopped:,} of {len(searches):,} searches were cut short by {cap}.")
    if len(study.seeds) == 1:
        notes.append("With one seed, a difference may be luck.")
    if len(study.seeds) < FEWEST_UNBOUNDED and (searches["measure"] == "score").any():
        notes.append(f"A task's own metric has no bounds, so it needs {FEWEST_UNBOUNDED} seeds for an interval.")
    for task, rows in searches.groupby("task", sort=False):
        if len(rows) > 1 and is_constant(rows["counted"]):
            notes.append(f"Every search scored the same on {task}, so it gave no signal. Change train.steps.")
    return notes


def _distance_section(by_round: pd.DataFrame, by_task: pd.DataFrame, candidates: pd.DataFrame) -> ReportSection:
    random = by_task.set_index("task")["random_epic"]
    axis, figures = "EPIC to the reference", []
    for task, rows in distinct_candidates(candidates).dropna(subset="epic").groupby("task", sort=False):
        rounds = by_round[by_round["task"] == task]
        figures += [
            (str(task), charts.lines(rounds, "round", "epic", ("round", axis), {"random": random[task]})),
            (f"{task}, each candidate", charts.scatter(rows, "epic", "benchmark_score", (axis, "score"))),
        ]
    return ReportSection(
        "Distance to the reference reward",
        "EPIC is 0 for equivalent rewards, about 0.71 for unrelated ones and 1 for opposite ones. Random "
        "rewards weigh the next state's fields at random. A negative correlation means that candidates "
        "nearer to the reference scored higher. Those without a distance or a score are left out. For scale: "
        "with a language model on MT10, BIRD's authors found random rewards at 0.65, winners that drifted by at most "
        "0.06 over five rounds, and correlations between -0.4 and 0.4.",
        figures,
        [
            make_table(
                by_task,
                {
                    "Task": "task",
                    "Candidates": "candidates",
                    "Left out": "left_out",
                    "Mean EPIC": "epic",
                    "Random rewards": ("random_epic", "random_low", "random_high"),
                    "Spearman with score": "spearman",
                },
            )
        ],
    )


def _failure_section(searches: pd.DataFrame) -> list[ReportSection]:
    failed = searches[searches["status"] != OK]
    columns = {
        "Configuration": "arm",
        "Task": "task",
        "Seed": "seed",
        "What happened": "status",
        "Counted as": "counted",
        "Folder": "folder",
    }
    text = "Each folder's summary.json gives the cause for every candidate."
    return [ReportSection("Failed searches", text, tables=[make_table(failed, columns)])] if len(failed) else []


def _learner_proposer_feedback(arm: Arm) -> dict[str, str]:
    s, _ = fitted(arm.settings, describe(arm.settings.task, Store.default()), Store.default())
    sources = {
        "the task's score": s.supervised,
        "a judge": s.judged,
        "your own rewards": bool(s.search.start_from),
        "your guidance": bool(s.search.guidance),
    }
    return {
        "learner": f"{s.train.learner} ({s.train.profile}), {s.train.steps:,} steps",
        "proposer": str(s.model.name) if s.traits("generate.proposer").needs_model else s.proposer,
        "feedback": " and ".join(source for source, used in sources.items() if used) or "none",
    }


def budget_table(arms: Sequence[Arm], searches: pd.DataFrame) -> pd.DataFrame:
    """What each arm may spend on one search, and what it spent on average."""
    mean = searches.groupby("arm")[["env_steps", "model_calls", "tokens"]].mean()
    return pd.DataFrame(
        {
            "arm": arm.name,
            "rounds": arm.settings.search.rounds,
            "candidates": arm.settings.search.candidates,
            "planned_steps": estimate(arm.settings).env_steps,
            **mean.loc[arm.name].to_dict(),
            **_learner_proposer_feedback(arm),
        }
        for arm in arms
    )


def mismatch_notes(table: pd.DataFrame, budget: int) -> list[str]:
    """A sentence for each way in which the arms of a `budget_table` are not alike."""
    found = []
    for row in table.to_dict("records"):
        if abs(row["planned_steps"] - budget) > BUDGET_TOLERANCE * budget:
            found.append(
                f"Unmatched budget: {row['arm']} may train for {row['planned_steps']:,} steps a search, "
                f"and the study's budget is {budget:,}."
            )
        if all(
            abs(row["env_steps"] - expected) > BUDGET_TOLERANCE * budget for expected in (budget, row["planned_steps"])
        ):
            found.append(
                f"Unmatched spending: {row['arm']} trained for {row['env_steps']:,.0f} of its {budget:,} "
                f"steps a search. {_UNDER if row['env_steps'] < budget else _OVER}"
            )
    for trait, name in (("learner", "learners"), ("proposer", "proposers"), ("feedback", "feedback access")):
        sides = table.groupby(trait, sort=False)["arm"].agg(", ".join)
        if len(sides) > 1:
            fix = " To give all the same, set train.learner." if trait == "learner" else ""
            found.append(f"Unmatched {name}: " + "; ".join(f"{k} for {v}" for k, v in sides.items()) + f".{fix}")
    return found


def identical_arm_notes(arms: Sequence[Arm]) -> list[str]:
    """A sentence for each group of arms that are the same search under different names."""
    alike = defaultdict(list)
    for arm in arms:
        alike[arm.identity].append(arm.name)
    return [
        f"{' and '.join(names)} are one search here: what sets them apart has no effect with these settings."
        for names in alike.values()
        if len(names) > 1
    ]


def differing_settings(arms: Sequence[Arm]) -> pd.DataFrame:
    """Every setting on which the arms differ, and whether it can matter."""
    values = [arm.settings.decisive() for arm in arms]
    keys = [key for key in values[0] if key != "method" and len({format_setting(own[key]) for own in values}) > 1]
    rows = [
        (key, arm.name, format_setting(own[key]), key not in arm.inactive)
        for key in keys
        for arm, own in zip(arms, values, strict=True)
    ]
    return pd.DataFrame(rows, columns=["setting", "arm", "value", "effective"])
