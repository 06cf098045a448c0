"""Locates another Python interpreter, chooses its environment variables, and lists its packages."""

import json
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from rewardsmith.store.cache import project_root
from rewardsmith.tasks.faults import TaskFault

START_LIMIT_S = 600.0
"""For starting, importing, building an environment and its first step, any of which may compile."""

_SECRET_NAME = re.compile(
    r"^(OPENAI|MLFLOW|AWS|AZURE|REWARDSMITH)_|(KEYS?|TOKENS?|SECRETS?|PASSWORD|PASSWD|CREDENTIALS?|AUTH|_PASS|_PAT)(_|$)",
    re.IGNORECASE,
)
_ADDRESS_WITH_LOGIN = re.compile(r"://[^/\s]*@")
_ABOUT_OUR_PYTHON = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
_INVENTORY = """
import json, sys
from importlib import metadata
sys.path = [entry for entry in sys.path if entry]
print("\\n" + json.dumps([sys.version_info[:2], *([d.metadata["Name"], d.version] for d in metadata.distributions())]))
"""


def locate(python: str | os.PathLike[str], folder: Path | None) -> str:
    """The program's absolute path. A relative one is sought in `folder`, the project's root and then on PATH."""
    given = Path(python).expanduser()
    for base in filter(None, (folder, project_root())):
        # Links are kept: a virtual environment's python is one, and its target knows none of the packages.
        for path in (base / given, base / given / "bin" / "python"):
            if path.is_file():
                return str(path.absolute())
    if found := shutil.which(python):
        return str(Path(found).absolute())
    raise TaskFault(
        f"There is no interpreter at {str(python)!r}. Name the python of the environment that holds the "
        "simulator, as in sim-venv/bin/python.",
        "python",
    )


def environment(render: bool) -> dict[str, str]:
    """Our variables, without credentials or our own Python's. Only filming needs an OpenGL backend."""
    dropped = {*_ABOUT_OUR_PYTHON, *(() if render else ("MUJOCO_GL", "PYOPENGL_PLATFORM"))}
    kept = {
        name: value
        for name, value in os.environ.items()
        if not (name in dropped or _SECRET_NAME.search(name) or _ADDRESS_WITH_LOGIN.search(value))
    }
    return kept | {"PYTHONUNBUFFERED": "1"}


@cache
def inventory(python: str) -> list[str]:
    """Its Python version and every package's. Any of them may decide how the simulator behaves."""
    try:
        done = subprocess.run(
            [python, "-c", _INVENTORY],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=environment(render=False),
            timeout=START_LIMIT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise not_python(python, getattr(error, "strerror", "it hung")) from None
    try:
        version, *packages = json.loads(done.stdout.splitlines()[-1])
    except (IndexError, TypeError, ValueError):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise not_python(python, said[:200] or "it gave no answer") from None
    kept = {f"{name} {number}" for name, number in packages if name not in ("pip", "setuptools", "wheel")}
    return [f"Python {version}", *sorted(kept)]


def not_python(python: str, cause: str | None) -> TaskFault:
    return TaskFault(f"Cannot run {python} ({cause}). It must be Python 3.8 or newer.", "python")
