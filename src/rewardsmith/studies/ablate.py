"""`rewardsmith ablate`: the effect of each design choice, changed by itself on several baseline methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.config.methods import load_preset
from rewardsmith.errors import InputError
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
    format_interval,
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
        rows = pooled.assign(
            low=pooled["difference_low"], high=pooled["difference_high"], muted=pooled["verdict"] == NO_DIFFERENCE
        )
        pictures["forest"] = charts.forest(rows, "change", "difference", "change in score", zero=True)
        sections.append(_effects_section(pooled)._replace(figures=[("", pictures["forest"])]))
        if undefined := pooled["undefined"].sum():
            notes.append(
                f"{undefined} of {len(deltas)} deltas are undefined, because the control scored the same on every seed."
            )
        if not enough_pairs(pairs := len(study.tasks) * len(study.seeds), len(pooled)):
            notes.append(f"With only {pairs} pairs of task and seed, no effect can be detected. Add seeds.")
    if design.sweep:
        sections.append(_sweep_section(tables["sweep"], design.baselines[0]))
    return StudyReport(
        title=f"Design choices on {', '.join(design.baselines)}",
        findings=[_sentence(row) for _, row in pooled.iterrows()],
        notes=notes,
        sections=[*sections, _variance_section(tables["variance"])],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("effects", "sweep", "variance")},
        pictures=dict(pictures),
    )


def _sentence(row: pd.Series) -> str:
    gap = format_interval(row["difference"], row["difference_low"], row["difference_high"])
    return f"{row['change']}: {row['verdict']} (difference {gap}, {row['pairs']} pairs)."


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
        "Delta": ("delta", "low", "high"),
        "Baselines": "baselines",
        "Tasks": "tasks",
        "Undefined": "undefined",
        "Failed": "failed",
        "Corrected p": "p_holm",
        "Verdict": "verdict",
    }
    return ReportSection(
        "Effects",
        "The difference is the change in score, averaged over baselines and paired on task and seed. Blue effects "
        "pass a permutation test with Holm's correction, and their 95% interval excludes 0. Glass's delta is the "
        "change in standard deviations of the control. Its interval is over tasks, and needs five.",
        tables=[make_table(pooled, columns)],
    )


def _sweep_section(sweep: pd.DataFrame, method: str) -> ReportSection:
    shapes = sweep.assign(shape=sweep["rounds"].astype(str) + " x " + sweep["candidates"].astype(str))
    return ReportSection(
        "Rounds against candidates",
        f"{method} with the same number of trainings, spread as rounds x candidates.",
        [
            (str(task), charts.forest(rows, "shape", "mean", "confirmed score"))
            for task, rows in shapes.groupby("task", sort=False)
        ],
    )


def _variance_section(variance: pd.DataFrame) -> ReportSection:
    columns = {
        "Baseline": "arm",
        "Task": "task",
        "Searches with a winner": "searches",
        "Search seed": "search_variance",
        "Training seed": "training_variance",
        "Search seed's share": "search_share",
    }
    return ReportSection(
        "Where the variance comes from",
        "The search seed decides which reward is found. The training seed decides how well that reward is "
        "learned, and includes the luck of the scored episodes. It takes two seeds of each kind to tell.",
        tables=[make_table(variance, columns)],
    )
