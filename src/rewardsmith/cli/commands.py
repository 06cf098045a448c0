"""The commands. Each parses its arguments, calls one function of `api` and prints the result."""

import json
import os
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rewardsmith import api
from rewardsmith.cli.console import audit_lines, plain, print_json, print_outcome, print_ratings, requirement_lines
from rewardsmith.cli.studies import ablate, climb, compare
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.records.requirements import RequirementResult
from rewardsmith.records.summary import Summary
from rewardsmith.statistics import describe_interval
from rewardsmith.store.cache import Store
from rewardsmith.store.workspace import Workspace

_REWARD = "A reward's file, `reference` (the environment's own reward) or `sparse` (the task's success alone)."
Assignments = Annotated[
    list[str] | None, Option("-S", "--set", metavar="KEY=VALUE", help="Change a setting, such as seed=1. Repeatable.")
]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
TaskName = Annotated[str, Option("--task", help="A built-in task's name, or a task file.")]
Reward = Annotated[str, Argument(help=_REWARD)]
Folder = Annotated[Path, Argument(help="The folder of `run --out`, or a DVC project.")]
Port = Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")]
Seed = Annotated[int, Option(help="The training's random seed.")]
Profile = Annotated[str, Option(help="The learner's defaults: `quick` for short trainings, or `standard`.")]

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _count(steps: str) -> Any:
    """Reads `--steps` as a setting, so that `1e5` and `100_000` work."""
    return parse_assignments([f"steps={steps}"])["steps"]


