"""Loads a task by name or path, gives its fingerprint, and checks that it has not changed while in use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from rewardsmith import plugins
from rewardsmith.errors import InputError, RewardsmithError, SetupError, nearest
from rewardsmith.records.task import TaskRef
from rewardsmith.tasks import sources
from rewardsmith.tasks.faults import TaskFault, explain
from rewardsmith.tasks.importer import SourceImporter
from rewardsmith.tasks.loading import pinning, reads
from rewardsmith.tasks.loading.fingerprint import source_digest, task_inputs, track_part
from rewardsmith.tasks.loading.inputs import (
    TRACKED,
    Tracked,
    changed_inputs,
    in_words,
    track_file,
    track_package,
)
from rewardsmith.tasks.loading.pinning import Inputs
from rewardsmith.tasks.opengl import drop_broken_backend
from rewardsmith.tasks.suites import (
    assistax,
    gridworld,
    humanoid_bench,
    limits,
    metaworld,
    minigrid,
    mujoco,
    physical,
    quadruped,
)
from rewardsmith.tasks.suites.external import ExternalTask
from rewardsmith.tasks.task import Task

# A suite imports its simulator only when an environment is built.
BUILT_IN = metaworld.TASKS | mujoco.TASKS | minigrid.TASKS | gridworld.TASKS | humanoid_bench.TASKS | assistax.TASKS
BUILT_IN |= quadruped.TASKS | limits.TASKS | physical.TASKS

READS = "-reads:"
"""In a fingerprint, it parts the digest of the source from that of all the inputs."""
_importers: dict[str, tuple[Tracked, SourceImporter]] = {}
"""The task files that this process has run, by path."""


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
        reads.running_task = None
        return BUILT_IN[name]
    with setup_faults(name), redirect_stdout(sys.stderr):
        if _is_file(name):
            found = _of_file(name)
            return _run_task_file(found).defined_in(found)
        return _load_installed(name)


def load_stored_task(name: str, stored: sources.TaskSources | None) -> Task:
    """A task as a search ran it, given any sources that the search kept. A task file may have changed since."""
    if stored is None or not _is_file(name):
        return load_task(name)
    try:
        with redirect_stdout(sys.stderr):
            return _run_task_file(stored).defined_in(stored)
    except Exception as error:
        raise SetupError(explain(error, name, stored.files())) from error


def _run_task_file(found: sources.TaskSources) -> Task:
    """The file's `task`. It is run again only if it, or something that it read, has changed.

    Its local modules stay importable until another task file is loaded.
    """
    path, tracked = found.modules[found.main].path, track_file(found)
    for other, (owner, importer) in list(_importers.items()):
        if owner is not tracked and importer in sys.meta_path:
            importer.uninstall()
            owner.recorder.stop()
            # Python keeps one module of each name. The next task must import its own, and repeat their reads.
            if TRACKED.get(other) is owner and owner.recorder.imported:
                TRACKED.pop(other).unload()
    if path not in _importers or _importers[path][0] is not tracked:
        _importers[path] = tracked, SourceImporter(found.modules)
    if (importer := _importers[path][1]) not in sys.meta_path:
        importer.install()
    reads.running_task = tracked.recorder
    names = vars(import_module(found.main))
    tracked.search_path = list(sys.path)
    if "task" not in names:
        others = [name for name, value in names.items() if isinstance(value, Task)]
        fix = f"Rename `{others[0]}` to `task`." if others else "Add task = Task(env=..., goal=..., fields=...)."
        raise TaskFault(f"The file defines no `task`. {fix}")
    if not isinstance(names["task"], Task):
        raise TaskFault(f"`task` is a {type(names['task']).__name__}. It must be a rewardsmith.Task.")
    return names["task"]


def _load_installed(name: str) -> Task:
    tracked = track_package(str(plugins.package("tasks", name)))
    reads.running_task = tracked.recorder
    task = plugins.load("tasks", name)
    if not isinstance(task, Task):
        raise TaskFault(f"Its entry point names a {type(task).__name__}. It must name a rewardsmith.Task.")
    tracked.sources = found = task_sources(name)
    for path, _ in found.files() if found else []:
        tracked.recorder.note_module(path, reads.Caller(is_user=True, importing=False))
    return task.defined_in(found) if task.python else task


@pinning.pin_task_sources()
def task_ref(name: str) -> TaskRef:
    """The task's clean name, and a fingerprint of its code and of everything that it reads."""
    name = _clean(name)

    def find() -> TaskRef:
        task = load_task(name)
        with setup_faults(name):
            fingerprint = source_digest(task, task_sources(name) or name) + READS + inputs_of(name).fingerprint
            return TaskRef(name=name, fingerprint=fingerprint, success_at=task.success_at)

    return pinning.once(pinning.REFS, name, find)


def inputs_of(name: str) -> Inputs:
    """What the task depends on, as this command first found it."""

    def find() -> Inputs:
        task = load_task(name)
        return task_inputs(name, task, task_sources(name) or name, _tracked(name, task))

    return pinning.once(pinning.INPUTS, name, find)


def _tracked(name: str, task: Task) -> Tracked | None:
    """None for a built-in task that runs here, since it reads nothing but its packages."""
    if task.interpreter():
        return track_file(task.worker_sources())
    if name in BUILT_IN:
        return None
    return track_file(_of_file(name)) if _is_file(name) else track_package(str(plugins.package("tasks", name)))


@pinning.pin_task_sources()
def changes(ref: TaskRef) -> list[str]:
    """In words, how the task differs now from the one that `ref` stands for. Late inputs are noted in the cache."""
    task = load_task(ref.name)
    with setup_faults(ref.name):
        if source_digest(task, task_sources(ref.name) or ref.name) != ref.source:
            return ["its code, or a package's version"]
        inputs = inputs_of(ref.name)
        # An earlier format has no digest of the inputs, and with an outside program no two commands share one.
        comparable = READS in ref.fingerprint and not any(name.startswith("outside:") for name in inputs.values)
        if comparable and not ref.fingerprint.endswith(inputs.fingerprint):
            return ["something that it reads"]
        return [in_words(name) for name in changed_inputs(inputs, _tracked(ref.name, task))]


def has_changed(ref: TaskRef) -> bool:
    return bool(changes(ref))


@pinning.pin_task_sources()
def require(ref: TaskRef) -> None:
    """Raises TaskChanged unless a result may be stored under `ref`. Call it after the work, and before storing."""
    changed = {ref.name: changes(ref)}
    for inputs in list(pinning.INPUTS.values()):
        if inputs.part:
            changed[inputs.part[1]] = [in_words(name) for name in changed_inputs(inputs, track_part(*inputs.part))]
    for name, found in changed.items():
        if found:
            raise TaskChanged(
                f"{name} changed while it was in use: {', '.join(found[:5])}. Nothing wrong was stored. Run the "
                "command again: with the old inputs it carries on, and with the new ones it starts afresh."
            )
    pinning.once(pinning.REFS, ref.name, lambda: ref)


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
    return pinning.once(pinning.SOURCES, name, lambda: sources.of_file(Path(name).expanduser()))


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
