"""Finds a task by name or path."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from rewardsmith import plugins
from rewardsmith.errors import InputError, RewardsmithError, SetupError, nearest
from rewardsmith.records.task import TaskRef
from rewardsmith.tasks.faults import TaskFault, explain
from rewardsmith.tasks.loading import sources, steady
from rewardsmith.tasks.loading.behaviour import UNKNOWN, behaviour
from rewardsmith.tasks.loading.edits import named_files
from rewardsmith.tasks.loading.fingerprint import edited_packages, edits, fingerprint
from rewardsmith.tasks.loading.task_file import run_task_file
from rewardsmith.tasks.suites import assistax, gridworld, humanoid_bench, metaworld, minigrid, mujoco
from rewardsmith.tasks.suites.external import ExternalTask
from rewardsmith.tasks.task import Task
from rewardsmith.tasks.video.opengl import drop_broken_backend

# A suite imports its simulator only when an environment is built.
BUILT_IN = metaworld.TASKS | mujoco.TASKS | minigrid.TASKS | gridworld.TASKS | humanoid_bench.TASKS | assistax.TASKS


class TaskChanged(SetupError):
    """The task is no longer the one that the work was planned for."""


def task_names() -> list[str]:
    """Built-in and installed tasks."""
    return sorted({*BUILT_IN, *plugins.names("tasks")})


def load_task(name: str) -> Task:
    """A built-in or installed task by name, or the `task` of a file. Raises InputError or SetupError."""
    name = _clean(name)
    drop_broken_backend()
    if name in BUILT_IN:
        return BUILT_IN[name]
    with setup_faults(name), redirect_stdout(sys.stderr):
        if _is_file(name):
            found = _of_file(name)
            return run_task_file(found).defined_in(found)
        task = plugins.load("tasks", name)
        if not isinstance(task, Task):
            raise TaskFault(f"Its entry point names a {type(task).__name__}. It must name a rewardsmith.Task.")
        return task.defined_in(task_sources(name)) if task.python else task


def task_ref(name: str) -> TaskRef:
    """The task's clean name and the fingerprint of its behaviour."""
    name = _clean(name)

    def find() -> TaskRef:
        task = load_task(name)
        with setup_faults(name):
            identity = task_sources(name) or name
            # A suite is ours and slow to start, so its packages' files vouch for it.
            played = "" if name in BUILT_IN else behaviour(task)
            parts = (fingerprint(task, identity), edits(task, identity), played)
            return TaskRef(name=name, fingerprint="-".join(parts).rstrip("-"), success_at=task.success_at)

    return steady.once(steady.REFS, name, find)


def has_changed(ref: TaskRef) -> bool:
    """Whether the task is seen to differ now from the one that `ref` stands for."""
    task = load_task(ref.name)
    with setup_faults(ref.name):
        if fingerprint(task, task_sources(ref.name) or ref.name) != ref.source:
            return True
    return ref.behaviour not in ("", UNKNOWN) and behaviour(task, ref.behaviour) not in (ref.behaviour, UNKNOWN)


def require(ref: TaskRef) -> None:
    """Raises TaskChanged unless what is done now may be filed under `ref`."""
    if has_changed(ref):
        steady.IMPORTERS.clear()  # This process may have run the task file under other data or variables.
        if has_changed(ref):
            raise TaskChanged(
                f"{ref.name}, or something that it reads, changed while it was in use. Nothing wrong was stored. Run "
                "the command again: on the old task it carries on, and on the new one it starts afresh."
            )
    steady.once(steady.REFS, ref.name, lambda: ref)


def watched_files(name: str) -> list[Path]:
    """Those, besides `task_files`, whose change may change the task."""
    found = task_sources(name)
    return [*edited_packages(load_task(name), found or name), *(named_files(found) if found else [])]


def task_files(name: str) -> list[Path]:
    """The user's files that define the task, its own first and all absolute: none for a named task."""
    found = task_sources(name) if _is_file(_clean(name)) else None
    return [Path(path) for path, _ in found.files()] if found else []


def task_sources(name: str) -> sources.TaskSources | None:
    """The source of a task file or of a loaded entry point. None for a built-in task."""
    name = _clean(name)
    if name in BUILT_IN:
        return None
    if _is_file(name):
        return _of_file(name)
    entry: EntryPoint = entry_points(group="rewardsmith.tasks")[name]
    return sources.of_entry_point(entry)


@contextmanager
def setup_faults(name: str) -> Iterator[None]:
    """Turns an exception from the task's code or environment into a SetupError with the user's own line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, RewardsmithError) and not isinstance(error, TaskFault):
            raise
        found, task = task_sources(name), BUILT_IN.get(_clean(name))
        message = explain(error, name, found.files() if found else [])
        if isinstance(task, ExternalTask) and isinstance(error, TaskFault) and error.about == "python":
            message += f" The suite's installation guide: {task.guide}"
        raise SetupError(message) from error


def _of_file(name: str) -> sources.TaskSources:
    return steady.once(steady.SOURCES, name, lambda: sources.of_file(Path(name).expanduser()))


def _is_file(name: str) -> bool:
    return name.lower().endswith(".py")


def _clean(name: str) -> str:
    name = name.strip()
    if name in BUILT_IN or _is_file(name):
        return name
    names = task_names()
    known = {other.lower(): other for other in names}
    if name not in names and name.lower() not in known:
        raise InputError(
            f"There is no task {name[:200]!r}. {nearest(name[:200], names)} A task file's name ends in .py."
        )
    return name if name in names else known[name.lower()]
