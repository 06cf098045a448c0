"""Pins a task for the length of one command, so that an edit meanwhile cannot mix two versions in one result."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar
from uuid import uuid4

from rewardsmith import plugins
from rewardsmith.records.base import Record

if TYPE_CHECKING:
    from rewardsmith.records.task import TaskRef
    from rewardsmith.tasks.sources import TaskSources

T = TypeVar("T")


class Inputs(Record):
    """What a task, trainer file or plug-in depends on, as it was when a command began. `loading.inputs` finds it."""

    base: str
    """A digest of its code, and of what it reads while it is imported and built."""
    fingerprint: str
    """The base, with any input that it reads later and that has changed since it first did."""
    values: dict[str, str] = {}
    """A digest of each input that was known then."""
    tracked: bool = False
    """Whether its reads are recorded, so that more inputs may turn up. A built-in task reads only its packages."""
    part: tuple[plugins.Group, str] | None = None
    """The group and name of a trainer file or plug-in. None for a task."""


SOURCES: dict[str, "TaskSources"] = {}
INPUTS: dict[str, Inputs] = {}
REFS: dict[str, "TaskRef"] = {}
"""All three by the name of a task or part, and empty between commands."""


@dataclass(frozen=True)
class PinnedCommand:
    """What a worker needs to see the task as its command does."""

    id: str
    variables: Mapping[str, str]
    """The environment variables as the command began, before any task could set one."""
    sources: Mapping[str, "TaskSources"]
    inputs: Mapping[str, Inputs]


_running: list[PinnedCommand] = []
_lock = threading.Lock()


@contextmanager
def pin_task_sources(inherited: PinnedCommand | None = None) -> Iterator[None]:
    """Within it, each task is read and fingerprinted once. It may be nested, and entered by several threads."""
    with _lock:
        _running.append(_running[0] if _running else inherited or command())
        if inherited:
            SOURCES.update(inherited.sources)
            INPUTS.update(inherited.inputs)
    try:
        yield
    finally:
        with _lock:
            _running.pop()
            if not _running:
                SOURCES.clear()
                INPUTS.clear()
                REFS.clear()


def command() -> PinnedCommand:
    """The running command. Outside of one, each call stands for a new command."""
    for running in _running[:1]:
        return PinnedCommand(running.id, running.variables, dict(SOURCES), dict(INPUTS))
    return PinnedCommand(uuid4().hex, dict(os.environ), {}, {})


def once(pinned: dict[str, T], name: str, find: Callable[[], T]) -> T:
    """The value that this command has pinned under `name`. The first call pins what `find` returns."""
    if not _running:
        return find()
    return pinned[name] if name in pinned else pinned.setdefault(name, find())
