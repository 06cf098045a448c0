"""The sandbox's child process: confines itself, then loads and calls reward code as the parent asks.

It imports nothing heavier than NumPy, unless the reward uses torch or SciPy.
"""

import __future__

import ast
import builtins
import importlib
import inspect
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

import numpy as np

from rewardsmith.sandbox import allowed, confine, wire
from rewardsmith.sandbox.outputs import BadOutput, missing_field_advice, observation_table, reward_parts
from rewardsmith.sandbox.state_writes import find_writes
from rewardsmith.sandbox.watch import Watch

Reply = tuple[dict[str, Any], list[Any]]
_GRACE_S = 1.0
_ANALYSIS_DEPTH = 5000
"""Python frames for reading a program, which takes several for each level of nesting."""
_BUILTINS = {name: value for name, value in vars(builtins).items() if name not in allowed.BARRED_BUILTINS}


class State:
    """A batch of states, whose attributes are the task's fields, each of shape (B, ...).

    A field is copied when first read, so a reward that writes to it changes nothing else.
    """

    def __init__(self, rows: Any, layout: dict[str, Any], start: Any = None, history: Any = None) -> None:
        """`start` is the `State` in which the episodes began, and `history` holds the other values by name."""
        self.__rows, self.__layout, self.__history = rows, layout, history or {}
        if start is not None:
            self.start = start

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_State__"):
            raise AttributeError(name)
        if name not in self.__layout and name in self.__history:
            return self.__dict__.setdefault(name, self.__history[name].copy())
        if name not in self.__layout and name in ("start", *wire.HISTORY):
            raise AttributeError(f"Only the states that `reward` is given have a `{name}`, read as `state.{name}`.")
        if name not in self.__layout:
            raise AttributeError(f"There is no field {name!r}. {missing_field_advice(name, self.__layout, False)}")
        start, stop, shape = self.__layout[name]
        value = self.__dict__[name] = self.__rows[:, start:stop].copy().reshape(len(self.__rows), *shape)
        return value

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(f"A state cannot be indexed. Its attributes are {', '.join(self.__layout)}.")


