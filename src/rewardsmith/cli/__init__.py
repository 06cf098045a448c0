"""The `rewardsmith` command, and the entry point of the scripts in `stages/`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rewardsmith.config.collector import collect_less
from rewardsmith.errors import SetupError, refuse_windows


@contextmanager
def _starting() -> Iterator[None]:
    """Exits quietly on Ctrl-C during start-up, where it would otherwise print a traceback from inside an import."""

    def leave(*_: object) -> None:
        os.write(2, b"Interrupted.\n")
        os._exit(130)

    usual = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, leave if usual is signal.default_int_handler else usual)
    try:
        refuse_windows()
        collect_less()
        yield
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    finally:
        signal.signal(signal.SIGINT, usual)


def main() -> None:
    if "--json" in sys.argv and sys.stdout is sys.__stdout__:
        _keep_stdout_for_results()
    with _starting():
        from rewardsmith.cli.commands import app
        from rewardsmith.cli.console import console

    with console():
        try:
            app(prog_name="rewardsmith")
        except SystemExit as stop:
            if stop.code == 130:  # Typer has swallowed a Ctrl-C.
                raise KeyboardInterrupt from None
            raise


def _keep_stdout_for_results() -> None:
    """Redirects what C libraries and child processes print to stderr, so that stdout holds only the JSON result."""
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, encoding=sys.stdout.encoding)
    os.dup2(2, 1)


def stage(name: str) -> None:
    """Runs a DVC stage in the working folder. Its one argument is read from the command line."""
    # Python looks in the script's folder first, where select.py would hide the standard library's.
    scripts = os.path.dirname(os.path.realpath(sys.argv[0]))  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != scripts]

    with _starting():
        from pathlib import Path

        from rewardsmith.store.layout import STAGES, Layout

        if name in STAGES and Layout.of_project(Path()).pass_through(name, int(sys.argv[1])):
            return
        from rewardsmith.cli.console import console
        from rewardsmith.cli.dvc import run

    with console():
        run(name)
