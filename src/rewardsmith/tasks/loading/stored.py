"""A search's own copy of its task's source and inputs, which lasts when the cache or the task file does not."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from rewardsmith.records.base import Stored
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.layout import Layout
from rewardsmith.tasks.importer import Source
from rewardsmith.tasks.loading import pinning
from rewardsmith.tasks.loading.catalog import inputs_of, require, task_ref, task_sources
from rewardsmith.tasks.loading.inputs import LateInputs, Tracked, in_words
from rewardsmith.tasks.loading.pinning import Inputs
from rewardsmith.tasks.loading.reads import ABSENT, FOLDER, Recorder
from rewardsmith.tasks.sources import TaskSources


class _StoredInputs(Stored):
    inputs: dict[str, Inputs] = {}
    """Of the task, and of each trainer file or plug-in."""
    histories: dict[str, LateInputs] = {}
    """By base."""
    record_id: str = ""
    """See `inputs_record_id`."""


class _StoredSources(Stored):
    name: str
    working_folder: str
    """Where the search was started. This and each module's path are relative to the search's folder."""
    modules: dict[str, tuple[str, str, bool]]
    attribute: str
    external: tuple[str, ...]


@dataclass(frozen=True)
class StoredTask:
    """A user's task as a search ran it."""

    sources: TaskSources
    """Their paths are absolute, and say where the files lay."""
    data_files: list[Path]
    """The other files that it read or named, with any modules that are neither beside it nor installed."""
    relative_files: list[Path]
    """Those of `data_files` that it found from the working folder, by a relative path."""
    working_folder: Path
    links: list[str]
    variables: list[str]
    """The environment variables that it read, and that were set."""
    changed: list[str]
    """In words, the files, variables and packages that differ now."""
    changed_files: list[Path]
    """Those of `data_files` that differ now."""


def save_sources(files: Layout, name: str, sources: TaskSources | None) -> None:
    """`sources` is None for a built-in task."""
    if sources is None:
        files.task_file.unlink(missing_ok=True)
        return
    home = files.home.resolve()
    record = _StoredSources(
        name=name,
        working_folder=os.path.relpath(Path.cwd(), home),
        modules={
            module: (os.path.relpath(path, home), text, is_package)
            for module, (path, text, is_package) in sources.modules.items()
        },
        attribute=sources.attribute,
        external=tuple(sorted(sources.external)),
    )
    write_record(files.task_file, record)


def inputs_record_id(files: Layout, inputs: dict[str, Inputs]) -> str:
    """A random name for this search's record of late inputs, which lasts as long as that. Empty if none can turn up.

    A fingerprint says nothing of a late input that still has its first value, so it is sound only beside that record.
    DVC can restore a stage's outputs without the record. With this name in the plans, it then runs the stage instead.
    """
    return (_held(files).record_id or uuid4().hex) if any(each.tracked for each in inputs.values()) else ""


def save_inputs(files: Layout, inputs: dict[str, Inputs] | None = None, record_id: str = "") -> None:
    """Copies the late inputs that have been found so far from the cache. `configure` passes the other arguments."""
    held = _held(files)
    inputs = held.inputs if inputs is None else inputs
    histories = {each.base: LateInputs.load(each.base) for each in inputs.values()}
    record = _StoredInputs(inputs=inputs, histories=histories, record_id=record_id or held.record_id)
    if record != held:
        write_record(files.inputs_file, record)


def restore_inputs(files: Layout) -> None:
    """Tells the cache what the search's results have read. Call it before trusting them."""
    for base, history in _held(files).histories.items():
        known = LateInputs.load(base)
        if known.merged(history) != known:
            history.save(base)
            pinning.INPUTS.clear()
            pinning.REFS.clear()


def pin_inputs(files: Layout) -> None:
    """Makes this command a part of the one that configured the search, as each DVC stage is."""
    restore_inputs(files)
    pinning.INPUTS.update(_held(files).inputs)


@pinning.pin_task_sources()
def stored_task(files: Layout) -> StoredTask | None:
    """None for a built-in task, and for a search of format 1 or 2. The task is not run."""
    if not files.task_file.exists():
        return None
    stored, held = read_record(files.task_file, _StoredSources), _held(files)

    def absolute(path: str) -> str:
        return os.path.normpath(files.home.resolve() / path)

    modules = {name: Source(absolute(path), text, package) for name, (path, text, package) in stored.modules.items()}
    sources = TaskSources(modules, stored.attribute, frozenset(stored.external))
    recorder = _recorder(stored.name, sources, absolute(stored.working_folder))
    inputs = held.inputs.get(stored.name)
    return _described(sources, recorder, _values(inputs, held.histories[inputs.base]) if inputs else {})


@pinning.pin_task_sources()
def current_task(name: str) -> StoredTask | None:
    """The same for a task as it is now, with what it has been seen to read so far. None for a built-in task."""
    require(ref := task_ref(name))
    if (sources := task_sources(name)) is None:
        return None
    recorder, inputs = _recorder(ref.name, sources, str(Path.cwd())), inputs_of(ref.name)
    known = _values(inputs, LateInputs.load(inputs.base))
    return _described(sources, recorder, {name: Tracked(recorder).value(name) for name in known})


def _recorder(name: str, sources: TaskSources, working_folder: str) -> Recorder:
    """One that only locates the task's inputs."""
    task_folder = str(Path(sources.modules[sources.main].path).parent)
    recorder = Recorder(task_folder if name.lower().endswith(".py") else working_folder)
    recorder.working_folder = working_folder
    return recorder


def _values(inputs: Inputs, history: LateInputs) -> dict[str, str]:
    """Each input's digest as the results read it."""
    values = {name: first[0] for name, first in history.first.items() if first} | inputs.values
    outputs = history.first.keys() - history.inputs()
    return {name: value for name, value in values.items() if name not in outputs}


def _described(sources: TaskSources, recorder: Recorder, values: dict[str, str]) -> StoredTask:
    def files(names: Iterable[str]) -> list[Path]:
        paths = {recorder.locate(name.partition(":")[2]) for name in names if name.startswith(("file:", "named:"))}
        return sorted(filter(Path.is_file, map(Path, paths)))

    checked = [name for name in values if name.startswith(("file:", "named:", "link:", "variable:", "package:"))]
    changed = [name for name in checked if Tracked(recorder).value(name) != values[name]]
    return StoredTask(
        sources=sources,
        data_files=files(values),
        relative_files=files(name for name in values if not name.partition(":")[2].startswith(("/", FOLDER))),
        working_folder=Path(recorder.working_folder),
        links=[in_words(name) for name in values if name.startswith("link:")],
        variables=[
            name.removeprefix("variable:") for name in values if name.startswith("variable:") and values[name] != ABSENT
        ],
        changed=sorted(set(map(in_words, changed))),
        changed_files=files(changed),
    )


def _held(files: Layout) -> _StoredInputs:
    with suppress(DamagedFile):
        return read_record(files.inputs_file, _StoredInputs)
    return _StoredInputs()
