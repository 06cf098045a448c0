"""Runs a task file, and runs it again only if it, or something that it read, has changed."""

import sys
from importlib import import_module

from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.importer import SourceImporter
from rewardsmith.tasks.loading import reads
from rewardsmith.tasks.loading.inputs import TRACKED, Tracked, track_file
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.task import Task

_importers: dict[str, tuple[Tracked, SourceImporter]] = {}
"""The task files that this process has run, by path."""


def run_task_file(sources: TaskSources) -> Task:
    """The file's `task`. Its local modules stay importable until another task file is loaded."""
    path, tracked = sources.modules[sources.main].path, track_file(sources)
    for other, (owner, importer) in list(_importers.items()):
        if owner is not tracked and importer in sys.meta_path:
            importer.uninstall()
            owner.recorder.stop()
            # Python keeps one module of each name. The next task must import its own, and repeat their reads.
            if TRACKED.get(other) is owner and owner.recorder.imported:
                TRACKED.pop(other).unload()
    if path not in _importers or _importers[path][0] is not tracked:
        _importers[path] = tracked, SourceImporter(sources.modules)
    if (importer := _importers[path][1]) not in sys.meta_path:
        importer.install()
    reads.running_task = tracked.recorder
    names = vars(import_module(sources.main))
    tracked.search_path = list(sys.path)
    if "task" not in names:
        others = [name for name, value in names.items() if isinstance(value, Task)]
        fix = f"Rename `{others[0]}` to `task`." if others else "Add task = Task(env=..., goal=..., fields=...)."
        raise TaskFault(f"The file defines no `task`. {fix}")
    if not isinstance(names["task"], Task):
        raise TaskFault(f"`task` is a {type(names['task']).__name__}. It must be a rewardsmith.Task.")
    return names["task"]
