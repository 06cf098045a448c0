"""What runs in a worker process: its start, and each piece of work that `Resources.each` hands it.

Every core gets a worker, even for a single job. So this module imports nothing slow at the top, and a worker that
stays idle costs little.
"""

import gc
import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rewardsmith.config.collector import collect_less
from rewardsmith.errors import SetupError

if TYPE_CHECKING:
    from rewardsmith.tasks.loading.pinning import PinnedCommand

R = TypeVar("R")
_inherited: set[str] = set()
"""The environment variables that this worker has been handed."""


def start(parent: int) -> None:
    """Prepares a new worker, which ends when the process `parent` does."""
    from loky import process_executor

    # loky takes growth of 300 MB for a leak and replaces the worker, but importing torch grows it that much.
    process_executor._MAX_MEMORY_LEAK_SIZE = 2**30
    collect_less()
    os.dup2(2, 1)  # What an environment prints must not mix with a command's output.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent takes Ctrl-C, and ends the workers.

    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def work_in(
    folder: Path,
    variables: dict[str, str],
    command: "PinnedCommand",
    code: str,
    work: Callable[..., R],
    *arguments: Any,
) -> R:
    """Calls `work` in the parent's folder and environment. The task's inputs are checked before and after it."""
    from rewardsmith.records.task import TaskInfo
    from rewardsmith.store.cache import simulation_code
    from rewardsmith.tasks.loading.catalog import require
    from rewardsmith.tasks.loading.pinning import pin_task_sources

    if code != simulation_code():
        raise SetupError("rewardsmith's own code changed while it was running. Finished work is kept. Start it again.")
    # A warm worker may have started elsewhere, and for another command.
    os.chdir(folder)
    for name in _inherited - variables.keys():
        os.environ.pop(name, None)
    os.environ.update(variables)
    _inherited.update(variables)
    # A closed simulator lies in a reference cycle, and the collector cannot see the megabytes that it holds.
    gc.collect(1)
    refs = [info.ref for info in arguments if isinstance(info, TaskInfo)]
    with pin_task_sources(command):
        for ref in refs:
            require(ref)
        result = work(*arguments)
        for ref in refs:
            require(ref)
    return result
