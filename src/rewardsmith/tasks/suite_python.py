"""The setting `suite_python`. Tasks are loaded by name in many processes, which inherit it as a variable."""

import os
from pathlib import Path

SUITE_PYTHON = "REWARDSMITH_SUITE_PYTHON"


def set_suite_python(python: str | None) -> None:
    """Call it before a task is loaded."""
    if python:
        path = Path(python).expanduser()
        # Links are kept, since a virtual environment's python is one. A bare name is left to be sought on PATH.
        os.environ[SUITE_PYTHON] = str(path.absolute()) if path.exists() else python


def restore_suite_python(stored: str | None) -> None:
    """For a finished search. The variable comes first, since the search may have moved to another machine."""
    set_suite_python(os.environ.get(SUITE_PYTHON) or stored)
