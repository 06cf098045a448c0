"""The parent's side of a sandbox child: starts it, sends requests, enforces the limits, and explains its death.

Children come from one fork server (`sandbox.forker`) per process.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.errors import RewardFault, RewardsmithError, SetupError, refuse_windows
from rewardsmith.records.arrays import Array
from rewardsmith.records.training import Limits
from rewardsmith.sandbox import wire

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
    # Without `site`, which is slow and runs other packages' hooks, the child must be told where we are.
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


STALL_S = 60.0
STALL_FACTOR = 20.0
"""A call may wait STALL_S plus this many times its processor time, so that load alone never stops it."""
_TICK_MS = 100
_OWN_MB = 256
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)


def over_limit(cause: str, limits: Limits, line: int | None = None) -> RewardFault:
    advice = {
        "timeout": f"One call ran past verify.timeout_s ({limits.timeout_s:g} s). "
        "Make sure that every loop ends, and prefer array operations.",
        "memory": f"One call needed more than verify.memory_mb ({limits.memory_mb} MB). Use smaller arrays.",
    }
    return RewardFault(cause, advice[cause], line)


def garbled() -> RewardFault:
    """For a reply that our own child code cannot have sent."""
    return RewardFault("error", "The program interfered with the sandbox's replies. Only return values.")


@cache
def protections() -> tuple[str, ...]:
    """Which of `landlock`, `rlimits` and `seccomp` hold on this machine, as a trial child reports them."""
    trial = SandboxProcess({"fields": {}, "action_shape": (), "discrete": False, "libraries": {}}, Limits())
    trial.close()
    return trial.protections


class SandboxProcess:
    """A running child. Any exception from `ask` closes it."""

    def __init__(self, setup: dict[str, Any], limits: Limits) -> None:
        self._limits, self._started = limits, False
        self._child = Child()
        self._requests, self._replies, self.close = self._child.requests, self._child.replies, self._child.close
        os.set_blocking(self._requests, False)
        self._writable, self._readable = select.poll(), select.poll()
        self._writable.register(self._requests, select.POLLOUT)
        self._readable.register(self._replies, select.POLLIN)
        self._wait_left_s = START_TIMEOUT_S
        hello = wire.pack(setup | limits.model_dump())
        self.protections: tuple[str, ...] = tuple(self._exchange(hello, 0)[0]["protections"])
        self.libraries = set(setup["libraries"])
        self._libraries_mb = self._idle_and_memory()[1] if self.libraries else 0.0
        self._started = True

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def open(self) -> bool:
        return self.close.alive

    def ask(self, message: bytes, max_values: int, calls: int = 1) -> tuple[dict[str, Any], Array]:
        """The reply to a request that calls the program `calls` times."""
        self._wait_left_s = STALL_S + STALL_FACTOR * self._limits.timeout_s * calls
        return self._exchange(message, max_values)

    def _exchange(self, message: bytes, max_values: int) -> tuple[dict[str, Any], Array]:
        try:
            try:
                self._write(memoryview(message))
                return wire.unpack(self._read, max_values)
            except (BrokenPipeError, EOFError):
                raise self._exit_error() from None
            except (ValueError, RecursionError):
                raise (garbled() if self._started else self._exit_error()) from None
        except BaseException:
            self.close()
            raise

    def _write(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._requests, data) :]
            except BlockingIOError:
                self._wait(self._writable)

    def _read(self, size: int) -> bytes:
        chunks = []
        while size:
            self._wait(self._readable)
            if not (chunk := os.read(self._replies, min(size, 2**16))):
                raise EOFError
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def _wait(self, pipe: "select.poll") -> None:
        while True:
            start = time.monotonic()
            ready = pipe.poll(_TICK_MS)
            # Capped, so that time spent suspended does not count.
            self._wait_left_s -= min(time.monotonic() - start, 1.0)
            if self._wait_left_s < 0:
                if self._started and self._idle_and_memory()[0]:
                    raise over_limit("timeout", self._limits)
                raise SetupError(
                    "The process that runs rewards gets no processor time. Free the machine, and run the command again."
                )
            if ready:
                return
            # Only Linux enforces a limit on address space, so the parent watches too.
            if self._started and self._idle_and_memory()[1] > self._limits.memory_mb + _OWN_MB + self._libraries_mb:
                raise over_limit("memory", self._limits)

    def _idle_and_memory(self) -> tuple[bool, float]:
        """Whether the child is blocked by its own doing, and not starved or paused; and its resident memory in MB."""
        import psutil

        try:
            child = psutil.Process(self.pid)
            return child.status() == psutil.STATUS_SLEEPING, child.memory_info().rss / 2**20
        except psutil.Error:
            return False, 0.0

    def _exit_error(self) -> RewardsmithError:
        status = self._child.status()
        if not self._started:
            return did_not_start(self._child.last_error() or f"status {status}")
        if status == -signal.SIGVTALRM:
            return over_limit("timeout", self._limits)
        if status >= 0 or -status in _CRASHES:
            return RewardFault("error", "The program crashed or ended the interpreter.")
        return SetupError(
            f"The process that runs rewards was ended from outside, by signal {-status}. "
            "The machine may be short of memory. Run the command again."
        )
