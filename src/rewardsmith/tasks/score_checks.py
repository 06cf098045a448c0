"""Checks that a task's `success`, `score`, measures and updates judge each step alone, and always in the same way.

Random actions may never succeed, and a test that is wrong for a batch is then false everywhere. So each function is
also tried on made-up states, and with the outcomes of its comparisons scrambled.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array, Transitions
from rewardsmith.tasks.faults import BATCHED, TaskFault
from rewardsmith.tasks.history import History, Read

Fields = Mapping[str, Array]
"""A batch of states: each field by name, with the batch as its first axis."""

ROWS = 128
"""The most states in a batch that is compared with its rows."""
_ROUNDING_FLIPS = 2
"""Scrambled comparisons are so sensitive that float32's rounding errors may change a few."""
_UNREPEATABLE = (
    "differs between calls on the same states. It must not draw random numbers or remember earlier calls. "
    "For a counter or a timer, use `state.step` or a `Field(update=...)`."
)
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def check_task_functions(history: History, seen: Transitions) -> None:
    """Raises TaskFault for a function that is unfit. `seen` are steps that the environment really took."""
    task, read = history.task, history.reader(seen)
    if callable(task.success or task.score):
        history.scores(read, len(seen))
        if problem := _problem(history.raw_scores, history, read, len(seen)):
            raise TaskFault(f"The `{task.measure}` function's answer {problem}", str(task.measure))
    functions = [("update", name, history.update) for name, field in task.fields.items() if field.update]
    functions += [("measure", name, history.measure) for name in task.requirements]
    for argument, name, function in functions:
        if problem := _problem(partial(function, name), history, read, len(seen)):
            raise TaskFault(f"The answer of the `{argument}` of {name!r} {problem}", name, entry=True)


def fields_scored(history: History, seen: Transitions) -> set[str]:
    """The fields that the task's `success`, `score`, measures and updates read after or before these steps."""
    task, read, names = history.task, history.reader(seen), set()

    def noting(key: str) -> Array:
        names.add(key.rpartition(".")[2])
        return read(key)

    if callable(task.success or task.score):
        history.raw_scores(noting, len(seen))
    for name in task.requirements:
        history.measure(name, noting, len(seen))
    for name in task.fields.keys() - task.read_fields.keys():
        history.update(name, noting, len(seen))
    return names


def _problem(call: Callable[[Read, int], Array], history: History, read: Read, count: int) -> str | None:
    """How a function of `History` contradicts itself, as the end of a sentence. None if it does not."""
    seen = {name: read(name) for name in history.names if name in history.shapes}

    def noting(key: str) -> Array:
        return seen.setdefault(key, read(key)).copy()

    def function(fields: Fields) -> Array:
        return call(lambda key: fields[key].copy(), len(next(iter(fields.values()))))

    values = call(noting, count)
    some = _rows(seen, np.linspace(0, len(values) - 1, min(ROWS, len(values))).astype(int))
    problem = _inconsistency(function, some)

    made_up = _made_up_states(seen, np.random.default_rng(0))
    trials: list[tuple[Callable[[Fields], Array], Fields, int]] = [(function, made_up, 0)]
    trials += [(_scrambled(function, chance), some, _ROUNDING_FLIPS) for chance in (0.5, 0.9, 0.1)]
    for variant, fields, tolerated in trials:
        # The function need not accept a state that cannot occur.
        with suppress(TaskFault), np.errstate(all="ignore"):
            problem = problem or _inconsistency(variant, fields, tolerated)
    if not problem and _differences(values, function(seen)):
        problem = _UNREPEATABLE
    return problem


def _inconsistency(function: Callable[[Fields], Array], fields: Fields, tolerated: int = 0) -> str | None:
    """How more than `tolerated` of the function's answers contradict others, as the end of a sentence. Or None."""
    batch = function(fields)
    repeated = function(fields)
    alone = np.concatenate([function(_rows(fields, np.array([row]))) for row in range(len(batch))])
    if _differences(batch, repeated) or _differences(batch, function(fields)):
        return _UNREPEATABLE
    if _differences(batch, alone) > tolerated:
        return f"depends on the other states, or on earlier calls. {BATCHED} Its rows are not the steps of one episode."
    return None


def _differences(one: Array, other: Array) -> int:
    close = np.isclose(one, other, rtol=1e-4, atol=1e-6, equal_nan=True)
    return int(np.count_nonzero(~close.reshape(len(close), -1).all(axis=1)))


def _made_up_states(seen: Fields, rng: np.random.Generator) -> Fields:
    """`ROWS` states in which goals tend to be met: fields are rescaled, set to zero, or put close to each other."""
    count = len(next(iter(seen.values())))
    states = {}
    for name, values in seen.items():
        scales = rng.choice([0, 0.1, 1, 1, 3, 10, -3], ROWS).reshape(-1, *[1] * (values.ndim - 1))
        drawn = values[rng.integers(count, size=ROWS)]
        is_flag = np.isin(values, (0, 1)).all()
        states[name] = rng.integers(2, size=drawn.shape) if is_flag else scales * drawn
        states[name] = states[name].astype(values.dtype)
    pairs = [(one, other) for one, other in permutations(seen, 2) if seen[one].shape == seen[other].shape]
    for row in range(0, ROWS if pairs else 0, 2):
        for pair in rng.integers(len(pairs), size=rng.integers(1, 5)):
            one, other = pairs[pair]
            states[one][row] = states[other][row] + rng.choice([0, 0.01]) * rng.normal(size=seen[one].shape[1:])
    return states


def _scrambled(judge: Callable[[Fields], Array], chance: float) -> Callable[[Fields], Array]:
    """The function `judge`, but each comparison of numbers holds with about this chance, whatever its limit.

    The outcome is a fixed function of the two numbers, so a function that judges each state alone still does.
    """

    class Scrambling(np.ndarray[Any, Any]):
        def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
            inputs, keywords = _plain(inputs), _plain(keywords)
            is_comparison = ufunc in _COMPARISONS and method == "__call__" and not keywords
            if is_comparison and any(np.asarray(side).dtype.kind == "f" for side in inputs):
                # Smooth, so that the rounding errors by which a batch differs from its rows seldom change it.
                angle = 3000 * np.arcsinh(np.subtract(*inputs, dtype=np.float64)) + 1
                return marked(np.cos(angle) > np.cos(np.pi * chance))
            return marked(getattr(ufunc, method)(*inputs, **keywords))

        def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
            if function in (np.isclose, np.allclose):
                close = marked(np.abs(np.subtract(*_plain(arguments[:2])))) <= 0
                return close if function is np.isclose else close.all()
            return marked(function(*_plain(arguments), **_plain(keywords)))

        def __bool__(self) -> bool:
            raise ValueError("A scrambled comparison would send an `if` or `while` the wrong way.")

    def marked(value: Any) -> Any:
        return np.asarray(value).view(Scrambling) if isinstance(value, np.ndarray | np.generic) else value

    return lambda fields: judge({name: marked(values) for name, values in fields.items()})


def _plain(value: Any) -> Any:
    """With ordinary arrays in place of subclasses, also inside lists, tuples and dictionaries."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value] if isinstance(value, list) else tuple(map(_plain, value))
    return np.asarray(value) if isinstance(value, np.ndarray) else value


def _rows(fields: Fields, rows: Array) -> Fields:
    return {name: values[rows] for name, values in fields.items()}
