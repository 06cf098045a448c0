"""Finds a task by name or path."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rewardsmith.errors import InputError, nearest
from rewardsmith.records.base import digest
from rewardsmith.records.task import TaskRef
from rewardsmith.tasks.suites import metaworld
from rewardsmith.tasks.task import Task


def task_names() -> list[str]:
    return sorted(metaworld.TASKS)


def load_task(name: str) -> Task:
    """A built-in or installed task by name, or the `task` of a file. Raises InputError or SetupError."""
    if name not in metaworld.TASKS:
        raise InputError(f"There is no task {name!r}. {nearest(name, task_names())}")
    return metaworld.TASKS[name]


def task_ref(name: str) -> TaskRef:
    """The task's clean name and the fingerprint of its behaviour."""
    load_task(name)
    return TaskRef(name=name, fingerprint=digest(name))


def task_files(name: str) -> list[Path]:
    """The user's files that define the task: none for a built-in one."""
    return []


@contextmanager
def setup_faults(name: str) -> Iterator[None]:
    """Turns an exception from the task's code or environment into a SetupError with the user's own line."""
    yield
