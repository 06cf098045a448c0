"""The commands. Each parses its arguments, calls one function of `api` and prints the result."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rewardsmith import api
from rewardsmith.cli import studies
from rewardsmith.cli.arguments import AsJson, Assignments, Reward, TaskName
from rewardsmith.cli.audit import audit
from rewardsmith.cli.console import plain, print_json, print_outcome
from rewardsmith.cli.new import new
from rewardsmith.cli.rate import rate, watch
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.statistics import describe_interval
from rewardsmith.store.workspace import Workspace

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _version(asked: bool) -> None:
    if asked:
        print(version("rewardsmith"))
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Finds reward functions for reinforcement learning, and shows the evidence."""


@app.command()
def run(
    out: Annotated[Path, Option(help="The search's folder.")],
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Run one search without DVC, on the settings of ./params.yaml (if any) and -S. The same command resumes it."""
    with redirect_stdout(sys.stderr):  # Ray prints its own warnings.
        summary = api.run(out, parse_assignments(assignments or ()))
    if as_json:
        print_json(summary.model_dump(mode="json"))
    else:
        print_outcome(summary, Workspace.of_run(out))


@app.command()
def init(
    folder: Path,
    rounds: Annotated[int | None, Option(help="Most rounds that dvc.yaml holds.  [default: 5]")] = None,
) -> None:
    """Make a DVC project, or change how many rounds one holds."""
    for path in api.init(folder, rounds=rounds):
        print(f"wrote {path}")
    print(f"Next: edit {folder / 'params.yaml'} if you like, then run `dvc repro` in {folder}.")


@app.command()
def tasks(as_json: AsJson = False) -> None:
    """List the tasks."""
    rows = api.tasks()
    if as_json:
        return print_json(rows)
    print("\n".join(f"{row['name']:<37}{row['goal']}" for row in rows))


@app.command()
def methods(words: Annotated[list[str] | None, Argument(metavar="[diff A B]")] = None, as_json: AsJson = False) -> None:
    """List the methods, or show the choices in which two differ."""
    if not words:
        rows = api.methods()
        return print_json(rows) if as_json else print("\n".join(f"{r['name']:<22}{r['summary']}" for r in rows))
    if len(words) != 3 or words[0] != "diff":
        raise InputError("Use `rewardsmith methods`, or `rewardsmith methods diff A B`.")
    differences = api.method_diff(words[1], words[2])
    if as_json:
        return print_json([{"name": key, "first": a, "second": b} for key, (a, b) in differences.items()])
    for key, values in differences.items():
        print(f"{key}: " + " -> ".join(json.dumps(value).strip('"') for value in values))
    if not differences:
        print("They make the same choices.")


@app.command()
def check(
    task: Annotated[str | None, Argument(help="A task's name or file. Unset: that of the settings.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Try a task, the learner, rendering and the model, and estimate a search's cost."""
    result = api.check(task, parse_assignments(assignments or ()))
    if as_json:
        return print_json(asdict(result))
    print("\n".join(f"{name:<13}{plain(finding)}" for name, finding in result.findings.items()))
    print(result.estimate)


@app.command()
def verify(files: list[str], task: TaskName, as_json: AsJson = False) -> None:
    """Check rewards, or a model's whole replies. Exits with 1 if any is refused."""
    verdicts = list(zip(files, api.verify(files, task), strict=True))
    if as_json:
        told = {"ok", "cause", "line", "message", "warnings"}
        print_json([{"file": file, **v.model_dump(include=told)} for file, v in verdicts])
    else:
        for file, v in verdicts:
            fault = RewardFault(str(v.cause), v.message, v.line)
            print(plain(f"{file}: ok ({', '.join(v.components)})" if v.ok else f"{file}: refused, {fault}"))
    raise typer.Exit(0 if all(verdict.ok for _, verdict in verdicts) else 1)


@app.command()
def train(
    reward: Reward,
    task: TaskName,
    steps: Annotated[str, Option(metavar="N", help="Simulator steps.")] = "50000",
    seed: int = 0,
    profile: Annotated[str, Option(help="quick or standard.")] = "quick",
    episodes: Annotated[int, Option(help="Unseen starts to score on.")] = 20,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train one policy on a reward, and score it on unseen starts."""
    count = parse_assignments([f"steps={steps}"])["steps"]
    result = api.train(
        reward,
        task,
        steps=count,
        seed=seed,
        profile=profile,
        episodes=episodes,
        settings=parse_assignments(assignments or ()),
    )
    if as_json:
        return print_json(asdict(result))
    score = "No score (the task has no measure)" if result.score is None else f"Score {result.score:.2f}"
    print(f"{score} after {result.env_steps:,} steps in {result.train_seconds:.1f} s. Policy: {result.policy_file}")
    for finding in result.diagnosis:
        print(plain(f"  {finding['kind']}: {finding['message']}"))


@app.command()
def confirm(
    rewards: Annotated[list[str], Argument(help="Files, `reference` or `sparse`. The first is the one to beat.")],
    task: TaskName,
    steps: Annotated[str, Option(metavar="N", help="Simulator steps of each training.")] = "50000",
    seeds: Annotated[int, Option(min=1, help="Trainings of each reward.")] = 5,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Retrain rewards on the same fresh seeds, and say which are better than the first."""
    count, settings = parse_assignments([f"steps={steps}"])["steps"], parse_assignments(assignments or ())
    results = api.confirm(rewards, task, steps=count, seeds=seeds, settings=settings)
    lines = [f"{r.file}: {r.mean:.2f} ({describe_interval(r.low, r.high)})" for r in results]
    for line in [*lines, *(r.verdict for r in results[1:])]:
        print(plain(line), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json([{"file": r.file, "mean": r.mean, "low": r.low, "high": r.high} for r in results])


@app.command()
def distance(
    first: Reward,
    second: Reward,
    task: TaskName,
    discount: Annotated[float | None, Option(help="Per simulator step. By default, the learner's.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the EPIC distance between two rewards: 0 is equivalent, 1 is opposed."""
    epic = api.distance(first, second, task, discount=discount)
    if as_json:
        return print_json({"epic": epic})
    if epic is None:
        print(
            "EPIC is undefined: a reward is constant once shaping is removed, its code broke, or the reference's "
            "shaping is unknown. See docs/epic.md."
        )
    else:
        print(f"EPIC {epic:.4f}")


@app.command()
def export(
    search: Annotated[Path, Argument(help="A search's folder or, with --task, a reward's file.")] = Path(),
    out: Annotated[Path, Option(help="A folder, or the name of the .py file.")] = Path("export"),
    top: Annotated[int, Option(min=1, help="How many of the best rewards.")] = 1,
    task: Annotated[str | None, Option(help="The task of a reward that no search made.")] = None,
) -> None:
    """Write the winner as a file that works without rewardsmith, with its policy. Or write your own reward so."""
    for path in api.export(search, out, top=top, task=task):
        print(f"wrote {path}")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Browse every search in MLflow, on this machine only. A deleted database is rebuilt first."""
    api.ui(port)


for command in (new, audit, rate, watch, studies.climb, studies.compare, studies.ablate):
    app.command()(command)
