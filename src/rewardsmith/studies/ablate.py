"""`rewardsmith ablate`: the effect of each design choice, changed by itself on several baseline methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.config.methods import load_preset
from rewardsmith.errors import InputError
from rewardsmith.report.page import counted
from rewardsmith.statistics import enough_pairs
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import NO_DIFFERENCE, Contrast, delta_table, effect_table, mean_score, variance_split
from rewardsmith.studies.arms import (
    CANDIDATES,
    ROUNDS,
    Arm,
    estimate_cost,
    make_arm,
    search_grid,
    step_budget,
    why_unrunnable,
)
from rewardsmith.studies.report import (
    ReportSection,
    StudyReport,
    budget_table,
    describe_gap,
    make_table,
    mismatch_notes,
)
from rewardsmith.studies.results import (
    AblateResult,
    StudyCost,
    StudyRows,
    add_comparable_scores,
    as_rows,
    count_failures,
    task_scales,
    to_frame,
)
from rewardsmith.studies.runner import run_study
from rewardsmith.studies.search_space import read_choices
from rewardsmith.studies.spec import AblateStudy, load_study
from rewardsmith.tasks.loading.pinning import pin_task_sources


@dataclass
class AblationDesign:
    """An ablation's arms, and which are its baselines, contrasts and sweep. One arm may serve as several."""

    arms: dict[str, Arm] = field(default_factory=dict)
    """By identity."""
    baselines: list[str] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)
    sweep: dict[int, str] = field(default_factory=dict)
    """By number of rounds."""
    notes: list[str] = field(default_factory=list)

    def add(self, arm: Arm) -> str:
        """Adds the arm unless an equal one is there, and returns the name of the one that is kept."""
        return self.arms.setdefault(arm.identity, arm).name


@pin_task_sources()
def ablate(
    out: Path | str,
    study: Path | str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    track: bool = True,
) -> AblateResult:
    """Runs or resumes an ablation, and writes its summary, tables and page to `out`.

    `study` is a study file. `settings` holds what `-S` would: study keys, and settings for every search.
    """
    spec = load_study(AblateStudy, study, settings)
    plan = design_ablation(spec)
    arms = list(plan.arms.values())
    return run_study(AblateResult, spec, arms, lambda seen: ablate_report(spec, plan, seen), Path(out), track)


@pin_task_sources()
def ablate_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyCost:
    """The most that `ablate` can cost. Runs nothing."""
    spec = load_study(AblateStudy, study, settings)
    return estimate_cost(search_grid(list(design_ablation(spec).arms.values()), spec))


def design_ablation(spec: AblateStudy) -> AblationDesign:
    """The arms that the ablation needs. Changes that cannot run, or do nothing, are skipped with a note."""
    choices, notes = read_choices(spec, spec.choices)
    plan = AblationDesign(notes=notes)
    methods = list(dict.fromkeys(load_preset(method).name for method in spec.baselines))
    plan.baselines = [plan.add(make_arm(spec, method, method)) for method in methods]
    for choice in choices:
        first, *others = choice.options
        for label in others:
            change, skipped = f"{choice.name}: {first} → {label}", {}
            for method in methods:
                control, treated = (
                    make_arm(spec, f"{method}, {choice.name}: {option}", method, choice.options[option])
                    for option in (first, label)
                )
                if reason := _why_not(control, treated, choice.keys, spec.tasks):
                    skipped[method] = reason
                else:
                    plan.contrasts.append(Contrast(change, method, plan.add(control), plan.add(treated)))
            for reason in dict.fromkeys(skipped.values()):
                where = " and ".join(method for method in skipped if skipped[method] == reason)
                notes.append(f"{change} is skipped on {where}: {reason.rstrip('.')}.")
    total = spec.rounds * spec.candidates
    for rounds in [n for n in range(1, total + 1) if total % n == 0] if spec.sweep is None else spec.sweep:
        if total % rounds:
            raise InputError(f"sweep: {total} candidates do not fill {rounds} rounds evenly. Use a divisor.")
        shape = {ROUNDS: rounds, CANDIDATES: total // rounds}
        arm = make_arm(spec, f"{methods[0]}, {rounds} x {total // rounds}", methods[0], shape)
        if reason := why_unrunnable(arm, spec.tasks):
            notes.append(f"{arm.name} is left out of the sweep: {reason}")
        else:
            plan.sweep[rounds] = plan.add(arm)
    if not plan.contrasts and len(plan.sweep) < 2:
        raise InputError(" ".join(["There is nothing to ablate. List other `choices`.", *notes]))
    return plan


def _why_not(control: Arm, treated: Arm, keys: list[str], tasks: Sequence[str]) -> str | None:
    if control.identity == treated.identity:
        return next((treated.inactive[key] for key in keys if key in treated.inactive), "it changes nothing")
    return why_unrunnable(control, tasks) or why_unrunnable(treated, tasks)


def ablate_report(study: AblateStudy, design: AblationDesign, seen: StudyRows) -> StudyReport:
    """The findings, tables and page sections of an ablation, from its finished searches."""
    scores, retrainings = add_comparable_scores(to_frame(seen.searches)), to_frame(seen.retrainings)
    deltas = delta_table(scores, design.contrasts)
    of_baselines = retrainings[retrainings["arm"].isin(design.baselines)] if len(retrainings) else retrainings
    tables = {
        "searches": scores,
        "deltas": deltas,
        "effects": effect_table(scores, design.contrasts, deltas),
        "sweep": _sweep(study, design, scores),
        "variance": variance_split(of_baselines),
        "budgets": budget_table(list(design.arms.values()), scores),
    }
    pooled, pictures, sections = tables["effects"], {}, []
    notes = [*design.notes, *mismatch_notes(tables["budgets"], step_budget(study))]
    if len(pooled):
        pooled = pooled.sort_values("difference", ascending=False, kind="stable")
        rows = pooled.assign(
            low=pooled["difference_low"], high=pooled["difference_high"], muted=pooled["verdict"] == NO_DIFFERENCE
        )
        pictures["forest"] = charts.forest(rows, "change", "difference", "change in score", zero=True)
        sections.append(_effects_section(pooled)._replace(figures=[("", pictures["forest"])]))
        if undefined := pooled["undefined"].sum():
            notes.append(
                f"{undefined} of {len(deltas)} effect sizes are undefined, because without the change every seed "
                "scored the same."
            )
        if not enough_pairs(pairs := len(study.tasks) * len(study.seeds), len(pooled)):
            notes.append(f"With only {pairs} pairs of task and seed, no effect can be detected. Add seeds.")
    if design.sweep:
        sections.append(_sweep_section(tables["sweep"], design.baselines[0]))
    return StudyReport(
        title=f"Design choices on {', '.join(design.baselines)}",
        findings=_findings(pooled),
        notes=notes,
        sections=[*sections, _variance_section(tables["variance"])],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("effects", "sweep", "variance")},
        pictures=dict(pictures),
    )


