"""Starts sandbox children from the parent's side, through one fork server (`sandbox.forker`) per process."""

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

START_TIMEOUT_S, END_TIMEOUT_S = 120.0, 10.0
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class _ForkServer:
    """Runs `sandbox.forker`, which exits when `requests` closes."""

    def __init__(self) -> None:
        self.requests, far = socket.socketpair()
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
        weakref.finalize(self, _stop_server, self.process, self.requests)

    def last_error(self) -> str:
        self.process.kill()
        return _last_line(self.process.communicate()[1])


_servers: dict[tuple[int, str], _ForkServer] = {}
_starting = threading.Lock()


def _fork_server() -> _ForkServer:
    key = os.getpid(), sys.executable
    with _starting:
        if key not in _servers or _servers[key].process.poll() is not None:
            _servers[key] = _ForkServer()
        return _servers[key]


class Child:
    """A new child process that waits for its set-up message. `requests` and `replies` are our ends of its pipes."""

    def __init__(self) -> None:
        refuse_windows()
        ours = ExitStack()
        self.close = weakref.finalize(self, ours.close)
        try:
            forker = _fork_server()
            with ExitStack() as theirs:
                self._control, far = socket.socketpair()
                ours.callback(_stop_child, self._control)
                (stdin, self.requests), (self.replies, stdout), (self._errors, stderr) = (os.pipe() for _ in range(3))
                for descriptor in (self.requests, self.replies, self._errors):
                    ours.callback(os.close, descriptor)
                for descriptor in (given := [far.detach(), stdin, stdout, stderr]):
                    theirs.callback(os.close, descriptor)
                with suppress(ConnectionError):
                    socket.send_fds(forker.requests, [b"."], given)
        except OSError as error:
            self.close()
            raise SetupError(f"Cannot start the process that runs rewards: {error.strerror}.") from None
        if not (pid := self._read_number(START_TIMEOUT_S)):
            self.close()
            raise did_not_start(forker.last_error())
        self.pid = pid

    def status(self) -> int:
        """Its exit status, negative for a signal, as `subprocess` gives it. 0 if it has not ended."""
        return self._read_number(END_TIMEOUT_S) or 0

    def last_error(self) -> str:
        os.set_blocking(self._errors, False)
        with suppress(BlockingIOError):
            return _last_line(os.read(self._errors, 2**16))
        return ""

    def _read_number(self, timeout_s: float) -> int | None:
        self._control.settimeout(timeout_s)
        with suppress(OSError, ValueError), self._control.makefile("rb", buffering=0) as lines:
            return int(lines.readline())
        return None


def did_not_start(why: str) -> SetupError:
    return SetupError(f"The process that runs rewards did not start: {why or 'it gave no reason.'}")


def library_paths(library: str) -> list[str]:
    """The folders in which a child finds a library and what that needs. It is not imported here."""
    if not ((spec := find_spec(library)) and spec.origin):
        raise SetupError(
            f"A reward uses {library}, which is not installed. Run `pip install 'rewardsmith[{library}]'`."
        )
    installed = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    return [str(Path(spec.origin).parents[1]), *installed]


def _environment() -> dict[str, str]:
    # Without `site`, which is slow and runs other packages' hooks, the child must be lines where we are.
    folders = [Path(__file__).parents[2], Path(np.__file__).parents[1]]
    kept = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    paths = os.pathsep.join(str(folder) for folder in folders)
    return kept | dict.fromkeys(_THREADS, "1") | {"PYTHONPATH": paths, "PYTHONHASHSEED": "0"}


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2]


def _stop_child(control: socket.socket) -> None:
    """Closes the control socket, which kills the child, and returns once it is gone."""
    with control, suppress(OSError):
        control.shutdown(socket.SHUT_WR)
        control.settimeout(END_TIMEOUT_S)
        while control.recv(64):
            pass


def _stop_server(process: "subprocess.Popen[bytes]", requests: socket.socket) -> None:
    with process, requests:
        process.kill()
