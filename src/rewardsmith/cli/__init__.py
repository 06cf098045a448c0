"""The `rewardsmith` command, and the entry point of the scripts in `stages/`."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from rewardsmith.config.collector import collect_less
from rewardsmith.store.layout import STAGES, Layout


def main() -> None:
    collect_less()
    from rewardsmith.cli.commands import app
    from rewardsmith.cli.console import console

    with console():
        try:
            app(prog_name="rewardsmith")
        except SystemExit as stop:
            if stop.code == 130:  # Typer has swallowed a Ctrl-C.
                raise KeyboardInterrupt from None
            raise


def stage(name: str) -> None:
    """Runs a DVC stage in the working folder. Its one argument is read from the command line."""
    # Python looks in the script's folder first, where select.py would hide the standard library's.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != scripts]

    if name in STAGES and _passed_through(name, int(sys.argv[1])):
        return
    collect_less()
    from rewardsmith.cli.console import console
    from rewardsmith.cli.dvc import run

    with console():
        run(name)


def _passed_through(name: str, round: int) -> bool:
    """Past `search.rounds`, a stage's output is its plan. Any fault is left for the stage itself to name."""
    files = Layout.of_project(Path())
    with suppress(OSError, ValueError, TypeError):
        plan = files.plan_file(name, round).read_bytes()
        if "skipped" in json.loads(plan):
            files.folder(name, round).mkdir(parents=True, exist_ok=True)
            files.record_file(name, round).write_bytes(plan)
            return True
    return False
