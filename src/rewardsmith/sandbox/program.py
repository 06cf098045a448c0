"""`Program` runs a reward's code in the sandbox, and gives its values as checked arrays."""

import ast
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rewardsmith.errors import RewardFault, SetupError
from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.sandbox import source, wire
from rewardsmith.sandbox.outputs import valid_name
from rewardsmith.sandbox.process import SandboxProcess, garbled, library_paths, over_limit

REMAINDER = "remainder"
_CAUSES = ("syntax", "signature", "forbidden", "error", "shape", "non_finite", "timeout", "memory")
_VARYING = re.compile(r" at 0x[0-9a-fA-F]+|(?<![\w.)\]])(?:/[^\s/'\"()]+){2,}")
_MAX_MESSAGE_CHARS = 2000


class Write(NamedTuple):
    """A place where a program changes an object that outlives the call."""

    line: int
    name: str
    fingerprint: str | None
    """Of the object's present contents. None if the write depends on the transition, and so surely keeps state."""


class Program:
    """A program running in a confined child process. Use it from one thread at a time.

    A fault of the code raises RewardFault, and a fault of the machine SetupError. It stays usable after either.
    """

    def __init__(self, code: str, task: TaskInfo, limits: Limits, *, allow_torch: bool = False) -> None:
        """`allow_torch` lets a plain `reward` import torch, as an export does."""
        self._limits, self._allow_torch, columns = limits, allow_torch, task.columns()
        self._fields = list(columns)
        self._width, self._action_width = sum(field.size for field in task.fields), task.action.size
        self._setup = {
            "fields": {f.name: (columns[f.name].start, columns[f.name].stop, f.shape) for f in task.fields},
            "action_shape": task.action.shape,
            "discrete": task.action.kind != "box",
        }
        self._process: SandboxProcess | None = None
        try:
            self.load(code)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process:
            self._process.close()

    @property
    def protections(self) -> tuple[str, ...]:
        """Which of `landlock`, `rlimits` and `seccomp` hold on this machine."""
        return self._ready().protections

    def load(self, code: str) -> None:
        """Swaps the program, keeping the child."""
        self._code, self._loaded = code, False
        self._names: list[str] = []
        self._remainder: str | None = None
        self._observation_size = 0
        self.stack: list[int] = []
        """The lines that were running at this program's latest fault. For an exception, the innermost comes first."""
        self.scalars: frozenset[str] = frozenset()
        """The components that the last call gave as one number for the whole batch."""
        self._ready()

    def components(self, batch: Transitions) -> dict[str, Array]:
        """Finite arrays of shape (B,) that sum to the reward. The first call fixes names and order."""
        starts = range(0, len(batch), wire.MAX_ROWS)
        chunks = [self._components(batch[start : start + wire.MAX_ROWS]) for start in starts]
        names = [*self._names, self._remainder] if self._remainder else self._names
        return {name: np.concatenate([np.empty(0), *(chunk[name] for chunk in chunks)]) for name in names}

    def watch(self, batch: Transitions) -> dict[str, int]:
        """The first line at which the program does each thing that `sandbox.watch` names, on a small batch."""
        process = self._ready()
        try:
            self._send_code(process, len(batch))
            seen = self._call(batch)[0].get("seen")
        finally:
            self._loaded = False
        if not (isinstance(seen, dict) and all(type(line) is int for line in seen.values())):
            raise self._garbled()
        return seen

    def writes(self, function: str = "reward") -> list[Write]:
        """Every write that `function` can reach, on any branch, in order of line. The function is not called."""
        request = {"do": "writes", "function": function, "code": self._code}
        match self._ask(self._ready(), request, [], 0)[0].get("writes"):
            case list(found) if all(map(_is_write, found)):
                return [Write(*each) for each in found]
        raise self._garbled()

    def trace(self, batch: Transitions, names: Sequence[str]) -> Any:
        """The operations by which a `reward` on tensors computes these components. They are not checked here."""
        process, request = self._ready(), {"do": "trace", "rows": len(batch), "names": names}
        arrays = [batch.state, batch.action, batch.next_state, *self._context(batch)]
        return self._ask(process, request, arrays, 0)[0].get("operations")

    def total(self, batch: Transitions) -> Array:
        """The reward, of shape (B,)."""
        return sum(self.components(batch).values(), np.zeros(len(batch)))

    def observe(self, rows: Array) -> Array:
        """The program's `observation` of one or more state rows, of shape (B, n)."""
        if len(rows) > wire.MAX_ROWS:
            starts = range(0, len(rows), wire.MAX_ROWS)
            return np.concatenate([self.observe(rows[start : start + wire.MAX_ROWS]) for start in starts])
        _expect(rows, self._width)
        request = {"do": "observe", "rows": len(rows), "first": not self._observation_size}
        _, values = self._ask(self._ready(), request, [rows], len(rows) * wire.MAX_OBSERVATION)
        size, rest = divmod(len(values), len(rows))
        if rest or not size:
            raise self._garbled()
        self._observation_size = self._observation_size or size
        if size != self._observation_size:
            message = "The observation's size changes between calls. Always give the same values."
            raise RewardFault("shape", message, source.line_of(self._tree, "observation"))
        return values.reshape(len(rows), size).copy()

    def expected(self, origins: Transitions, samples: Transitions, appended: Array | None = None) -> Array:
        """For each `state` x of `origins`, the mean reward of (x, action, next state) over `samples`.

        Each x keeps its start and history, except that the sample says whether the step terminates. `appended`, of
        shape (origins, samples, n), replaces the last n columns of each pair's next state. The result is (origins,).
        """
        _expect(origins.state, self._width)
        means = np.zeros(len(origins))
        for first in range(0, len(samples), wire.MAX_ROWS):
            some = samples[first : first + wire.MAX_ROWS]
            self._expect_outcomes(some)
            endings = [some.history[:, -1]] if self.reads_history and some.history is not None else []
            at_once = wire.MAX_ROWS if appended is None else wire.MAX_ROWS // len(some)
            for start in range(0, len(origins), at_once):
                rows = origins[start : start + at_once]
                last = [] if appended is None else [appended[start : start + at_once, first : first + len(some)]]
                request = {"do": "expected", "rows": len(rows), "samples": len(some)}
                calls = 1 + len(rows) // (wire.MAX_ROWS // len(some))
                arrays = [rows.state, some.action, some.next_state, *self._context(rows), *endings, *last]
                _, values = self._ask(self._ready(), request, arrays, len(rows), calls)
                if len(values) != len(rows):
                    raise self._garbled()
                means[start : start + len(rows)] += values * (len(some) / len(samples))
        return means

    def _call(self, batch: Transitions) -> tuple[dict[str, Any], Array]:
        _expect(batch.state, self._width)
        self._expect_outcomes(batch)
        process, request = self._ready(), {"do": "components", "rows": len(batch)}
        arrays = [batch.state, batch.action, batch.next_state, *self._context(batch)]
        return self._ask(process, request, arrays, len(batch) * (wire.MAX_COMPONENTS + 1))

    def _context(self, batch: Transitions) -> list[Array]:
        """The initial states and the history, as far as the code reads them."""
        tables = []
        for is_read, name, width in (
            (self.reads_start, "start", self._width),
            (self.reads_history, "history", self._action_width + 2),
        ):
            if is_read:
                if (table := getattr(batch, name)) is None:
                    raise SetupError(
                        f"The reward reads a state's {name}, but its caller gave Transitions without `{name}`."
                    )
                _expect(table, width)
                tables.append(table)
        return tables

    def _components(self, batch: Transitions) -> dict[str, Array]:
        rows, (reply, values) = len(batch), self._call(batch)
        names, scalars, has_total = reply.get("names"), reply.get("scalars"), reply.get("total") is True
        if not (_are_names(names) and _are_names(scalars) and names):
            raise self._garbled()
        if len(values) != rows * (len(names) + has_total):
            raise self._garbled()
        table = values.reshape(-1, rows)
        parts, first = dict(zip(names, table, strict=False)), not self._names
        self._names, self.scalars = self._names or names, frozenset(scalars or ())
        if changed := sorted(set(names) ^ set(self._names)):
            message = f"Component {changed[0]!r} comes and goes. Return the same components on every call."
            raise RewardFault("shape", message, source.line_of(self._tree, "reward", changed[0]))
        gap = np.zeros(rows)
        if has_total:
            gap = table[-1] - table[:-1].sum(axis=0)
            # Wide enough for the rounding of sums in float32.
            if first and (np.abs(gap) > 1e-6 * np.abs(table).sum(axis=0)).any():
                self._remainder = REMAINDER
                while self._remainder in parts:
                    self._remainder += "_"
        if self._remainder:
            parts[self._remainder] = gap
        elif has_total:
            # The names are fixed by now, and the total is what must be trained on.
            parts[self._names[-1]] = parts[self._names[-1]] + gap
        return parts

    def _expect_outcomes(self, batch: Transitions) -> None:
        _expect(batch.action, self._action_width)
        _expect(batch.next_state, self._width)

    def _ready(self) -> SandboxProcess:
        """The child, with the code loaded. It is started anew if it has ended or lacks a library."""
        if self._loaded and self._process and self._process.open:
            return self._process
        self._loaded = False
        self._tree: ast.Module = source.parse(self._code)
        source.enforce_rules(self._tree, self._fields, self._allow_torch)
        self.reads_start: bool = "start" not in self._fields and source.reads_start(self._tree)
        """Whether the code reads `state.start`. Only then are initial states sent to the child."""
        self.reads_history: tuple[str, ...] = source.history_read(self._tree, self._fields)
        """Which of `prev_action`, `step` and `terminated` it reads. With none, `Transitions.history` is not sent."""
        libraries = source.libraries(self._tree)
        if not (self._process and self._process.open and libraries <= self._process.libraries):
            self.close()
            paths = {library: library_paths(library) for library in sorted(libraries)}
            self._process = SandboxProcess(self._setup | {"libraries": paths}, self._limits)
        self._send_code(self._process, 0)
        self._loaded = True
        return self._process

    def _send_code(self, process: SandboxProcess, watched_rows: int) -> None:
        reads = {"start": self.reads_start, "history": bool(self.reads_history)}
        self._ask(process, {"do": "load", "code": self._code, "watch": watched_rows, **reads}, [], 0)

    def _ask(
        self, process: SandboxProcess, request: dict[str, Any], arrays: list[Array], max_values: int, calls: int = 1
    ) -> tuple[dict[str, Any], Array]:
        function = "observation" if request["do"] == "observe" else "reward"
        try:
            reply, values = process.ask(wire.pack(request, *arrays), max_values, calls)
        except RewardFault as fault:
            line = source.line_of(self._tree, function, cause="signature")
            raise RewardFault(fault.cause, fault.message, line) from None
        if "cause" in reply:
            raise self._fault(reply, function)
        if not np.isfinite(values).all():
            raise self._garbled()
        return reply, values

    def _fault(self, reply: dict[str, Any], function: str) -> RewardFault:
        cause, message, lines = reply["cause"], reply.get("message", ""), reply.get("lines", [])
        if cause not in _CAUSES or not isinstance(message, str) or not isinstance(lines, list):
            return self._garbled()
        self.stack = lines = [line for line in lines if type(line) is int and 0 < line <= self._code.count("\n") + 1]
        if cause in ("timeout", "memory"):
            self.close()
            line = source.loop_line(self._tree, lines) if cause == "timeout" else next(iter(lines), None)
            line = line or source.line_of(self._tree, function, cause="signature")
            return over_limit(cause, self._limits, line)
        line = lines[0] if lines else source.line_of(self._tree, function, reply.get("component"), cause)
        text = _VARYING.sub("", message[:_MAX_MESSAGE_CHARS])
        return RewardFault(cause, "".join(c if c.isprintable() else " " for c in text).strip(), line)

    def _garbled(self) -> RewardFault:
        self.close()
        return garbled()


def _are_names(names: Any) -> bool:
    plain = isinstance(names, list) and len(names) <= wire.MAX_COMPONENTS and all(map(valid_name, names))
    return plain and len(set(names)) == len(names)


def _is_write(found: Any) -> bool:
    match found:
        case [int(), str(name), str() | None]:
            return valid_name(name)
    return False


def _expect(table: Array, width: int) -> None:
    """A caller's mistake must not be recorded as the reward's."""
    if table.ndim != 2 or table.shape[1] != width:
        raise ValueError(f"Expected rows of {width} values, but got shape {table.shape}.")
