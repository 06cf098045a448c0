"""The parent's connection to one sandbox child: sends requests, enforces the limits, and explains a child's death."""

import os
import select
import signal
import time
from functools import cache
from typing import Any

from rewardsmith.errors import RewardFault, RewardsmithError, SetupError
from rewardsmith.records.arrays import Array
from rewardsmith.records.training import Limits
from rewardsmith.sandbox import wire
from rewardsmith.sandbox.launch import START_TIMEOUT_S, Child, did_not_start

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
    trial = Process({"fields": {}, "action_shape": (), "discrete": False, "libraries": {}}, Limits())
    trial.close()
    return trial.protections


class Process:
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
