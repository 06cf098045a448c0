"""The `new` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from rewardsmith import api
from rewardsmith.cli.arguments import AsJson, Assignments
from rewardsmith.cli.console import plain, print_json
from rewardsmith.config.values import parse_assignments


def new(
    env: Annotated[str, Argument(help="A Gymnasium id, package:Id-v0 or module:factory.")],
    goal: Annotated[str, Option(help="What the agent should do, in a sentence.")],
    out: Annotated[Path, Option(help="The file to write.")] = Path("task.py"),
    arg: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="An argument of the constructor.")] = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Draft a task file from an environment. Exits with 1 if the draft fails its check."""
    arguments = parse_assignments(word.replace("=None", "=null") for word in arg or ())
    draft = api.new(env, goal, out, env_kwargs=arguments, settings=parse_assignments(assignments or ()))
    if as_json:
        print_json(asdict(draft))
    else:
        state = "It runs" if draft.ok else "It does not run yet"
        print(f"Wrote {draft.file}. {state}. Check the lines marked GUESS ({draft.guesses}).")
        print(*(plain(f"- {step}\n") for step in draft.todo), sep="", end="")
        print(f"Then: rewardsmith run --out runs/{out.stem} -S task={out}")
    raise Exit(0 if draft.ok else 1)
