"""What every study reports, and the writing of its tables, page and summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from rewardsmith.report.page import printable, render
from rewardsmith.store.files import write_record
from rewardsmith.store.own import write_own
from rewardsmith.studies import charts, distances
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.intervals import BOOTSTRAP_FROM, is_constant
from rewardsmith.studies.page import Section, table
from rewardsmith.studies.results import StudyResult
from rewardsmith.studies.spec import ClimbStudy, Study
from rewardsmith.studies.tables import OK, Observations, as_rows, failures, frame, spent, write_csv

R = TypeVar("R", bound=StudyResult)


@dataclass
class Report:
    """The part that is particular to one kind of study."""

    title: str
    findings: list[str]
    notes: list[str]
    sections: list[Section]
    tables: dict[str, pd.DataFrame]
    """Written as CSV files. `searches` must be among them."""
    fields: dict[str, Any]
    """Of the result."""
    pictures: dict[str, str] = field(default_factory=dict)


def publish(
    kind: type[R],
    report: Report,
    study: Study,
    arms: Sequence[Arm],
    seen: Observations,
    random: Mapping[str, Sequence[float]],
    out: Path,
) -> R:
    searches, candidates = report.tables["searches"], frame(seen.candidates)
    by_round, by_task = distances.by_round(candidates), distances.by_task(candidates, random)
    result = kind(
        findings=report.findings,
        notes=[*_caveats(study, arms, searches), *report.notes],
        failed_searches=failures(searches),
        cost=spent(searches),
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
        write_own(out / f"{name}.svg", printable(str(picture).replace("<svg ", own, 1)))
    sections = [*report.sections, _distance_section(by_round, by_task, candidates), *_failure_section(searches)]
    files = [
        "summary.json",
        *(f"{name}.csv" for name in tables),
        *(f"{name}.svg" for name in report.pictures),
    ]
    page = render(
        "rewardsmith.studies", "study.html", title=report.title, result=result, sections=sections, files=files
    )
    write_own(out / "index.html", page)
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
    if failed := failures(searches):
        whose = "the start's" if isinstance(study, ClimbStudy) else "the"
        notes.append(
            f"{failed:,} of {len(searches):,} searches failed. Each counts as 0 or, on a task with its own metric, "
            f"as {whose} lowest score there."
        )
    for cap, stopped in searches["stopped_by"].value_counts(sort=False).items():
        notes.append(f"{stopped:,} of {len(searches):,} searches were cut short by {cap}.")
    if len(study.seeds) == 1:
        notes.append("With one seed there are no intervals over seeds, and a difference may be luck.")
    elif len(study.seeds) < BOOTSTRAP_FROM:
        notes.append(f"{len(study.seeds)} seeds are too few for a bootstrap, so their intervals are Student's.")
    for task, rows in searches.groupby("task", sort=False):
        if len(rows) > 1 and is_constant(rows["counted"]):
            notes.append(f"Every search scored the same on {task}, so it gave no signal. Change train.steps.")
    return notes


def _distance_section(by_round: pd.DataFrame, by_task: pd.DataFrame, candidates: pd.DataFrame) -> Section:
    random = by_task.set_index("task")["random_epic"]
    axis, figures = "EPIC to the reference", []
    for task, rows in distances.distinct(candidates).dropna(subset="epic").groupby("task", sort=False):
        rounds = by_round[by_round["task"] == task]
        figures += [
            (str(task), charts.lines(rounds, "round", "epic", ("round", axis), {"random": random[task]})),
            (f"{task}, each candidate", charts.scatter(rows, "epic", "benchmark_score", (axis, "score"))),
        ]
    return Section(
        "Distance to the reference reward",
        "EPIC is 0 for equivalent rewards, about 0.71 for unrelated ones and 1 for opposite ones. Random "
        "rewards weigh the next state's fields at random. A negative correlation means that candidates "
        "nearer to the reference scored higher. Those without a distance or a score are left out. For scale: "
        "with a language model on MT10, BIRD's authors found random rewards at 0.65, winners that drifted by at most "
        "0.06 over five rounds, and correlations between -0.4 and 0.4.",
        figures,
        [
            table(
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


def _failure_section(searches: pd.DataFrame) -> list[Section]:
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
    return [Section("Failed searches", text, tables=[table(failed, columns)])] if len(failed) else []