def _findings(effects: pd.DataFrame) -> list[str]:
    """The conclusion, and then each detectable effect, or else the largest one."""
    if effects.empty:
        return ["No design choice was changed: this study only spreads one budget over more or fewer rounds."]
    gaps = [row | {"low": row["difference_low"], "high": row["difference_high"]} for row in as_rows(effects)]
    gaps.sort(key=lambda row: -abs(row["difference"]))
    found = [row for row in gaps if row["verdict"] != NO_DIFFERENCE]
    conclusion = (
        f"Of {counted(len(gaps), 'change')} tried, {len(found) or 'none'} had a detectable effect on the score."
    )
    return [conclusion, *(f"The verdict on {row['change']} is {describe_gap(row)}." for row in found or gaps[:1])]


def _sweep(study: AblateStudy, design: AblationDesign, scores: pd.DataFrame) -> pd.DataFrame:
    total, scales = study.rounds * study.candidates, task_scales(scores)
    return pd.DataFrame(
        {"task": task, "rounds": rounds, "candidates": total // rounds, "failed": count_failures(rows)}
        | mean_score(rows, "counted", scales)._asdict()
        for rounds, arm in sorted(design.sweep.items())
        for task, rows in scores[scores["arm"] == arm].groupby("task", sort=False)
    )


def _effects_section(pooled: pd.DataFrame) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Change": "change",
        "Difference": ("difference", "difference_low", "difference_high"),
        "Effect size": ("delta", "low", "high"),
        "Methods": "baselines",
        "Tasks": "tasks",
        "Undefined effect sizes": "undefined",
        "Failed searches": "failed",
        "Corrected p": "p_holm",
        "Verdict": "verdict",
    }
    return ReportSection(
        "Effects",
        "Each change was made by itself, on each method. The difference is what it added to the score, over pairs of "
        "searches with the same task and seed. Blue is detectable: p < 0.05 in a permutation test with Holm's "
        "correction, and a 95% interval that excludes 0. Grey may be luck. The effect size is Glass's delta: the "
        "difference in standard deviations of the score without the change. Its interval needs five tasks.",
        tables=[make_table(pooled, columns)],
    )


def _sweep_section(sweep: pd.DataFrame, method: str) -> ReportSection:
    shapes = sweep.assign(shape=sweep["rounds"].astype(str) + " x " + sweep["candidates"].astype(str))
    return ReportSection(
        "Rounds against candidates",
        f"The score of {method} with the same number of trainings, spread in different ways: 3 x 2 is three "
        "rounds of two candidate rewards.",
        [
            (str(task), charts.forest(rows, "shape", "mean", "score"))
            for task, rows in shapes.groupby("task", sort=False)
        ],
    )


def _variance_section(variance: pd.DataFrame) -> ReportSection:
    columns = {
        "Method": "arm",
        "Task": "task",
        "Searches with a winner": "searches",
        "Variance from the search seed": "search_variance",
        "Variance from the training seed": "training_variance",
        "Search seed's share": "search_share",
    }
    return ReportSection(
        "Where the variance comes from",
        "The search seed decides which reward is found. The training seed decides how well that reward is "
        "learned, and includes the luck of the scored episodes. Telling them apart needs two seeds of each kind.",
        tables=[make_table(variance, columns)],
    )
