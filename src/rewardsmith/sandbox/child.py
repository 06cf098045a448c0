"""The child process: confines itself, then answers requests. It imports nothing heavier than NumPy."""

import __future__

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
from rewardsmith.sandbox.outputs import BadOutput, observation_table, reward_parts

Reply = tuple[dict[str, Any], list[Any]]
_GRACE_S = 1.0
_BUILTINS = {name: value for name, value in vars(builtins).items() if name not in allowed.BARRED_BUILTINS}


class State:
    """Rows as named fields. A field is copied when first read, so writing to it harms nothing."""

    def __init__(self, rows: Any, layout: dict[str, Any]) -> None:
        self.__rows, self.__layout = rows, layout

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_State__"):
            raise AttributeError(name)
        if name not in self.__layout:
            raise AttributeError(f"There is no field {name!r}. The fields are {', '.join(self.__layout)}.")
        start, stop, shape = self.__layout[name]
        value = self.__dict__[name] = self.__rows[:, start:stop].copy().reshape(len(self.__rows), *shape)
        return value

    def __getitem__(self, key: Any) -> NoReturn:
        raise TypeError(f"A state cannot be indexed. Its attributes are {', '.join(self.__layout)}.")


class Runner:
    """Each public method answers the request of its name."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._layout, self._timeout_s = setup["fields"], setup["timeout_s"]
        self._action_shape = setup["action_shape"]
        self._action_type = np.int64 if setup["discrete"] else np.float64
        self._width = max((stop for _, stop, _ in self._layout.values()), default=0)
        self._action_width = math.prod(self._action_shape)
        self._pristine = [(vars(module), dict(vars(module))) for module in (np, np.linalg, math)]
        self._names: dict[str, Any] = {}

    def load(self, request: dict[str, Any], values: Any) -> Reply:
        self._names.clear()
        for names, pristine in self._pristine:
            names.update(pristine)
        # Registered, because dataclasses look their module up.
        module = sys.modules["reward"] = ModuleType("reward")
        self._names = vars(module)
        self._names.update(np=np, math=math, __builtins__=dict(_BUILTINS))
        flags = __future__.annotations.compiler_flag
        self._timed(lambda: exec(compile(request["code"], wire.FILE_NAME, "exec", flags), self._names))
        self._require("reward", "state", "action", "next_state")
        return {}, []

    def components(self, request: dict[str, Any], values: Any) -> Reply:
        rows = request["rows"]
        parts, total = self._reward(*_tables(values, (rows, self._width), *self._outcomes(rows)))
        header = {
            "names": list(parts),
            "scalars": [name for name, part in parts.items() if part.ndim == 0],
            "total": total is not None,
        }
        columns = [*parts.values(), *([] if total is None else [total])]
        return header, [column if column.ndim else np.full(rows, column) for column in columns]

    def expected(self, request: dict[str, Any], values: Any) -> Reply:
        rows, samples = request["rows"], request["samples"]
        states, actions, next_states = _tables(values, (rows, self._width), *self._outcomes(samples))
        step = min(rows, wire.MAX_ROWS // samples)
        actions, next_states = np.tile(actions, (step, 1)), np.tile(next_states, (step, 1))
        means = []
        for start in range(0, rows, step):
            repeated = np.repeat(states[start : start + step], samples, axis=0)
            size = len(repeated)
            parts, total = self._reward(repeated, actions[:size], next_states[:size])
            total = sum(parts.values()) if total is None else total
            means.append(np.broadcast_to(total, size).reshape(-1, samples).mean(axis=1))
        return {}, means

    def observe(self, request: dict[str, Any], values: Any) -> Reply:
        rows, function = request["rows"], self._names.get("observation")
        state = State(values.reshape(rows, self._width), self._layout)
        if request["first"]:
            self._require("observation", "state")
        return {}, [self._timed(lambda: observation_table(function(state), rows))]  # type: ignore[misc]

    def _outcomes(self, rows: int) -> list[tuple[int, int]]:
        return [(rows, self._action_width), (rows, self._width)]

    def _reward(self, states: Any, actions: Any, next_states: Any) -> tuple[dict[str, Any], Any]:
        action = actions.astype(self._action_type).reshape(len(actions), *self._action_shape)
        inputs = State(states, self._layout), action, State(next_states, self._layout)
        return self._timed(lambda: reward_parts(self._names["reward"](*inputs), len(actions)))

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


def _tables(values: Any, *shapes: tuple[int, int]) -> list[Any]:
    tables, start = [], 0
    for rows, width in shapes:
        tables.append(values[start : start + rows * width].reshape(rows, width))
        start += rows * width
    return tables


def _fault(error: BaseException) -> dict[str, Any]:
    if isinstance(error, BadOutput):
        return {"cause": error.cause, "message": error.message, "component": error.component}
    lines, trace = [], error.__traceback__
    while trace:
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
    if "truth value of an array" in message:
        message = "ValueError: `if`, `and`, `or`, `min` and `max` cannot test a whole batch. "
        message += "Use np.where, &, |, np.minimum and np.maximum."
    return {"cause": "error", "message": message, "lines": lines[-1:]}


def main() -> None:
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

    # No file can be opened later, so all that a program or NumPy may import is imported now.
    for name in (*allowed.MODULES, *allowed.LOADED_LATE):
        importlib.import_module(name)
    # BLAS takes its buffer on first use, and ends the process if it cannot.
    np.linalg.inv(np.eye(128) @ np.eye(128))
    setup, _ = wire.unpack(read)
    confine.die_with_parent(setup["lifeline"])
    warnings.simplefilter("ignore")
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


if __name__ == "__main__":
    main()
