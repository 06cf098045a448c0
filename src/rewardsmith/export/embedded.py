"""Runs a task's own source inside an export. It is copied as text, and never imported."""

import importlib
import importlib.util
import operator
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from rewardsmith.export.runtime import Task
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.importer import Source, SourceImporter


def _run_task(files: dict[str, tuple[str, str]], attribute: str, package: str | None) -> Any:
    """`files` maps module names, the task's own first, to a relative path and the source.

    Their `__file__` lies beside this file, or in the installed `package`, so that they find their data.
    """
    folder = Path(__file__).parent
    if package and (spec := importlib.util.find_spec(package)):
        folder = Path([*(spec.submodule_search_locations or ()), str(spec.origin)][0]).parent
    api = sys.modules["_task_api"] = ModuleType("_task_api")
    vars(api).update(Field=Field, Task=Task)
    sources = {
        name: Source(str(folder / path), text, Path(path).stem == "__init__") for name, (path, text) in files.items()
    }
    SourceImporter(sources).install()
    return operator.attrgetter(attribute)(importlib.import_module(next(iter(files))))
