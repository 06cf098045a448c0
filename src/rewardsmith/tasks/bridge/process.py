"""Starts the worker process in another interpreter, sends it requests, and turns its error reports into TaskFaults."""

import json
import os
import signal
import socket
import subprocess
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from rewardsmith.errors import nearest
from rewardsmith.tasks import probe
from rewardsmith.tasks.bridge import interpreter, wire
from rewardsmith.tasks.faults import TaskFault, bad_flag, interface_fault, one_line


def fault_from(report: dict[str, Any], python: str) -> TaskFault:
    """From an exception's type, text and frames, or the details of an `EnvInterfaceError`."""
    fault = _fault_for(report, python)
    fault.frames = [(path, line) for path, line in report.get("frames", ())]
    return fault


def _fault_for(report: dict[str, Any], python: str) -> TaskFault:
    found, wanted, name = report.get("found"), report.get("wanted"), report.get("field", "")
    cause = one_line(report["type"], report["text"]) if "type" in report else ""
    match report.get("what"), found, wanted:
        case "env", _, _:
            return TaskFault(f"`env` returned a {found} with no {report['lacks']}. Return one gymnasium.Env.", "env")
        case "vector", _, _:
            fix = "Return a gymnasium.vector.VectorEnv."
            return TaskFault(f"`vector_env` returned a {found} with no `{report['lacks']}`. {fix}", "vector_env")
        case "mjlab", str(name), list(names):
            return TaskFault(f"mjlab has no environment {name!r}. {nearest(name, names)}", "mjlab")
        case "old" | "reset" | "mask" | "gone" | "tensors", _, _:
            return interface_fault(report)
        case "flag", _, _:
            return bad_flag(report["key"], str(found))
        case "space", _, _:
            return TaskFault(f"The environment has the space {found}. Wrap it to use a Box, Discrete or Dict.", "env")
        case "observation", list(found), list(wanted):
            return probe.bad_observation_shape(tuple(found), tuple(wanted))
        case "reward", _, _:
            return probe.bad_reward(str(found))
        case "key", _, _:
            return TaskFault(probe.missing_info(report["key"], report["keys"]), name, field=True)
        case "field", _, _:
            return probe.unreadable(name, cause)
        case "shape", list(found), list(wanted):
            return probe.changed_shape(name, tuple(wanted), tuple(found))
    if report["missing"]:
        return TaskFault(f"{cause}, in {python}. Install it there, or name another interpreter.", "python")
    path, line = report["frames"][-1]
    return TaskFault(f"{cause} ({path}, line {line}, in {python}). Check that it runs there alone.", "env")


STEP_LIMIT_S = 60.0
"""For a reset, or one agent step in every environment."""
_SLOW = (wire.LOAD, wire.OPEN, wire.RENDER, wire.WRAPPERS)


class WorkerProcess:
    """A worker. It and its children are killed when `ask` raises, and when this process ends for any reason."""

    def __init__(self, python: str, setup: dict[str, Any]) -> None:
        self.python, self._lock = python, threading.Lock()
        self._link, far_link = socket.socketpair()
        far_end, near_end = os.pipe()
        lifeline = os.fdopen(near_end, "wb")
        with far_link, os.fdopen(far_end, "rb"):
            try:
                self._child = subprocess.Popen(
                    [python, str(Path(__file__).with_name("worker.py")), str(far_link.fileno()), str(far_end)],
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    pass_fds=[far_link.fileno(), far_end],
                    env=interpreter.environment(setup["render"]),
                    # Its own group, which Ctrl-C does not reach and which can be ended as a whole.
                    start_new_session=True,
                )
            except OSError as error:
                self._link.close()
                lifeline.close()
                raise interpreter.not_python(python, error.strerror) from None
        self.close = weakref.finalize(self, _end, self._child, self._link, lifeline)
        self.ask_json(wire.LOAD, setup)

    @property
    def alive(self) -> bool:
        return self.close.alive and self._child.poll() is None

    def ask_json(self, verb: int, value: Any) -> bytes:
        return self.ask(verb, json.dumps(value).encode())

    def ask(self, verb: int, body: bytes, *, slow: bool = False, may_fail: bool = False) -> bytes:
        """The answer. Raises TaskFault if the environment fails, crashes or hangs.

        `slow` allows it as long as a start. With `may_fail`, the worker stays after an exception of the environment.
        """
        limit_s = interpreter.START_LIMIT_S if slow or verb in _SLOW else STEP_LIMIT_S
        with self._lock:
            try:
                if self._link.gettimeout() != limit_s:
                    self._link.settimeout(limit_s)
                wire.send(self._link, verb, body)
                kind, answer = wire.receive(self._link)
            except BaseException as error:
                # A late answer would pass for the next one.
                fault = self._no_answer_fault(error, limit_s) if isinstance(error, EOFError | OSError) else None
                self.close()
                if fault:
                    raise fault from None
                raise
        if kind != wire.DONE:
            if not may_fail:
                self.close()
            raise fault_from(json.loads(answer), self.python)
        return answer

    def _no_answer_fault(self, error: Exception, limit_s: float) -> TaskFault:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(0 if isinstance(error, TimeoutError) else 5)
        status = self._child.returncode
        if status is None:
            what = f"gave no answer for {limit_s:g} s, and was stopped"
        elif status < 0:
            what = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        else:
            what = f"exited with status {status}"
        advice = "The machine may be short of memory" if status == -signal.SIGKILL else "Check that it runs there alone"
        return TaskFault(f"The environment in {self.python} {what}. What it printed is above. {advice}.", "env")


def _end(child: "subprocess.Popen[bytes]", link: socket.socket, lifeline: Any) -> None:
    with link, lifeline, child, suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)


_kept: dict[str, WorkerProcess] = {}


def shared(python: str, setup: dict[str, Any]) -> WorkerProcess:
    """The worker for this task setup. The latest is kept, because some simulators take a minute to start."""
    key = json.dumps([python, setup, str(Path.cwd())])
    process = _kept.get(key)
    if process is None or not process.alive:
        _kept.clear()
        process = _kept[key] = WorkerProcess(python, setup)
    return process
