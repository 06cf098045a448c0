"""Starts the sandbox's children, ahead of need where several will be wanted."""

import os
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.errors import SetupError, refuse_windows

AHEAD = 2
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Child:
    """A new interpreter that waits for its set-up."""

    def __init__(self) -> None:
        refuse_windows()
        try:
            self.lifeline, near_end = os.pipe()
            with os.fdopen(self.lifeline, "rb"):
                held = os.fdopen(near_end, "wb")
                self.process = subprocess.Popen(
                    [sys.executable, "-S", "-P", "-X", "utf8", "-m", "rewardsmith.sandbox.child"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    bufsize=0,
                    pass_fds=[self.lifeline],
                    env=_environment(),
                    cwd="/",
                    # Ctrl-C must reach only the parent, or it would look like the reward's fault.
                    start_new_session=True,
                )
        except OSError as error:
            raise SetupError(f"Cannot start the process that runs rewards: {error.strerror}.") from None
        self.close = weakref.finalize(self, _end, self.process, held)


@dataclass
class _Queue:
    unstarted: int
    waiting: deque[Child] = field(default_factory=deque)


_QUEUE: ContextVar[_Queue] = ContextVar("queue")


@contextmanager
def starting_ahead(count: int) -> Iterator[None]:
    """For running about `count` programs in turn: the next ones' children start while this one's works.

    Importing NumPy takes a child longer than most programs run. Each still gets a child of its own.
    """
    queue = _Queue(count)
    token = _QUEUE.set(queue)
    try:
        yield
    finally:
        _QUEUE.reset(token)
        for child in queue.waiting:
            child.close()


def next_child() -> Child:
    queue = _QUEUE.get(_Queue(0))
    while queue.unstarted and len(queue.waiting) <= AHEAD:
        queue.waiting.append(Child())
        queue.unstarted -= 1
    return queue.waiting.popleft() if queue.waiting else Child()


def homes_of(library: str) -> list[str]:
    """The folders in which a child finds a library and what that needs. It is not imported here."""
    if not ((spec := find_spec(library)) and spec.origin):
        raise SetupError(
            f"A reward uses {library}, which is not installed. Run `pip install 'rewardsmith[{library}]'`."
        )
    installed = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [str(Path(spec.origin).parents[1]), *installed]


def _environment() -> dict[str, str]:
    # Without `site`, which is slow and runs other packages' hooks, the child must be told where we are.
    homes = [Path(__file__).parents[2], Path(np.__file__).parents[1]]
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    paths = os.pathsep.join(str(home) for home in homes)
    return kept | dict.fromkeys(_THREADS, "1") | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0"}


def _end(process: "subprocess.Popen[bytes]", lifeline: Any) -> None:
    with process, lifeline:
        process.kill()
