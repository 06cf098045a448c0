"""`rewardsmith compare`: methods on the same tasks, seeds and budget, beside best-of-n and two fixed rewards."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.config.methods import load_preset
from rewardsmith.report.page import counted
from rewardsmith.statistics import enough_pairs
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import (
    ALL,
    NO_DIFFERENCE,
    mean_table,
    progress_table,
    rating_table,
    selection_table,
    verdict_table,
)
from rewardsmith.studies.arms import Arm, cost_per_seed, make_arm, step_budget
from rewardsmith.studies.power import Sizing, detectable_difference
from rewardsmith.studies.report import (
    ReportSection,
    ReportTable,
    StudyReport,
    budget_table,
    describe_gap,
    differing_settings,
    fixed_rewards,
    make_table,
    mismatch_notes,
    run_command,
    run_settings,
)
from rewardsmith.studies.results import (
    BASELINES,
    CompareResult,
    StudyPlan,
    StudyRows,
    add_comparable_scores,
    as_rows,
    task_scales,
    to_frame,
    with_baselines,
)
from rewardsmith.studies.runner import run_study
from rewardsmith.studies.spec import BASELINE_METHOD, CompareStudy, load_study
from rewardsmith.tasks.loading.pinning import pin_task_sources


@pin_task_sources()
def compare(
    out: Path | str,
    study: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    track: bool = True,
) -> CompareResult:
    """Runs or resumes a comparison, and writes its summary, tables and page to `out`.

    `study` is a study file. `settings` holds what `-S` would: study keys, and settings for every search.
    """
    spec, plan, arms, merged = _prepare(study, settings)
    describe = partial(compare_report, spec, arms, merged)
    return run_study(CompareResult, spec, plan, arms, describe, Path(out), track)


@pin_task_sources()
def compare_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyPlan:
    """The most that `compare` can cost, and what it can detect. Runs nothing."""
    return _prepare(study, settings)[1]


def _prepare(
    file: Path | str | None, settings: Mapping[str, Any] | None
) -> tuple[CompareStudy, StudyPlan, list[Arm], dict[str, str]]:
    """The study with its seeds settled, its plan, its distinct arms, and the arm that each other method joins."""
    study = load_study(CompareStudy, file, settings)
    distinct: dict[str, Arm] = {}
    merged = {}
    # Best-of-n is first, so that `reference` and `sparse` come from the plainest training.
    for name in dict.fromkeys(load_preset(method).name for method in (BASELINE_METHOD, *study.methods)):
        arm = make_arm(study, name, name)
        if (first := distinct.setdefault(arm.identity, arm)) is not arm:
            merged[name] = first.name
    arms = list(distinct.values())
    each_seed, tests = cost_per_seed(arms, study.tasks), max(1, len(arms) - 1)
    sizing = Sizing[CompareStudy](
        smallest_effect=partial(detectable_difference, tests=tests),
        cost=lambda sized: each_seed * len(sized.seeds),
    )
    study = sizing.with_seeds(study)
    return study, sizing.plan(study), arms, merged


def compare_report(study: CompareStudy, arms: Sequence[Arm], merged: Mapping[str, str], seen: StudyRows) -> StudyReport:
    """The findings, tables and page sections of a comparison, from its finished searches."""
    scores = add_comparable_scores(with_baselines(to_frame(seen.searches)))
    scales = task_scales(scores)
    searches = add_comparable_scores(to_frame(seen.searches), scales)
    tables = {
        "searches": searches,
        "means": mean_table(scores),
        "ratings": rating_table(scores),
        "verdicts": verdict_table(scores),
        "selection": selection_table(searches, scales),
        "progress": progress_table(to_frame(seen.rounds), searches),
        "budgets": budget_table(arms, searches),
        "differences": differing_settings(arms),
    }
    verdicts = tables["verdicts"]
    notes = [
        f"{first} and {name} are one search here, listed as {first}: what sets them apart has no effect with these "
        "settings."
        for name, first in merged.items()
    ]
    notes += mismatch_notes(tables["budgets"], step_budget(study))
    by_task = scores.groupby("task", sort=False)["normalised"]
    if undefined := [str(task) for task, normalised in by_task if normalised.isna().all()]:
        notes.append(
            f"Scores on {', '.join(undefined)} cannot be normalised to run from a reward for success alone (`sparse`) "
            "to the environment's own reward (`reference`), because the second does not clearly beat the first."
        )
    gaps = [row for row in as_rows(verdicts) if row["family"] == BASELINE_METHOD]
    gaps.sort(key=lambda row: -row["difference"])
    better = [row["arm"] for row in gaps if row["verdict"] == "better"]
    chosen = next(arm for arm in arms if arm.name == (better or [BASELINE_METHOD])[0])
    command = run_command(chosen.values["method"], run_settings(study, chosen))
    return StudyReport(
        title=f"{counted(len(arms), 'method')} on {counted(len(study.tasks), 'task')}, "
        f"at {step_budget(study):,} steps a search",
        findings=_findings(gaps, better),
        notes=notes,
        sections=[
            _overview_section(gaps, chosen.name, command),
            _score_section(tables["means"], scores),
            _verdict_section(verdicts),
            _rating_section(tables["ratings"]),
            _selection_section(tables["selection"]),
            _progress_section(tables["progress"], tables["means"]),
            _budget_section(tables["budgets"], tables["differences"]),
        ],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("means", "ratings", "verdicts", "budgets")}
        | {"command": command, "merged": merged},
    )


def _findings(gaps: Sequence[Mapping[str, Any]], better: Sequence[str]) -> list[str]:
    """The conclusion, and then each detectable difference. `gaps` holds each method against best-of-n, best first."""
    control = f"{BASELINE_METHOD}, which writes all its rewards without feedback and keeps the best"
    if not gaps:
        return [f"Only one method ran: {control}."]
    if not enough_pairs(gaps[0]["pairs"], len(gaps)):
        conclusion = f"The study has too few seeds to tell any method from {control}."
    elif not better:
        conclusion = f"No method was detectably better than {control}."
    elif len(better) == 1:
        conclusion = f"{better[0]} was better than {control}."
    else:
        conclusion = f"{len(better)} methods, led by {better[0]}, were better than {control}."
    found = [row for row in gaps if row["verdict"] != NO_DIFFERENCE]
    details = [f"{row['arm']} against {BASELINE_METHOD}: {describe_gap(row)}." for row in found]
    closest = (
        f"Of the other methods, {gaps[0]['arm']} scored highest. Against {BASELINE_METHOD}: {describe_gap(gaps[0])}."
    )
    return [conclusion, *(details or [closest])]


def _overview_section(gaps: Sequence[Mapping[str, Any]], method: str, command: str) -> ReportSection:
    figures = []
    if gaps:
        rows = pd.DataFrame(gaps).astype({"low": float, "high": float})
        rows["muted"] = rows["verdict"] == NO_DIFFERENCE
        figures = [("", charts.forest(rows, "arm", "difference", f"score minus that of {BASELINE_METHOD}", zero=True))]
    text = (
        "Each method's mean difference in score, with its 95% interval. Blue is a detectable difference, and grey "
        f"may be luck. The command below the chart runs {method} as the study did."
    )
    return ReportSection(f"Against {BASELINE_METHOD}", text, figures, code=[command])


def _score_section(means: pd.DataFrame, scores: pd.DataFrame) -> ReportSection:
    tasks = means[means["level"] == "task"]
    columns: dict[str, str | tuple[str, str, str]] = {
        "On": "over",
        "Method": "arm",
        "Searches": "searches",
        "Failed": "failed",
        "Score": ("mean", "low", "high"),
    }
    if tasks["normalised_mean"].notna().any():
        columns["Normalised"] = ("normalised_mean", "normalised_low", "normalised_high")
    pools = means[means["level"] != "task"]
    return ReportSection(
        "Scores",
        f"Each method's mean score, with its 95% interval over the searches. {fixed_rewards(means)}",
        charts.scores_by_task(means),
        [
            *(_pool_table(str(name), rows, scores) for name, rows in pools.groupby("over", sort=False)),
            make_table(tasks, columns)._replace(caption="Task by task, averaged over the seeds."),
        ],
    )


def _pool_table(name: str, means: pd.DataFrame, scores: pd.DataFrame) -> ReportTable:
    """The means over one group of tasks. A column that no row can fill is left out, and the caption says why."""
    scores = scores if name == ALL else scores[scores["suite"] == name]
    tasks, normalised = scores["task"].unique(), scores.dropna(subset="normalised")["task"].unique()
    columns: dict[str, str | tuple[str, str, str]] = {"Method": "arm"}
    words = [f"{name.capitalize()} together: averaged over the tasks, and then over {scores['seed'].nunique()} seeds."]
    if means["mean"].notna().any():
        columns["Mean score"] = ("mean", "low", "high")
    else:
        words.append("Their scores have different units, so they have no plain mean.")
    if len(normalised):
        columns["Mean normalised score"] = ("normalised_mean", "normalised_low", "normalised_high")
        covered = f"only {', '.join(normalised)}" if len(normalised) < len(tasks) else "every task"
        words.append(f"The normalised mean covers {covered}, where reference clearly beats sparse.")
    means = means.sort_values(["mean", "normalised_mean"], ascending=False, kind="stable")
    return make_table(means, columns | {"Searches": "searches", "Failed": "failed"})._replace(caption=" ".join(words))


def _verdict_section(verdicts: pd.DataFrame) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Method": "arm",
        "Against": "against",
        "Verdict": "verdict",
        "Difference": ("difference", "low", "high"),
        "Won": "won",
        "Lost": "lost",
        "Pairs": "pairs",
        "Corrected p": "p_holm",
    }
    return ReportSection(
        "Verdicts",
        "Two methods are compared on pairs of searches with the same task and seed. `better` or `worse` needs "
        "p < 0.05 in a permutation test with Holm's correction, and a 95% interval that excludes 0. Where tasks "
        "differ in unit, each task's own metric is divided by its largest mean.",
        tables=[make_table(verdicts, columns)],
    )


def _pivot_table(rows: pd.DataFrame, index: str, columns: str, values: str, corner: str) -> ReportTable:
    wide = rows.pivot_table(index=index, columns=columns, values=values, aggfunc="first", sort=False)
    named = wide.rename_axis(corner).reset_index()
    return make_table(named, {str(name): name for name in named})


def _rating_section(ratings: pd.DataFrame) -> ReportSection:
    pooled = ratings[ratings["over"] == ALL].sort_values("rating", ascending=False, kind="stable")
    return ReportSection(
        "Bradley-Terry ratings",
        "Each task and seed is a match between every two methods, and a failed search loses it. A method that is "
        "rated 1 higher wins 73% of the matches. Ratings give an order, but do not say whether a gap is luck.",
        tables=[_pivot_table(pd.concat([pooled, ratings]), "arm", "over", "rating", "Method")],
    )


def _selection_section(selection: pd.DataFrame) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Method": "arm",
        "When selected": "selected",
        "When retrained": "confirmed",
        "Gap": ("gap", "low", "high"),
    }
    return ReportSection(
        "Luck in selection",
        "A winner is the best of many trainings, so part of its score is luck, which it loses when it is retrained on "
        "fresh seeds. More `train.seeds` narrow that gap. A method that selects by another figure, "
        "such as the peak in training, shows less of its luck here.",
        tables=[make_table(selection, columns)],
    )


def _progress_section(progress: pd.DataFrame, means: pd.DataFrame) -> ReportSection:
    figures = []
    baselines = means[means["arm"].isin(BASELINES)]
    for task, rows in progress.groupby("task", sort=False):
        levels = baselines[baselines["over"] == task].set_index("arm")["mean"].to_dict()
        for x, axis in (("env_steps", "simulator steps"), ("tokens", "tokens")):
            if rows[x].any():
                figures.append(
                    (str(task), charts.lines(rows, x, "score", (axis, "score of the best candidate"), levels))
                )
    return ReportSection(
        "Score against cost",
        "The score of the leading candidate after each round, as the search saw it, so with the luck of selection. "
        "The grey horizontal lines are the fixed rewards."
        + ("" if progress["tokens"].any() else " No tokens were spent."),
        figures,
    )


def _budget_section(budgets: pd.DataFrame, differences: pd.DataFrame) -> ReportSection:
    columns = {
        "Method": "arm",
        "Rounds": "rounds",
        "Candidates": "candidates",
        "Steps allowed": "planned_steps",
        "Steps spent": "env_steps",
        "Model calls": "model_calls",
        "Tokens": "tokens",
        "Learner": "learner",
        "Reward writer": "proposer",
        "The method may use": "feedback",
    }
    if not budgets["model_calls"].any():
        del columns["Model calls"], columns["Tokens"]
    whole = budgets.round().astype(dict.fromkeys(("env_steps", "model_calls", "tokens"), int))
    marked = differences.assign(
        value=[value if matters else f"({value})" for value, matters in differences[["value", "effective"]].values]
    )
    return ReportSection(
        "Budgets and settings",
        "What one search of each method spent on average, and then every setting in which they differ. "
        "A value in round brackets has no effect here.",
        tables=[make_table(whole, columns), _pivot_table(marked, "setting", "arm", "value", "Setting")],
    )
