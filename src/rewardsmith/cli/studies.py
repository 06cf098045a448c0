"""The `climb`, `compare` and `ablate` commands."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rewardsmith.cli.console import plain

if TYPE_CHECKING:
    from rewardsmith.studies.results import StudyCost, StudyResult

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
    from rewardsmith.studies.climb import climb, climb_cost

    values = _values(assignments, trials=trials, storage=storage)
    _show(lambda: climb_cost(study, values) if dry_run else climb(out, study, values, track=track), out, as_json)


def compare(
    study: StudyFile = None,
    out: Out = Path("runs/compare"),
    assignments: Assignments = None,
    dry_run: DryRun = False,
    track: Track = True,
    as_json: AsJson = False,
) -> None:
    """Compare methods on the same tasks, seeds and budget, beside best-of-n and two fixed rewards."""
    from rewardsmith.studies.compare import compare, compare_cost

    values = _values(assignments)
    _show(lambda: compare_cost(study, values) if dry_run else compare(out, study, values, track=track), out, as_json)


def ablate(
    study: StudyFile = None,
    out: Out = Path("runs/ablate"),
    assignments: Assignments = None,
    dry_run: DryRun = False,
    track: Track = True,
    as_json: AsJson = False,
) -> None:
    """Measure what each design choice is worth, and how best to spread a budget over rounds."""
    from rewardsmith.studies.ablate import ablate, ablate_cost

    values = _values(assignments)
    _show(lambda: ablate_cost(study, values) if dry_run else ablate(out, study, values, track=track), out, as_json)


def _values(assignments: list[str] | None, **options: Any) -> dict[str, Any]:
    from rewardsmith.config.values import parse_assignments

    given = {key: value for key, value in options.items() if value is not None}
    return parse_assignments(assignments or []) | given


def _show(work: Callable[[], "StudyResult | StudyCost"], out: Path, as_json: bool) -> None:
    from rewardsmith.studies.results import StudyCost

    with redirect_stdout(sys.stderr):  # Ray prints its own warnings.
        result = work()
    if as_json:
        typer.echo(result.model_dump_json(indent=1))
    elif isinstance(result, StudyCost):
        typer.echo(f"With nothing cached: {result}.")
    else:
        notes = (f"Note: {note}" for note in result.notes)
        typer.echo(plain("\n".join([*result.findings, *notes, f"Report: {out / 'index.html'}"])))
