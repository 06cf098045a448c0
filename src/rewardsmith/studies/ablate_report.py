"""What an ablation says, from its finished searches."""

from dataclasses import dataclass, field

import pandas as pd

from rewardsmith.studies import charts, effects, fairness
from rewardsmith.studies.arms import Arm, budget
from rewardsmith.studies.effects import Contrast
from rewardsmith.studies.intervals import NO_DIFFERENCE, interval
from rewardsmith.studies.page import Section, cell, ranged, table
from rewardsmith.studies.publish import Report
from rewardsmith.studies.spec import AblateStudy
from rewardsmith.studies.tables import Observations, as_rows, bounds, failures, frame, scored


@dataclass
class Design:
    """An ablation's arms, and by their names the parts that they play. One arm may play several."""

    arms: dict[str, Arm] = field(default_factory=dict)
    """By identity."""
    baselines: list[str] = field(default_factory=list)
    contrasts: list[Contrast] = field(default_factory=list)
    sweep: dict[int, str] = field(default_factory=dict)
    """By number of rounds."""
    notes: list[str] = field(default_factory=list)

    def enter(self, arm: Arm) -> str:
        return self.arms.setdefault(arm.identity, arm).name


def ablate_report(study: AblateStudy, design: Design, seen: Observations) -> Report:
    scores, retrainings = scored(frame(seen.searches)), frame(seen.retrainings)
    deltas = effects.deltas(scores, design.contrasts)
    of_baselines = retrainings[retrainings["arm"].isin(design.baselines)] if len(retrainings) else retrainings
    tables = {
        "searches": scores,
        "deltas": deltas,
        "effects": effects.pooled(deltas),
        "sweep": _sweep(study, design, scores),
        "variance": effects.variance_split(of_baselines),
        "budgets": fairness.budgets(list(design.arms.values()), scores),
    }
    pooled, pictures, sections = tables["effects"], {}, []
    notes = [*design.notes, *fairness.flags(tables["budgets"], budget(study))]
    if len(pooled):
        rows = pooled.assign(muted=pooled["verdict"] == NO_DIFFERENCE)
        pictures["forest"] = charts.forest(rows, "change", "delta", "Glass's delta", zero=True)
        sections.append(_effects_section(pooled)._replace(figures=[("", pictures["forest"])]))
        if undefined := pooled["undefined"].sum():
            notes.append(
                f"{undefined} of {len(deltas)} deltas are undefined, because the control scored the same on "
                "every seed. A change that has one is tested on its plain differences."
            )
        if len(study.tasks) < 3:
            notes.append("Effects are tested over tasks, and fewer than three can show almost nothing.")
    if design.sweep:
        sections.append(_sweep_section(tables["sweep"], design.baselines[0]))
    return Report(
        title=f"Design choices on {', '.join(design.baselines)}",
        findings=[
            f"{row['change']}: {row['verdict']} (delta {ranged(row['delta'], row['low'], row['high'])}, "
            f"difference {cell(row['difference'])})."
            for row in pooled.to_dict("records")
        ],
        notes=notes,
        sections=[*sections, _variance_section(tables["variance"])],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("effects", "sweep", "variance")},
        pictures=dict(pictures),
    )


def _sweep(study: AblateStudy, design: Design, scores: pd.DataFrame) -> pd.DataFrame:
    total = study.rounds * study.candidates
    return pd.DataFrame(
        {"task": task, "rounds": rounds, "candidates": total // rounds, "failed": failures(rows)}
        | interval(rows["counted"], bounds(rows))._asdict()
        for rounds, arm in sorted(design.sweep.items())
        for task, rows in scores[scores["arm"] == arm].groupby("task", sort=False)
    )


def _effects_section(pooled: pd.DataFrame) -> Section:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Change": "change",
        "Delta": ("delta", "low", "high"),
        "Difference": "difference",
        "Baselines": "baselines",
        "Tasks": "tasks",
        "Undefined": "undefined",
        "Failed": "failed",
        "Corrected p": "p_holm",
        "Verdict": "verdict",
    }
    return Section(
        "Effects",
        "Glass's delta is the change in score, in standard deviations of the control over seeds. It is "
        "averaged over baselines, with a 95% interval over tasks. Blue effects survive Holm's correction.",
        tables=[table(pooled, columns)],
    )


def _sweep_section(sweep: pd.DataFrame, method: str) -> Section:
    shapes = sweep.assign(shape=sweep["rounds"].astype(str) + " x " + sweep["candidates"].astype(str))
    return Section(
        "Rounds against candidates",
        f"{method} with the same number of trainings, spread as rounds x candidates.",
        [
            (str(task), charts.forest(rows, "shape", "mean", "confirmed score"))
            for task, rows in shapes.groupby("task", sort=False)
        ],
    )


def _variance_section(variance: pd.DataFrame) -> Section:
    columns = {
        "Baseline": "arm",
        "Task": "task",
        "Searches with a winner": "searches",
        "Search seed": "search_variance",
        "Training seed": "training_variance",
        "Search seed's share": "search_share",
    }
    return Section(
        "Where the variance comes from",
        "The search seed decides which reward is found. The training seed decides how well that reward is "
        "learned, and includes the luck of the scored episodes. It takes two seeds of each kind to tell.",
        tables=[table(variance, columns)],
    )
