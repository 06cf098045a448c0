"""Writes a study's page, CSV files and summary, with the sections and fairness notes that all studies share."""

import io
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from markupsafe import Markup
from ruamel.yaml import YAML

from rewardsmith.config.values import defaults, meaning, parse_assignments, project_values
from rewardsmith.errors import InputError
from rewardsmith.report.page import MISSING, counted, number, printable, render
from rewardsmith.search.setup.preflight import estimate, fitted
from rewardsmith.statistics import FEWEST_UNBOUNDED, is_constant
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record, write_unless_edited
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import (
    distance_by_round,
    distance_by_task,
    distinct_candidates,
    random_distances,
)
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.grading import graded_tasks
from rewardsmith.studies.power import measured_deviation
from rewardsmith.studies.results import (
    BASELINES,
    OK,
    StudyPlan,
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
MOST_ARMS_NAMED = 4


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


def format_interval(mean: float, low: float | None, high: float | None) -> str:
    """The mean, followed by its interval if it has one.

    >>> format_interval(0.5, 0.25, 0.75)
    '0.50 [0.25, 0.75]'
    """
    return format_value(mean) if pd.isna(low) else f"{format_value(mean)} [{format_value(low)}, {format_value(high)}]"


def describe_gap(gap: Mapping[str, Any]) -> str:
    """A result of `compare_arms` in words.

    >>> describe_gap({"verdict": "better", "difference": 0.5, "low": 0.25, "high": 0.75, "pairs": 8})
    'better (score difference 0.50 [0.25, 0.75], over 8 pairs of searches)'
    """
    size = format_interval(gap["difference"], gap["low"], gap["high"])
    return f"{gap['verdict']} (score difference {size}, over {counted(gap['pairs'], 'pair')} of searches)"


def fixed_rewards(means: pd.DataFrame) -> str:
    """Introduces the two baselines of a `mean_table`, and its normalised scores, if it has any."""
    if not means["arm"].isin(BASELINES).any():
        return ""
    text = (
        "Two fixed rewards, in grey, show the scale: `reference` is the environment's own, and `sparse` is the task's "
        "success or score alone."
    )
    if means["normalised_mean"].notna().any():
        text += " A normalised score is 0 at `sparse` and 1 at `reference`."
    return text


def run_settings(study: Study, arm: Arm) -> dict[str, Any]:
    """What `run` needs besides the method to repeat the arm's first search.

    `run` reads `params.yaml` and a study does not, so the file's other settings are given as None, which drops them.
    """
    runtime = arm.settings.flat().keys() - arm.settings.decisive().keys()
    given = {key: value for key, value in arm.values.items() if key != "method" and key not in runtime}
    settings = {"task": study.tasks[0], "seed": study.seeds[0]} | given
    with suppress(InputError):  # A faulty file must not cost the study its report, and `run` will refuse it.
        settings |= dict.fromkeys(sorted(project_values().keys() - {"method", *settings, *runtime}))
    return settings


def run_command(method: str, settings: Mapping[str, Any]) -> str:
    """The shell command that runs one search with a method, or a preset file, and settings.

    >>> run_command("my climb/best.yaml", {"train.steps": 4000})
    "rewardsmith run --out runs/best -S 'method=my climb/best.yaml' -S train.steps=4000"
    """
    words = ["rewardsmith", "run", "--out", "runs/best"]
    for key, value in {"method": method, **settings}.items():
        assignment = f"{key}={format_setting(value)}"
        if isinstance(value, str) and parse_assignments([assignment])[key] != value:
            assignment = f"{key}={json.dumps(value)}"  # Quoted, or `-S` would read this text as a number or a list.
        words += ["-S", assignment]
    return shlex.join(words)


def as_yaml(contents: Mapping[str, Any]) -> str:
    text = io.StringIO()
    YAML().dump(contents, text)
    return text.getvalue()


@dataclass
class StudyReport:
    """The findings, sections and tables that are particular to one kind of study."""

    title: str
    findings: list[str]
    """The first is the conclusion, and the page's heading."""
    notes: list[str]
    sections: list[ReportSection]
    tables: dict[str, pd.DataFrame]
    """Written as CSV files. `searches` must be among them."""
    fields: dict[str, Any]
    """The fields of the result that only this kind of study has."""
    pictures: dict[str, str] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The contents of YAML files, by name."""


def publish(
    kind: type[R],
    report: StudyReport,
    study: Study,
    plan: StudyPlan,
    arms: Sequence[Arm],
    seen: StudyRows,
    out: Path,
) -> R:
    """Writes the report's files to `out`, and returns the result."""
    searches, candidates = report.tables["searches"], to_frame(seen.candidates)
    deviation = measured_deviation(searches)
    measured = f" The measured standard deviation was {float(f'{deviation:.2g}'):g}." if deviation else ""
    tables, sections = report.tables | {"candidates": candidates}, list(report.sections)
    if arms[0].settings.report.distances:
        by_task = distance_by_task(candidates, random_distances(study.tasks, arms[0].settings))
        tables |= {"distances": by_task, "distance_by_round": distance_by_round(candidates)}
        sections.append(_distance_section(tables["distance_by_round"], by_task, candidates))
    result = kind(
        findings=report.findings,
        notes=[plan.sensitivity() + measured, *_caveats(study, arms, searches), *report.notes],
        failed_searches=count_failures(searches),
        cost=total_cost(searches),
        spec=study.decisive(),
        distances=as_rows(tables.get("distances", pd.DataFrame())),
        detectable_effect=plan.detectable_effect and round(plan.detectable_effect, 10),
        deviation=deviation,
        **report.fields,
    )
    for name, rows in tables.items():
        write_csv(out / f"{name}.csv", rows)
    for name, picture in report.pictures.items():
        # A page gives its pictures a white ground and a font. A file must bring its own.
        own = '<svg style="background: white" '
        write_unless_edited(out / f"{name}.svg", printable(str(picture).replace("<svg ", own, 1)))
    for name, contents in report.files.items():
        write_unless_edited(out / name, as_yaml(contents))
    sections += _failure_section(searches)
    files = [
        "summary.json",
        *report.files,
        *(f"{name}.csv" for name in tables),
        *(f"{name}.svg" for name in report.pictures),
    ]
    sections = [*sections, *_settings_named_in(sections)]
    page = render(
        "rewardsmith.studies", "study.html", title=report.title, result=result, sections=sections, files=files
    )
    write_unless_edited(out / "index.html", page)
    write_record(out / "summary.json", result)
    return result


def _settings_named_in(sections: Sequence[ReportSection]) -> list[ReportSection]:
    """A section that explains each setting which the tables name, if they name any."""
    words = set(re.findall(r"[\w.]+", str([section.tables for section in sections])))
    named = pd.DataFrame([{"key": key, "meaning": meaning(key)} for key in defaults() if "." in key and key in words])
    table = make_table(named, {"Setting": "key", "What it does": "meaning"})
    return [ReportSection("The settings on this page", "", tables=[table])] if table.rows else []


def _caveats(study: Study, arms: Sequence[Arm], searches: pd.DataFrame) -> list[str]:
    notes = []
    if not any(arm.settings.reads_prompts for arm in arms):
        proposers = " and the ".join(sorted({arm.settings.proposer for arm in arms}))
        notes.append(
            f"No language model wrote these rewards: rewardsmith's built-in reward writer, the {proposers}, did. "
            "The results say nothing about how the published methods do with a model."
        )
    if graded := graded_tasks(study, searches["task"].unique()):
        notes.append(
            f"Scores on {', '.join(graded)} are graded: an episode gets 1 if it passes, and 0.5 if its worst "
            "requirement is missed by 100%. A search's own summary gives the share of episodes that pass."
        )
    if failed := count_failures(searches):
        whose = "the starting method's" if isinstance(study, ClimbStudy) else "the"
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
    by_task = searches.groupby("task", sort=False)["counted"]
    if flat := [str(task) for task, scores in by_task if len(scores) > 1 and is_constant(scores)]:
        notes.append(f"Every search scored the same on {', '.join(flat)}, which gave no signal. Change train.steps.")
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
        "The EPIC distance is 0 for equivalent rewards, about 0.71 for unrelated ones and 1 for opposite ones. Here it "
        "is measured from each candidate to the environment's own reward. For scale, `random` is the distance of "
        "rewards that give the state's fields random weights. A negative correlation means that nearer candidates "
        "scored higher. Candidates without a distance or a score are left out.",
        figures,
        [
            make_table(
                by_task,
                {
                    "Task": "task",
                    "Distinct rewards": "candidates",
                    "Left out": "left_out",
                    "Mean EPIC": "epic",
                    "Random rewards": ("random_epic", "random_low", "random_high"),
                    "Rank correlation with score": "spearman",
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
    found, tolerance = [], BUDGET_TOLERANCE * budget
    planned = table[(table["planned_steps"] - budget).abs() > tolerance]
    if len(planned):
        each = _steps_by_arm(planned, "may train for", "planned_steps")
        found.append(f"Unmatched budget: the study allows {budget:,} steps a search, but {each}.")
    off_plan = (table["env_steps"] - table["planned_steps"]).abs() > tolerance
    spent = table[off_plan & ((table["env_steps"] - budget).abs() > tolerance)]
    if len(spent):
        each = _steps_by_arm(spent, "used", "env_steps")
        found.append(
            f"Unmatched spending: of {budget:,} steps a search, {each}. Candidates that are refused or stopped "
            "early leave steps unused, and a method's own tests of its candidates add steps."
        )
    for trait, name in (("learner", "learners"), ("proposer", "reward writers"), ("feedback", "feedback access")):
        sides = table.groupby(trait, sort=False)["arm"].agg(", ".join)
        if len(sides) > 1:
            fix = " To give all the same, set train.learner." if trait == "learner" else ""
            found.append(f"Unmatched {name}: " + "; ".join(f"{k} for {v}" for k, v in sides.items()) + f".{fix}")
    return found


def _steps_by_arm(table: pd.DataFrame, verb: str, column: str) -> str:
    """Each arm's steps or, for many arms, their range.

    >>> _steps_by_arm(pd.DataFrame({"arm": list("abcde"), "steps": [900, 2000, 700, 800, 900]}), "used", "steps")
    '5 arms used 700 to 2,000 (see budgets.csv)'
    """
    steps = table.set_index("arm")[column]
    if len(steps) > MOST_ARMS_NAMED:
        return f"{len(steps)} arms {verb} {steps.min():,.0f} to {steps.max():,.0f} (see budgets.csv)"
    return "; ".join(f"{arm} {verb} {own:,.0f}" for arm, own in steps.items())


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
