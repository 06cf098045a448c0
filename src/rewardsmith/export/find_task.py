"""Finds the task that a search's scores were earned on, wherever `export` is called from."""

import logging
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.export.task_part import TaskCode
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import BUILT_IN, has_changed, load_task
from rewardsmith.tasks.loading.stored import StoredTask, current_task, stored_task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FoundTask:
    code: TaskCode
    data: dict[Path, Path] = field(default_factory=dict)
    """The data files to copy: from a path relative to the export's folder, to where the file is now."""
    notes: dict[str, str] = field(default_factory=dict)
    """Labelled lines for the export's header."""


def task_by_name(name: str) -> FoundTask:
    """The named task as it is now."""
    if name in BUILT_IN:
        return FoundTask(TaskCode.of_built_in(load_task(name)))
    found = current_task(name)
    if found is None:
        raise InputError(f"{name} was installed without its source, which an export needs. Reinstall it.")
    return _with_data(found, installed=not _is_file(name))


def task_of_search(workspace: Workspace, info: TaskInfo) -> FoundTask:
    """The task as the search ran it. Raises InputError if a data file that it read has been edited since."""
    stored = stored_task(workspace)
    if stored is None:
        return _unstored_task(workspace, info)
    if stored.changed_files:
        raise InputError(
            f"The task reads {stored.changed_files[0]}, which has changed since the search, so an export would not "
            "behave as it was scored. Restore the file, or search again."
        )
    found = _with_data(stored, installed=not _is_file(info.ref.name))
    return _warned(found, ", ".join(stored.changed)) if stored.changed else found


def _with_data(task: StoredTask, *, installed: bool) -> FoundTask:
    """Data files in a task file's folder travel with it. Hidden ones, such as `.env`, may hold keys and do not."""
    folder = Path(task.sources.modules[task.sources.main].path).parent
    data, others = {}, []
    for path in task.data_files:
        name = Path(os.path.relpath(path, folder))
        if installed or any(part.startswith(".") for part in name.parts):
            others.append(str(name))
        else:
            data[name] = path
    others += [f"the variable {name}" for name in task.variables]
    notes = {}
    if data:
        notes["Data"] = f"{', '.join(map(str, data))}, copied beside this file"
    if others:
        notes["Needs"] = f"{', '.join(others)}, which the task reads and the export does not hold"
    # A module that was imported by a computed name, or through `sys.path`, must be private to the export too.
    late = {_module_name(path): (name, path) for name, path in data.items() if path.suffix == ".py"}
    code = TaskCode.of_sources(task.sources, installed=installed)
    return FoundTask(code.with_modules(late), data, notes)


def _module_name(path: Path) -> str:
    """The name that imports a file, going by the `__init__.py` files above it."""
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def _warned(task: FoundTask, changed: str) -> FoundTask:
    """Says in the log and in the export's header that something differs from the search."""
    warning = f"the scores may no longer hold, because this has changed since the search: {changed}."
    log.warning("In the export, %s", warning)
    return replace(task, notes=task.notes | {"WARNING": warning})


def _unstored_task(workspace: Workspace, info: TaskInfo) -> FoundTask:
    """For a built-in task, and for searches in formats 1 and 2, which kept only a fingerprint of their task.

    A task file's path is relative to where the search ran, which is usually a folder above the search's own.
    """
    names = [info.ref.name]
    if _is_file(info.ref.name):
        root = workspace.root.resolve()
        places = [folder / info.ref.name for folder in (root, *root.parents, Path.cwd())]
        names = [str(place) for place in dict.fromkeys(places) if place.is_file()] or names
    for name in names:
        if not has_changed(info.ref.model_copy(update={"name": name})):
            return task_by_name(name)
    name = names[0]
    if set(load_task(name).fields) != {each.name for each in info.fields}:
        raise InputError(f"The fields of {name} have changed since the search. Restore them, or search again.")
    return _warned(task_by_name(name), f"{info.ref.name} or its simulator")


def _is_file(name: str) -> bool:
    return name.lower().endswith(".py")
