"""The commands that run studies: `climb`, `compare` and `ablate`."""

import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from rewardsmith.cli.console import plain
from rewardsmith.config.values import parse_assignments

StudyFile = Annotated[Path | None, typer.Argument(help="A study file. Without one, a small default study.")]
Out = Annotated[Path, typer.Option("--out", help="The study's folder. The same command again resumes.")]
StudyAssignments = Annotated[
    list[str] | None,
    Option("-S", "--set", metavar="KEY=VALUE", help="A key of the study, or a setting for every search."),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the cost and the smallest detectable effect. Run nothing.")]
Track = Annotated[bool, Option("--track/--no-track", help="Log the study in MLflow.")]
StudyAsJson = Annotated[bool, Option("--json", help="Print only JSON: the summary, or the cost.")]


def climb(
    study: StudyFile = None,
    trials: Annotated[int | None, Option(min=1, help="Configurations to try, counting the first.")] = None,
    out: Out = Path("runs/climb"),
    assignments: StudyAssignments = None,
    storage: Annotated[
        str | None, Option(envvar="OPTUNA_STORAGE", help="Optuna's database URL. By default, optuna.db in --out.")
    ] = None,
    dry_run: DryRun = False,
    track: Track = True,
    as_json: StudyAsJson = False,
) -> None:
    """Improve a search method, one setting at a time.

    It hill-climbs with Optuna, re-tests each gain on fresh seeds, and saves the result as a method in best.yaml.
    """
    given = {key: value for key, value in {"trials": trials, "storage": storage}.items() if value is not None}
    _run_study("climb", study, parse_assignments(assignments or []) | given, out, dry_run, track, as_json)


def _study_command(name: str, help: str) -> Callable[..., None]:
    folder = Path("runs", name)

    def command(
        study: StudyFile = None,
        out: Out = folder,
        assignments: StudyAssignments = None,
        dry_run: DryRun = False,
        track: Track = True,
        as_json: StudyAsJson = False,
    ) -> None:
        _run_study(name, study, parse_assignments(assignments or []), out, dry_run, track, as_json)

    command.__name__, command.__doc__ = name, help
    return command


compare = _study_command(
    "compare",
    "Compare search methods on equal budgets.\n\nAll get the same tasks and seeds. The control is best-of-n, which "
    "writes all its rewards without feedback and keeps the best.",
)
ablate = _study_command(
    "ablate",
    "Measure what each setting of a search method is worth.\n\nIt changes many settings at once, in a factorial "
    "design, and also compares few large rounds with many small ones.",
)


def _run_study(
    name: str, study: Path | None, values: dict[str, Any], out: Path, dry_run: bool, track: bool, as_json: bool
) -> None:
    module = import_module(f"rewardsmith.studies.{name}")
    with redirect_stdout(sys.stderr):  # Ray prints its own warnings.
        result = (
            getattr(module, f"{name}_cost")(study, values)
            if dry_run
            else getattr(module, name)(out, study, values, track=track)
        )
    if as_json:
        typer.echo(result.model_dump_json(indent=1))
    elif dry_run:
        typer.echo(result.describe())
    else:
        notes = (f"Note: {note}" for note in result.notes)
        lines = [*result.findings, *notes, f"Report: {out / 'index.html'}"]
        if name == "climb":
            from rewardsmith.studies.report import run_command

            lines.append(
                f"To run the climb's result: {run_command(str(out / result.preset_file), result.best_settings)}"
            )
        elif name == "compare":
            lines.append(f"To run one search as the study did: {result.command}")
        elif result.climb_file:
            file = shlex.quote(str(out / result.climb_file))
            lines.append(f"To climb over the promising changes: rewardsmith climb {file}")
        typer.echo(plain("\n".join(lines)))
