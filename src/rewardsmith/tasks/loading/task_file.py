"""Runs a task file, once per command and edit."""

import sys
from importlib import import_module

from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.importer import SourceImporter
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.loading.steady import IMPORTERS
from rewardsmith.tasks.task import Task


def run_task_file(sources: TaskSources) -> Task:
    """The file's `task`. Its local modules stay importable until another task file is loaded."""
    path = sources.modules[sources.main].path
    if path not in IMPORTERS or IMPORTERS[path].sources != sources.modules:
        IMPORTERS[path] = SourceImporter(sources.modules)
    if IMPORTERS[path] not in sys.meta_path:
        for other in [finder for finder in sys.meta_path if isinstance(finder, SourceImporter)]:
            other.uninstall()
        IMPORTERS[path].install()
    names = vars(import_module(sources.main))
    if "task" not in names:
        others = [name for name, value in names.items() if isinstance(value, Task)]
        fix = f"Rename `{others[0]}` to `task`." if others else "Add task = Task(env=..., goal=..., fields=...)."
        raise TaskFault(f"The file defines no `task`. {fix}")
    if not isinstance(names["task"], Task):
        raise TaskFault(f"`task` is a {type(names['task']).__name__}. It must be a rewardsmith.Task.")
    return names["task"]
