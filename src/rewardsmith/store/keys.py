"""The cache key of a computed result, and the digests of rewardsmith's own code that go into keys."""

import hashlib
import os
from functools import cache
from pathlib import Path
from typing import Any, Literal

from rewardsmith.records.base import digest

PACKAGE = Path(__file__).parents[1]

Scope = Literal["simulation", "search", "report"]
_PRESENTATION = ("api.py", "cli", "export", "project", "rate", "report", "studies", "tracking")
_LEFT_OUT: dict[Scope, tuple[str, ...]] = {
    "simulation": (*_PRESENTATION, "generate", "select", "models"),
    "search": _PRESENTATION,
    "report": (),
}
"""The parts of the package that each kind of work never runs. Every other file counts, and so does any new one."""


def result_key(*inputs: Any) -> str:
    """The key under which to cache a training, a scoring or any other result that rewardsmith computes.

    `inputs` are records or JSON values, and must include the task's fingerprint if the task was run. The key also
    covers our own code. Model replies do not use it, because they depend on their request alone.
    """
    return digest(simulation_code(), *inputs)


@cache
def simulation_code() -> str:
    """A digest of the code that this process trains and scores with."""
    return code_digest("simulation")


def code_digest(scope: Scope) -> str:
    """A digest of every file of ours, prompts included, that the scope's work may read."""
    found = {}
    for folder, subfolders, names in os.walk(PACKAGE):
        left_out = _LEFT_OUT[scope] if folder == str(PACKAGE) else ("__pycache__",)
        subfolders[:] = [name for name in subfolders if name not in (*left_out, "__pycache__")]
        for name in names:
            # Editors keep hidden files and backups beside the ones that are open.
            if name not in left_out and not name.startswith((".", "#")) and not name.endswith("~"):
                path = f"{folder}/{name}"
                found[path.removeprefix(str(PACKAGE))] = _module_digest(path) if name.endswith(".py") else _digest(path)
    return digest(found)


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


# A running process keeps the code that it imported, whatever is edited later. Prompts are read anew on each use.
_module_digest = cache(_digest)
