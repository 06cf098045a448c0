"""`rewardsmith ablate`: the effect of many design choices at once, and a climb over the promising ones."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rewardsmith.config.methods import load_preset
from rewardsmith.errors import InputError
from rewardsmith.report.page import counted
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import NO_DIFFERENCE, mean_score, variance_split
from rewardsmith.studies.arms import CANDIDATES, ROUNDS, cost_per_seed, make_arm, step_budget, why_unrunnable
from rewardsmith.studies.factorial import Change, Factorial
from rewardsmith.studies.power import Sizing, detectable_difference
from rewardsmith.studies.report import (
    ReportSection,
    StudyReport,
    as_yaml,
    budget_table,
    format_interval,
    make_table,
    mismatch_notes,
)
from rewardsmith.studies.results import (
    AblateResult,
    StudyPlan,
    StudyRows,
    add_comparable_scores,
    as_rows,
    count_failures,
    task_scales,
    to_frame,
)
from rewardsmith.studies.runner import run_study
from rewardsmith.studies.search_space import Choice, read_choices
from rewardsmith.studies.spec import STUDY_FORMAT, VERDICT_PAIRS, AblateStudy, is_file_name, load_study
from rewardsmith.tasks.loading.pinning import pin_task_sources

CLIMB_FILE = "climb.yaml"
_SHARED_WITH_CLIMB = ("rounds", "candidates", "match_budgets", "graded", "deviation", "settings")


@dataclass(frozen=True)
class AblationDesign:
    """An ablation's factorial design, which holds all arms, and the names of those of its baselines and its sweep."""

    factorial: Factorial
    baselines: list[str]
    sweep: dict[int, str]
    """By number of rounds."""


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
    spec, plan, design = _prepare(study, settings)
    describe = partial(ablate_report, spec, design, Path(out))
    return run_study(AblateResult, spec, plan, list(design.factorial.arms.values()), describe, Path(out), track)


@pin_task_sources()
def ablate_cost(study: Path | str | None = None, settings: Mapping[str, Any] | None = None) -> StudyPlan:
    """The most that `ablate` can cost, and what it can detect. Runs nothing."""
    return _prepare(study, settings)[1]


def _prepare(
    file: Path | str | None, settings: Mapping[str, Any] | None
) -> tuple[AblateStudy, StudyPlan, AblationDesign]:
    """The study with its seeds settled, its plan, and its design."""
    study = load_study(AblateStudy, file, settings)
    design = design_ablation(study)
    each_seed = cost_per_seed(list(design.factorial.arms.values()), study.tasks)
    detectable = design.factorial.detectable_effect if design.factorial.runs else detectable_difference
    sizing = Sizing[AblateStudy](detectable, cost=lambda sized: each_seed * len(sized.seeds))
    sized = sizing.with_seeds(study)
    return sized, sizing.plan(sized), design