class Runner:
    """Holds the loaded program. Each public method answers the request of its name with a header and arrays."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._layout, self._timeout_s = setup["fields"], setup["timeout_s"]
        self._action_shape = setup["action_shape"]
        self._action_type = np.int64 if setup["discrete"] else np.float64
        self._width = max((stop for _, stop, _ in self._layout.values()), default=0)
        self._action_width = math.prod(self._action_shape)
        self._pristine = [(vars(module), dict(vars(module))) for module in (np, np.linalg, math)]
        self._names: dict[str, Any] = {}
        self._predefined: dict[str, ModuleType] = {"np": np, "math": math}
        if "torch" in setup["libraries"]:
            self._predefined["torch"] = sys.modules["torch"]

    def load(self, request: dict[str, Any], values: Any) -> Reply:
        self._names.clear()
        for names, pristine in self._pristine:
            names.update(pristine)
        # Registered, because dataclasses look their module up.
        module = sys.modules[wire.MODULE_NAME] = ModuleType(wire.MODULE_NAME)
        self._names = vars(module)
        self._names.update(self._predefined, __builtins__=dict(_BUILTINS))
        code, flags, self._reads_start = request["code"], __future__.annotations.compiler_flag, request["start"]
        self._reads_history = request["history"]
        self._watch = Watch(request["watch"])
        if request["watch"]:
            code = self._watch.visit(ast.parse(code))
            self._names.update(self._watch.names)
        self._timed(lambda: exec(compile(code, wire.FILE_NAME, "exec", flags), self._names))
        self._require("reward", "state", "action", "next_state")
        return {}, []

    def components(self, request: dict[str, Any], values: Any) -> Reply:
        rows = request["rows"]
        parts, total, _ = self._reward(*self._tables(values, rows, rows)[:-1])
        header = {
            "names": list(parts),
            "scalars": [name for name, part in parts.items() if part.ndim == 0],
            "total": total is not None,
            "seen": self._watch.seen,
        }
        columns = list(parts.values())
        if total is not None:
            columns.append(total)
        return header, [column if column.ndim else np.full(rows, column) for column in columns]

    def expected(self, request: dict[str, Any], values: Any) -> Reply:
        """For each state, the mean reward over the sampled actions and next states. EPIC needs this."""
        rows, samples = request["rows"], request["samples"]
        states, actions, next_states, starts, history, rest = self._tables(values, rows, samples)
        endings, appended = np.split(rest, [samples if self._reads_history else 0])
        appended = appended.reshape(rows * samples, len(appended) // (rows * samples))
        step = min(rows, wire.MAX_ROWS // samples)
        actions, next_states = np.tile(actions, (step, 1)), np.tile(next_states, (step, 1))
        means = []
        for start in range(0, rows, step):
            repeated, firsts, past = (
                None if each is None else np.repeat(each[start : start + step], samples, axis=0)
                for each in (states, starts, history)
            )
            size = min(step, rows - start) * samples
            if past is not None:
                past[:, -1] = np.resize(endings, size)
            next_states[:size, self._width - appended.shape[1] :] = appended[start * samples :][:size]
            parts, total, read_state = self._reward(repeated, actions[:size], next_states[:size], firsts, past)
            total = sum(parts.values()) if total is None else total
            means.append(np.broadcast_to(total, size).reshape(-1, samples).mean(axis=1))
            if not (read_state or self._reads_start or rest.size):  # Then every other state has the same mean.
                return {}, [np.full(rows, means[0][0])]
        return {}, means

    def writes(self, request: dict[str, Any], values: Any) -> Reply:
        function, usual_depth = self._names.get(request["function"]), sys.getrecursionlimit()
        sys.setrecursionlimit(_ANALYSIS_DEPTH)
        try:
            return {"writes": self._timed(lambda: find_writes(request["code"], function, self._layout))}, []
        finally:
            sys.setrecursionlimit(usual_depth)

    def trace(self, request: dict[str, Any], values: Any) -> Reply:
        from rewardsmith.sandbox.trace import operations_of  # It was imported with torch.

        tables = self._tables(values, request["rows"], request["rows"])[:-1]
        arguments = self._names["reward"], request["names"], tables, self._layout, self._action_shape
        return {"operations": self._timed(lambda: operations_of(*arguments))}, []

    def observe(self, request: dict[str, Any], values: Any) -> Reply:
        rows, function = request["rows"], self._names.get("observation")
        state = State(values.reshape(rows, self._width), self._layout)
        if request["first"]:
            self._require("observation", "state")
        return {}, [self._timed(lambda: observation_table(function(state), rows))]  # type: ignore[misc]

    def _tables(self, values: Any, rows: int, outcomes: int) -> list[Any]:
        """States, actions and next states; initial states and history, or None if unread; and the values left over."""
        shapes = [
            (rows, self._width),
            (outcomes, self._action_width),
            (outcomes, self._width),
            (rows, self._width) if self._reads_start else None,
            (rows, self._action_width + 2) if self._reads_history else None,
        ]
        tables, start = [], 0
        for shape in shapes:
            size = math.prod(shape) if shape else 0
            tables.append(values[start : start + size].reshape(shape) if shape else None)
            start += size
        return [*tables, values[start:]]

    def _as_actions(self, rows: Any) -> Any:
        return rows.astype(self._action_type).reshape(len(rows), *self._action_shape)

    def _reward(self, states: Any, actions: Any, next_states: Any, starts: Any, history: Any) -> tuple[Any, Any, bool]:
        """The components, any total, and whether the program read a field of `state`."""
        action = self._as_actions(actions)
        first = before = after = None
        if history is not None:
            steps, terminated = history[:, -2].astype(np.int64), history[:, -1] != 0
            after = {"prev_action": action.copy(), "step": steps + 1, "terminated": terminated}
            first = {name: np.zeros_like(values) for name, values in after.items()}
            before = first | {"prev_action": self._as_actions(history[:, :-2]), "step": steps}
        state, next_state = (
            State(rows, self._layout, None if starts is None else State(starts, self._layout, None, first), past)
            for rows, past in ((states, before), (next_states, after))
        )
        parts, total = self._timed(lambda: reward_parts(self._names["reward"](state, action, next_state), len(actions)))
        return parts, total, not self._layout.keys().isdisjoint(vars(state))

    def _require(self, name: str, *parameters: str) -> None:
        form = f"def {name}({', '.join(parameters)})"
        function = self._names.get(name)
        if not callable(function):
            raise BadOutput("signature", f"There is no function {name!r} at the top level. Write `{form}`.")
        signature = inspect.signature(function)
        found = list(signature.parameters)
        try:
            signature.bind(*parameters)
            fits = sorted(found) != sorted(parameters) or found == list(parameters)
        except TypeError:
            fits = False
        if not fits:
            raise BadOutput("signature", f"{name} takes ({', '.join(found)}). Write `{form}`.")

    def _timed(self, call: Callable[[], Any]) -> Any:
        # The first timer's handler can name the line. The second kills a call that never returns to Python.
        signal.setitimer(signal.ITIMER_PROF, self._timeout_s)
        signal.setitimer(signal.ITIMER_VIRTUAL, self._timeout_s + _GRACE_S)
        try:
            with np.errstate(all="ignore"):
                return call()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _import_libraries(homes: dict[str, list[str]]) -> None:
    for library, folders in homes.items():
        sys.path += folders
        for name in allowed.ON_REQUEST[library]:
            importlib.import_module(name)
    if "torch" in homes:
        importlib.import_module("rewardsmith.sandbox.trace")
        # Its kernels ask about the processor on first use.
        torch = sys.modules["torch"]
        for eye in (torch.eye(64), torch.eye(64).double()):
            torch.linalg.inv(eye @ eye).exp().tanh().norm()


def _fault(error: BaseException) -> dict[str, Any]:
    """The reply that reports `error`: a cause, a message and the line of the program."""
    if isinstance(error, BadOutput):
        return {"cause": error.cause, "message": error.message, "component": error.component}
    lines, trace, one_transition = [], error.__traceback__, False
    while trace:
        one_transition |= trace.tb_frame.f_code.co_qualname.startswith("per_transition.")
        if trace.tb_frame.f_code.co_filename == wire.FILE_NAME:
            lines.append(trace.tb_lineno)
        trace = trace.tb_next
    if isinstance(error, MemoryError):
        return {"cause": "memory", "lines": lines[-1:]}
    if isinstance(error, SyntaxError) and error.filename == wire.FILE_NAME:
        return {"cause": "syntax", "message": f"{error.msg}.", "lines": [error.lineno]}
    if isinstance(error, OSError):
        return {"cause": "forbidden", "message": allowed.OUTSIDE, "lines": lines[-1:]}
    message = f"{type(error).__name__}: {error}"[:5000]
    if "truth value of an array" in message and one_transition:
        message = "ValueError: `if`, `and`, `or`, `min` and `max` cannot test an array of several values. "
        message += "Test one element or the norm, or use .any() or .all()."
    elif "truth value of an array" in message:
        message = "ValueError: `if`, `and`, `or`, `min` and `max` cannot test a whole batch. "
        message += "Use np.where, &, |, np.minimum and np.maximum."
    return {"cause": "error", "message": message, "lines": lines[::-1]}


def import_modules() -> None:
    """No file can be opened later, so all that a program or NumPy may import is imported now."""
    for name in (*allowed.MODULES, *allowed.LOADED_LATE):
        importlib.import_module(name)


def serve() -> NoReturn:
    """Answers requests from standard input on standard output, until the parent closes them."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")

    def read(size: int) -> bytes:
        data = requests.read(size)
        if len(data) < size:
            os._exit(0)
        return data

    def send(header: dict[str, Any], arrays: list[Any]) -> None:
        replies.write(wire.pack(header, *arrays))
        replies.flush()

    def out_of_time(number: int, frame: FrameType | None) -> None:
        # Exits, because a program could catch an exception.
        lines = []
        while frame:
            if frame.f_code.co_filename == wire.FILE_NAME:
                lines.append(frame.f_lineno or frame.f_code.co_firstlineno)
            frame = frame.f_back
        send({"cause": "timeout", "lines": lines[::-1]}, [])
        os._exit(0)

    # BLAS takes its buffer on first use, and ends the process if it cannot.
    np.linalg.inv(np.eye(128) @ np.eye(128))
    setup, _ = wire.unpack(read)
    warnings.simplefilter("ignore")
    _import_libraries(setup["libraries"])
    signal.signal(signal.SIGPROF, out_of_time)
    signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
    runner = Runner(setup)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    send({"protections": confine.confine(setup["memory_mb"])}, [])
    while True:
        try:
            request, values = wire.unpack(read)
            reply = getattr(runner, request["do"])(request, values)
        except BaseException as error:
            reply = _fault(error), []
        send(*reply)
