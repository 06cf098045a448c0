"""Starts the sandbox's children."""

import os
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from rewardsmith.errors import SetupError, refuse_windows

START_S, END_S = 120.0, 10.0
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _Forker:
    """Runs `sandbox.forker`, which ends when its orders do."""

    def __init__(self) -> None:
        self.orders, far = socket.socketpair()
        with far:
            self.process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-X", "utf8", "-m", "rewardsmith.sandbox.forker"],
                stdin=far.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env=_environment(),
                cwd="/",
                # Ctrl-C must reach only the parent, or it would look like the reward's fault.
                start_new_session=True,
            )
        weakref.finalize(self, _dismiss, self.process, self.orders)

    def last_words(self) -> str:
        self.process.kill()
        return _last_line(self.process.communicate()[1])


_forkers: dict[tuple[int, str], _Forker] = {}
_starting = threading.Lock()


def _forker() -> _Forker:
    key = os.getpid(), sys.executable
    with _starting:
        if key not in _forkers or _forkers[key].process.poll() is not None:
            _forkers[key] = _Forker()
        return _forkers[key]


class Child:
    """A new process that waits for its set-up. It reads `requests` and writes `replies`."""

    def __init__(self) -> None:
        refuse_windows()
        ours = ExitStack()
        self.close = weakref.finalize(self, ours.close)
        try:
            forker = _forker()
            with ExitStack() as theirs:
                self._line, far = socket.socketpair()
                ours.callback(_hang_up, self._line)
                (stdin, self.requests), (self.replies, stdout), (self._errors, stderr) = (os.pipe() for _ in range(3))
                for descriptor in (self.requests, self.replies, self._errors):
                    ours.callback(os.close, descriptor)
                for descriptor in (given := [far.detach(), stdin, stdout, stderr]):
                    theirs.callback(os.close, descriptor)
                with suppress(ConnectionError):
                    socket.send_fds(forker.orders, [b"."], given)
        except OSError as error:
            self.close()
            raise SetupError(f"Cannot start the process that runs rewards: {error.strerror}.") from None
        if not (pid := self._number(START_S)):
            self.close()
            raise did_not_start(forker.last_words())
        self.pid = pid

    def status(self) -> int:
        """How it ended, as `subprocess` would say. 0 if it has not."""
        return self._number(END_S) or 0

    def last_words(self) -> str:
        os.set_blocking(self._errors, False)
        with suppress(BlockingIOError):
            return _last_line(os.read(self._errors, 2**16))
        return ""

    def _number(self, patience_s: float) -> int | None:
        self._line.settimeout(patience_s)
        with suppress(OSError, ValueError), self._line.makefile("rb", buffering=0) as told:
            return int(told.readline())
        return None


def did_not_start(why: str) -> SetupError:
    return SetupError(f"The process that runs rewards did not start: {why or 'it gave no reason.'}")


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


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _hang_up(line: socket.socket) -> None:
    """Returns once the child is gone."""
    with line, suppress(OSError):
        line.shutdown(socket.SHUT_WR)
        line.settimeout(END_S)
        while line.recv(64):
            pass


def _dismiss(process: "subprocess.Popen[bytes]", orders: socket.socket) -> None:
    with process, orders:
        process.kill()