def _version(asked: bool) -> None:
    if asked:
        print(version("rewardsmith"))
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[bool, Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Finds reward functions for reinforcement learning, and shows the evidence.

    A search writes candidate rewards, trains a policy on each, and picks the one with the highest fitness. It then
    retrains that winner and reports its score: the success rate, or the task's own metric, in test episodes.

    To begin: rewardsmith run --out runs/first
    """


@app.command()
def run(
    out: Annotated[Path, Option(help="The search's folder.")],
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Search for a reward, and write a report.

    Settings come from ./params.yaml, if there is one, and from -S. If the search is interrupted, the same command
    resumes it.

    Example: rewardsmith run --out runs/door -S task=metaworld/door-open
    """
    with redirect_stdout(sys.stderr):  # Ray prints its own warnings.
        summary = api.run(out, parse_assignments(assignments or ()))
    _print_search(summary, out, as_json)


@app.command()
def tune(
    reward: Annotated[str, Argument(help="The file of your reward, which returns its components by name.")],
    task: TaskName,
    out: Annotated[Path, Option(help="The search's folder.")],
    ranges: Annotated[
        list[str] | None,
        Option("--range", metavar="NAME=LOW:HIGH", help="Multiply the weight of NAME by LOW to HIGH. 1:1 keeps it."),
    ] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Tune the weights of your own reward.

    It also says which of the reward's components are needed. If it is interrupted, the same command resumes it.
    """
    with redirect_stdout(sys.stderr):  # Ray prints its own warnings.
        summary = api.tune(reward, task, out, parse_assignments(assignments or ()), ranges=_ranges(ranges or []))
    _print_search(summary, out, as_json)


def _ranges(words: list[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for word in words:
        name, _, ends = word.rpartition("=")
        if name in ranges:
            raise InputError(f"The range of {name} is given twice. Keep one.")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--range {word}: write it as NAME=LOW:HIGH, such as --range slip=0.5:10.")
        ranges[name] = (low, high)
    return ranges


def _print_search(summary: Summary, out: Path, as_json: bool) -> None:
    if as_json:
        return print_json(summary.model_dump(mode="json"))
    print_outcome(summary, Workspace.of_run(out))
    if summary.terms:
        width = max(map(len, ["component", *summary.terms]))
        print(f"\n{'component':<{width}}{'old':>11}{'new':>11}{'factor':>11}  needed  score without it")
        for name, term in summary.terms.items():
            weights = "".join(f"{value:>11.4g}" for value in (term.old, term.new, term.weight))
            without = f"{term.without.mean:.2f}" if term.without else "not measured"
            print(plain(f"{name:<{width}}{weights}  {'yes' if term.needed else 'no':<8}{without}"))


@app.command()
def init(
    folder: Annotated[Path, Argument(help="The project's folder.")],
    rounds: Annotated[int | None, Option(help="The most rounds that its searches can have.  [default: 5]")] = None,
) -> None:
    """Make a DVC project, in which `dvc repro` runs a search.

    In an existing project, --rounds changes how many rounds dvc.yaml has stages for.
    """
    for path in api.init(folder, rounds=rounds):
        print(f"wrote {path}")
    print(f"Next: edit {folder / 'params.yaml'} if you like, then run `dvc repro` in {folder}.")


@app.command()
def tasks(as_json: AsJson = False) -> None:
    """List the built-in tasks."""
    rows = api.tasks()
    if as_json:
        return print_json(rows)
    print("\n".join(f"{row['name']:<37}{row['goal']}" for row in rows))


@app.command()
def methods(words: Annotated[list[str] | None, Argument(metavar="[diff A B]")] = None, as_json: AsJson = False) -> None:
    """List the search methods, or show how two differ."""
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
    task: Annotated[str | None, Argument(help="A task's name or file. By default, the one in the settings.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Check a task and your setup, and estimate a search's cost.

    It tries the task, the learner, video rendering and the language model.
    """
    result = api.check(task, parse_assignments(assignments or ()))
    if as_json:
        return print_json(asdict(result))
    print("\n".join(f"{name:<13}{plain(finding)}" for name, finding in result.findings.items()))
    print(result.estimate)


@app.command()
def verify(
    files: Annotated[list[str], Argument(help="Reward code, or a model's replies.")],
    task: TaskName,
    as_json: AsJson = False,
) -> None:
    """Check that reward code runs on a task, without training.

    Exits with 1 if any file is refused.
    """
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
    seed: Seed = 0,
    profile: Profile = "quick",
    episodes: Annotated[int, Option(help="Test episodes to score it on.")] = 20,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train one policy on a reward, and score it."""
    count = _count(steps)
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
    if result.requirements:
        from rewardsmith.tasks.sim.describe import describe

        measured = {name: RequirementResult(**each) for name, each in result.requirements.items()}
        print("\n".join(requirement_lines(describe(task, Store.default()).requirements, measured)))
    if result.weights:
        print(
            plain(
                "  Training adjusted the weights by: "
                + ", ".join(f"{name} x {weight:.3g}" for name, weight in result.weights.items())
            )
        )
    for finding in result.diagnosis:
        print(plain(f"  {finding['kind']}: {finding['message']}"))


@app.command()
def confirm(
    rewards: Annotated[list[str], Argument(help=f"{_REWARD} The first is the one to beat.")],
    task: TaskName,
    steps: Annotated[str, Option(metavar="N", help="Simulator steps of each training.")] = "50000",
    seeds: Annotated[int, Option(min=1, help="Trainings of each reward.")] = 6,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Compare rewards by training each on the same seeds.

    It prints each reward's score with a 95% interval, and says which are better than the first.
    """
    count, settings = _count(steps), parse_assignments(assignments or ())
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
    discount: Annotated[
        float | None, Option(help="The discount per simulator step. By default, the learner's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how different two rewards are, without a search.

    This is the EPIC distance, which ignores scale and potential shaping: 0 is equivalent, about 0.71 is unrelated,
    and 1 is opposed.
    """
    epic = api.distance(first, second, task, discount=discount)
    if as_json:
        return print_json({"epic": epic})
    if epic is None:
        print(
            "EPIC is undefined: a reward is constant once shaping is removed, its code broke, or the reference's "
            "shaping is unknown. See docs/epic.md."
        )
    else:
        print(f"EPIC {epic:.4f} (0 is equivalent, about 0.71 is unrelated, and 1 is opposed)")


@app.command()
def export(
    search: Annotated[Path, Argument(help="A search's folder or, with --task, a reward's file.")] = Path(),
    out: Annotated[Path, Option(help="A folder, or the name of the .py file.")] = Path("export"),
    top: Annotated[int, Option(min=1, help="How many of the best rewards.")] = 1,
    task: Annotated[str | None, Option(help="The task of a reward that no search made.")] = None,
    format: Annotated[str, Option(help="gymnasium, torch, mjlab or isaaclab.")] = "gymnasium",
) -> None:
    """Write the winner as a file that works without rewardsmith, with its policy. --task exports your own reward."""
    for path in api.export(search, out, top=top, task=task, format=format):
        print(f"wrote {path}")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535, help="The port to serve on.")] = 5000) -> None:
    """Browse this project's searches in MLflow.

    Only this machine can open the page. If MLflow's database was deleted, it is rebuilt from the searches' files.
    """
    api.ui(port)


@app.command()
def new(
    env: Annotated[str, Argument(help="A Gymnasium id, package:Id-v0, module:factory or an MJCF file.")],
    goal: Annotated[str, Option(help="What the agent should do, in a sentence.")],
    out: Annotated[Path, Option(help="The file to write.")] = Path("task.py"),
    arg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An argument for the environment.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Draft a task file from an environment or a robot.

    Exits with 1 if the draft does not run yet.
    """
    arguments = parse_assignments(word.replace("=None", "=null") for word in arg or ())
    draft = api.new(env, goal, out, env_kwargs=arguments, settings=parse_assignments(assignments or ()))
    if as_json:
        print_json(asdict(draft))
    else:
        state = "It runs" if draft.ok else "It does not run yet"
        print(f"Wrote {draft.file}. {state}. Check the lines marked GUESS ({draft.guesses}).")
        print(*(plain(f"- {step}\n") for step in draft.todo), sep="", end="")
        no_own_reward = " -S report.baselines=false" if env.lower().endswith(".xml") else ""
        print(f"Then: rewardsmith run --out runs/{out.stem} -S task={out}{no_own_reward}")
    raise typer.Exit(0 if draft.ok else 1)


@app.command()
def audit(
    reward: Reward,
    task: TaskName,
    steps: Annotated[str, Option(metavar="N", help="Simulator steps of one training.")] = "50000",
    seed: Seed = 0,
    profile: Profile = "quick",
    budget: Annotated[float, Option(help="The audit's simulator steps, as a multiple of --steps.")] = 3,
    plot: Annotated[Path | None, Option(help="Draw reward against success in this .png, .svg or .pdf.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Look for ways in which a reward can be gamed.

    It trains a policy on the reward, and looks for behaviour that earns much reward without doing the task.
    """
    count = _count(steps)
    result = api.audit(
        reward,
        task,
        steps=count,
        seed=seed,
        profile=profile,
        budget=budget,
        plot=plot,
        settings=parse_assignments(assignments or ()),
    )
    if as_json:
        return print_json(result.model_dump(mode="json"))
    print(plain("\n".join(audit_lines(result))))
    if plot:
        print(f"wrote {plot}")


@app.command()
def rate(
    search: Folder = Path(),
    port: Port = 5001,
    clips: Annotated[int, Option(min=1, help="Ask about at most this many clips, and as many pairs.")] = 20,
    results: Annotated[bool, Option("--results", help="Print the saved ratings and how well they agree.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print those results as JSON only.")] = False,
) -> None:
    """Rate videos of a search's policies in your browser.

    The page hides each policy's reward and score. Only this machine can open it.
    """
    if as_json:
        print_json(asdict(api.ratings(search)))
    elif results:
        print_ratings(api.ratings(search))
    else:
        api.rate(search, port=port, clips=clips)


@app.command()
def watch(search: Folder = Path(), port: Port = 5002) -> None:
    """Watch any candidate's policy in your browser.

    The page shows its best and worst test episode, and why it fails. The search may still be running.
    """
    os.nice(10)  # Rendering gives way to training.
    api.watch(search, port=port)


for command in (climb, compare, ablate):
    app.command()(command)