def design_ablation(spec: AblateStudy) -> AblationDesign:
    """The arms that the ablation needs. Changes that cannot run, or do nothing, are skipped with a note."""
    choices, notes = read_choices(spec, spec.choices)
    factorial = Factorial(notes=notes)
    methods = list(dict.fromkeys(load_preset(method).name for method in spec.baselines))
    baselines = [factorial.add_arm(make_arm(spec, method, method)).name for method in methods]
    for method in methods:
        usable = [_usable_options(spec, method, choice, notes) for choice in choices]
        if varied := [choice for choice in usable if len(choice.options) > 1]:
            factorial.add_baseline(spec, method, varied)
    total, sweep = spec.rounds * spec.candidates, {}
    for rounds in [n for n in range(1, total + 1) if total % n == 0] if spec.sweep is None else spec.sweep:
        if total % rounds:
            raise InputError(f"sweep: {total} candidates do not fill {rounds} rounds evenly. Use a divisor.")
        shape = {ROUNDS: rounds, CANDIDATES: total // rounds}
        arm = make_arm(spec, f"{methods[0]}, {rounds} x {total // rounds}", methods[0], shape)
        if reason := why_unrunnable(arm, spec.tasks):
            notes.append(f"{arm.name} is left out of the sweep: {reason}")
        else:
            sweep[rounds] = factorial.add_arm(arm).name
    if not factorial.runs and len(sweep) < 2:
        raise InputError(" ".join(["There is nothing to ablate. List other `choices`.", *notes]))
    return AblationDesign(factorial, baselines, sweep)


def _usable_options(spec: AblateStudy, method: str, choice: Choice, notes: list[str]) -> Choice:
    """The choice without the options that cannot run on `method`, or change nothing. Each adds one of the `notes`."""
    (first, control), *others = ((label, make_arm(spec, method, method, own)) for label, own in choice.options.items())
    usable = {first: choice.options[first]}
    for label, treated in others:
        reason = why_unrunnable(control, spec.tasks) or why_unrunnable(treated, spec.tasks)
        if control.identity == treated.identity:
            reason = next(
                (treated.inactive[key] for key in choice.keys if key in treated.inactive), "it changes nothing"
            )
        if reason:
            notes.append(f"{choice.name}: {first} → {label} is skipped on {method}: {reason.rstrip('.')}.")
        else:
            usable[label] = choice.options[label]
    return Choice(choice.name, usable)


def ablate_report(study: AblateStudy, design: AblationDesign, out: Path, seen: StudyRows) -> StudyReport:
    """The findings, tables and page sections of an ablation, from its finished searches."""
    scores, retrainings = add_comparable_scores(to_frame(seen.searches)), to_frame(seen.retrainings)
    of_baselines = retrainings[retrainings["arm"].isin(design.baselines)] if len(retrainings) else retrainings
    factorial = design.factorial
    tables = {
        "searches": scores,
        "design": factorial.table(),
        "effects": factorial.effects(scores),
        "sweep": _sweep(study, design, scores),
        "variance": variance_split(of_baselines),
        "budgets": budget_table(list(factorial.arms.values()), scores),
    }
    effects, pictures, sections, files = tables["effects"], {}, [], {}
    if len(effects):
        effects = effects.sort_values("difference", ascending=False, kind="stable")
        rows = effects.assign(
            low=effects["difference_low"], high=effects["difference_high"], muted=effects["verdict"] == NO_DIFFERENCE
        )
        pictures["forest"] = charts.forest(rows, "change", "difference", "change in score", zero=True)
        sections.append(_effects_section(effects)._replace(figures=[("", pictures["forest"])]))
        if climb := follow_up_climb(study, factorial, effects, out):
            files[CLIMB_FILE] = climb
            sections.append(_climb_section(climb))
        sections.append(_design_section(tables["design"]))
    if design.sweep:
        sections.append(_sweep_section(tables["sweep"], design.baselines[0]))
    return StudyReport(
        title=f"Design choices on {', '.join(design.baselines)}",
        findings=_findings(effects),
        notes=[*factorial.notes, *mismatch_notes(tables["budgets"], step_budget(study))],
        sections=[*sections, _variance_section(tables["variance"])],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("effects", "sweep", "variance")}
        | {"climb_file": CLIMB_FILE if files else None},
        pictures=dict(pictures),
        files=files,
    )


def follow_up_climb(
    study: AblateStudy, factorial: Factorial, effects: pd.DataFrame, out: Path
) -> dict[str, Any] | None:
    """A study file for `out`, which climbs from the first baseline. None if no change looks better than that.

    Its space holds each choice whose best option is not the baseline's own. Its first trial sets those together
    whose gain is larger than its interval's half-width, or else the one with the largest gain.
    """
    start = load_preset(study.baselines[0]).name
    start_arm, by_change = make_arm(study, start, start), effects.set_index("change")
    space, gains, clear = {}, {}, []
    for choice in factorial.choices.get(start, ()):
        first, *later = choice.options
        rows = by_change.loc[[Change(choice, label).name for label in later]]
        worth = {first: 0.0} | dict(zip(later, rows["difference"], strict=True))
        current, best = choice.label_in(start_arm) or first, max(worth, key=worth.__getitem__)
        if (gain := worth[best] - worth[current]) > 0:
            space[choice.name], gains[choice.name] = [choice.written(current), choice.written(best)], gain
            if gain > (rows["difference_high"] - rows["difference"]).max():
                clear.append(choice.name)
    if not space:
        return None

    def from_out(name: str) -> str:
        return os.path.relpath(name, out) if is_file_name(name) else name

    together = clear or [max(gains, key=gains.__getitem__)]
    shared = study.decisive()
    return {
        "format": STUDY_FORMAT,
        "start": from_out(start),
        "trials": len(space) + 1 + (len(together) > 1),
        "tasks": [from_out(task) for task in study.tasks],
        **({"effect": study.effect} if study.effect else {"seeds": list(study.seeds)}),
        "held_out": {"tasks": []},
        **{key: shared[key] for key in _SHARED_WITH_CLIMB if shared[key] is not None},
        "space": space,
        "try_first": {name: space[name][1] for name in together},
    }


