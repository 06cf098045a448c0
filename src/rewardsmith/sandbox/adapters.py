"""Wraps a per-transition, Eureka or IsaacLabEureka reward as a batched `reward(state, action, next_state)`.

Verification appends a call of these to the code. Stored rewards import this module by its path, and exports copy it.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np


def per_transition(
    function: Callable[..., Any], optional: Sequence[str] = (), keep_axis: bool = False
) -> Callable[..., Any]:
    """The batched reward that calls `function` on each row, as a batch of one if `keep_axis`.

    The components named in `optional` are 0 where they are left out.
    """

    def reward(state: Any, action: Any, next_state: Any) -> Any:
        totals, parts = np.zeros(len(action)), {name: np.zeros(len(action)) for name in optional}
        for row in range(len(action)):
            at = slice(row, row + 1) if keep_axis else row
            result = function(_Row(state, at), _row_of(action, at), _Row(next_state, at))
            paired = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
            total, named = result if paired else (result, result if isinstance(result, Mapping) else {})
            for name, value in named.items():
                if name not in parts:
                    parts[name] = np.zeros(len(action))
                parts[name][row] = _one_number(value)
            totals[row] = sum(parts[name][row] for name in named) if total is named else _one_number(total)
        return totals, parts

    return reward


def by_field_name(
    function: Callable[..., Any], dtype: Any = None, history: Mapping[str, str] | None = None
) -> Callable[..., Any]:
    """The batched reward that passes `function` the next state's fields and `actions`, by its parameters' names.

    A parameter `self` gets them as attributes, with `num_envs` and `device`, as in IsaacLabEureka. With a torch
    `dtype` they are tensors of that type, and so are the tensors that `function` makes itself.

    `history` says which of `prev_action`, `step` and `terminated` each further name stands for, such as `last_actions`.
    """
    names = list(inspect.signature(function).parameters)

    def reward(state: Any, action: Any, next_state: Any) -> Any:
        step = _NamedValues(action, next_state, dtype)
        for name, meant in (history or {}).items():
            # The next state's previous action is this step's own.
            setattr(step, name, _converted(getattr(state if meant == "prev_action" else next_state, meant), dtype))
        given = {name: getattr(step, name) for name in names if hasattr(step, name)}
        if "self" in names:
            given["self"] = step
        if dtype is None:
            return _as_columns(function(**given))
        import torch

        usual = torch.get_default_dtype()
        torch.set_default_dtype(dtype)
        try:
            return _as_columns(function(**given))
        finally:
            torch.set_default_dtype(usual)

    return reward


class _NamedValues:
    """The next state's fields and `actions`, each of shape (num_envs, ...). Tensors if there is a torch `dtype`."""

    def __init__(self, action: Any, next_state: Any, dtype: Any) -> None:
        self.__action, self.__next_state, self.__dtype = action, next_state, dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_NamedValues__"):
            raise AttributeError(name)
        others = {"actions": self.__action, "action": self.__action, "num_envs": len(self.__action), "device": "cpu"}
        value = getattr(self.__next_state, name, others[name]) if name in others else getattr(self.__next_state, name)
        return self.__dict__.setdefault(name, _converted(value, self.__dtype))


def _converted(value: Any, dtype: Any) -> Any:
    if dtype is None or not isinstance(value, np.ndarray):
        return value
    import torch

    return torch.tensor(value, dtype=dtype if value.dtype.kind == "f" else None)


class _Row:
    """One row of a batch of states."""

    def __init__(self, batch: Any, at: int | slice) -> None:
        self.__batch, self.__at = batch, at

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Row__"):
            raise AttributeError(name)
        value = getattr(self.__batch, name)
        return _row_of(value, self.__at) if isinstance(value, np.ndarray) else _Row(value, self.__at)


class _Single(np.ndarray):
    """One value in an array, which `float` and `math` take although NumPy's own arrays refuse."""

    def __float__(self) -> float:
        return float(self.item())


def _row_of(values: Any, at: int | slice) -> Any:
    row = values[at]
    return row.view(_Single) if row.ndim and row.size == 1 else row


def _one_number(value: Any) -> Any:
    if isinstance(value, float | int):
        return value
    values = np.asarray(value)
    if values.size != 1 or values.dtype.kind not in "biuf":
        found = f"an array of shape {values.shape}" if values.ndim else type(value).__name__
        raise ValueError(f"One transition must get one number as its reward, but got {found}.")
    return values.item()


def _as_columns(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(_as_columns, result))
    if isinstance(result, Mapping):
        return {name: _as_columns(part) for name, part in result.items()}
    values = result.detach().numpy() if hasattr(result, "detach") else result
    return values[:, 0] if np.shape(values)[1:] == (1,) else values
