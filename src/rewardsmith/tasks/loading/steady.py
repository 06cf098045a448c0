"""Lets one command keep the task that it began with, however its files are edited meanwhile."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rewardsmith.records.task import TaskRef
    from rewardsmith.tasks.importer import SourceImporter
    from rewardsmith.tasks.loading.sources import TaskSources

T = TypeVar("T")
SOURCES: dict[str, "TaskSources"] = {}
REFS: dict[str, "TaskRef"] = {}
"""Both by the task's name, and empty between commands."""
IMPORTERS: dict[str, "SourceImporter"] = {}
"""The task files that this process has run, by path."""
_commands = 0
_counting = threading.Lock()


@contextmanager
def steady(inherited: Mapping[str, "TaskSources"] | None = None) -> Iterator[None]:
    """Within it, each task is read and fingerprinted once. A worker is given the `SOURCES` of its command."""
    global _commands
    with _counting:
        if not _commands and inherited is None:
            IMPORTERS.clear()  # What a task file read as it ran may have changed since the last command.
        _commands += 1
        SOURCES.update(inherited or {})
    try:
        yield
    finally:
        with _counting:
            _commands -= 1
            if not _commands:
                SOURCES.clear()
                REFS.clear()


def once(kept: dict[str, T], name: str, find: Callable[[], T]) -> T:
    if not _commands:
        return find()
    return kept[name] if name in kept else kept.setdefault(name, find())
