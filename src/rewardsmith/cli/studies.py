"""The `climb`, `compare` and `ablate` commands."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from rewardsmith.cli.console import plain
from rewardsmith.config.values import parse_assignments

StudyFile = Annotated[Path | None, typer.Argument(help="A study file. Without one, a small default study.")]
Out = Annotated[Path, typer.Option("--out", help="The study's folder. The same command again resumes.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("-S", "--set", metavar="KEY=VALUE", help="A key of the study, or a setting for every search."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the cost, and run nothing.")]
Track = Annotated[bool, typer.Option("--track/--no-track", help="Mirror the study in MLflow.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON: the summary, or the cost.")]


def climb(
    study: StudyFile = None,
    trials: Annotated[int | None, typer.Option(min=1, help="Configurations to try, with the start.")] = None,
    out: Out = Path("runs/climb"),
    assignments: Assignments = None,
    storage: Annotated[
        str | None, typer.Option(envvar="OPTUNA_STORAGE", help="A database URL. Unset: optuna.db in --out.")
    ] = None,
    dry_run: DryRun = False,
    track: Track = True,
    as_json: AsJson = False,
) -> None:
    """Hill-climb over design choices with Optuna, and write the result as a preset."""
    given = {key: value for key, value in {"trials": trials, "storage": storage}.items() if value is not None}
    _run_study("climb", study, parse_assignments(assignments or []) | given, out, dry_run, track, as_json)


def _study_command(name: str, help: str) -> Callable[..., None]:
    folder = Path("runs", name)

    def command(
        study: StudyFile = None,
        out: Out = folder,
        assignments: Assignments = None,
        dry_run: DryRun = False,
        track: Track = True,
        as_json: AsJson = False,
    ) -> None:
        _run_study(name, study, parse_assignments(assignments or []), out, dry_run, track, as_json)

    command.__name__, command.__doc__ = name, help
    return command


compare = _study_command(
    "compare", "Compare methods on the same tasks, seeds and budget, beside best-of-n and two fixed rewards."
)
ablate = _study_command(
    "ablate", "Measure what each design choice is worth, and how best to spread a budget over rounds."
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
        typer.echo(f"With nothing cached: {result}.")
    else:
        notes = (f"Note: {note}" for note in result.notes)
        lines = [*result.findings, *notes, f"Report: {out / 'index.html'}"]
        if name == "climb":
            from rewardsmith.studies.climb_report import run_command

            lines.append(f"To run the best trial: {run_command(str(out / result.preset_file), result.best_settings)}")
        typer.echo(plain("\n".join(lines)))