def _findings(effects: pd.DataFrame) -> list[str]:
    """The conclusion, and then each detectable effect, or else the largest one."""
    if effects.empty:
        return ["No design choice was changed: this study only spreads one budget over more or fewer rounds."]
    gaps = [row | {"low": row["difference_low"], "high": row["difference_high"]} for row in as_rows(effects)]
    gaps.sort(key=lambda row: -abs(row["difference"]))
    found = [row for row in gaps if row["verdict"] != NO_DIFFERENCE]
    tried = counted(len(gaps), "change")
    if gaps[0]["pairs"] < VERDICT_PAIRS:
        conclusion = f"The study has too few seeds to tell the effect of the {tried} that it tried."
    else:
        conclusion = f"Of {tried} tried, {len(found) or 'none'} had a detectable effect on the score."
    return [conclusion, *(_describe_effect(row) for row in found or gaps[:1])]


def _describe_effect(effect: Mapping[str, Any]) -> str:
    """One row of the table of effects in words.

    >>> _describe_effect({"change": "a: x → y", "verdict": "worse", "difference": -0.5, "low": -0.7, "high": -0.3})
    'Changing a: x → y moved the score by -0.50 [-0.70, -0.30], which is detectably worse.'
    """
    size = format_interval(effect["difference"], effect["low"], effect["high"])
    verdict = "could be luck" if effect["verdict"] == NO_DIFFERENCE else f"is detectably {effect['verdict']}"
    return f"Changing {effect['change']} moved the score by {size}, which {verdict}."


def _sweep(study: AblateStudy, design: AblationDesign, scores: pd.DataFrame) -> pd.DataFrame:
    total, scales = study.rounds * study.candidates, task_scales(scores)
    return pd.DataFrame(
        {"task": task, "rounds": rounds, "candidates": total // rounds, "failed": count_failures(rows)}
        | mean_score(rows, "counted", scales)._asdict()
        for rounds, arm in sorted(design.sweep.items())
        for task, rows in scores[scores["arm"] == arm].groupby("task", sort=False)
    )


def _effects_section(effects: pd.DataFrame) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Change": "change",
        "Difference": ("difference", "difference_low", "difference_high"),
        "Effect size": "delta",
        "Methods tried on": "baselines",
        "Searches": "searches",
        "Failed": "failed",
        "Corrected p": "p_holm",
        "Verdict": "verdict",
    }
    return ReportSection(
        "Effects",
        "The difference is what a change adds to the score, averaged over the options of all other choices. It comes "
        "from a regression, whose intervals treat the searches of one task and seed as one observation. Blue is "
        "detectable: p < 0.05 with Holm's correction for the number of changes. Grey may be luck. The effect size is "
        "the difference in standard deviations of a score from seed to seed.",
        tables=[make_table(effects, columns)],
    )


def _climb_section(climb: Mapping[str, Any]) -> ReportSection:
    text = (
        f"`{CLIMB_FILE}`, beside this page, describes a climb: a study that tries the promising changes below on "
        f"{climb['start']}, and keeps one only if it wins again on fresh seeds. Give the command that file's path. "
        "To check the result on other tasks, add `-S held_out.tasks=[...]`."
    )
    return ReportSection("Climb from here", text, code=[f"rewardsmith climb {CLIMB_FILE}", as_yaml(climb["space"])])


def _design_section(design: pd.DataFrame) -> ReportSection:
    return ReportSection(
        "The design",
        "An arm is one combination of the choices, and is searched on every task and seed. The arms form a two-level "
        "factorial design: each change is measured with the other choices balanced, so they do not bias its effect. "
        "Unless arms are left out, neither does an interaction of two of them.",
        tables=[make_table(design, {"Arm": "arm"} | {name: name for name in design.columns[2:]})],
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
