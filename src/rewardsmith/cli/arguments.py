"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

Assignments = Annotated[list[str] | None, Option("-S", "--set", metavar="KEY=VALUE", help="Change a setting.")]
AsJson = Annotated[bool, Option("--json", help="Print only JSON.")]
TaskName = Annotated[str, Option("--task", help="A built-in task's name, or a task file.")]
Reward = Annotated[str, Argument(help="A file, `reference` or `sparse`.")]
