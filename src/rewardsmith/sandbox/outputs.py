"""Converts what a reward or observation returned into finite float64 arrays, or says why not.

It also explains to a reward's author why a field does not exist. Runs in the child.
"""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from rewardsmith.sandbox.wire import MAX_COMPONENTS, MAX_NAME_CHARS, MAX_OBSERVATION

MAX_MAGNITUDE = 1e100
"""Beyond this, a learner's sums of squares come near overflow."""


class BadOutput(Exception):
    def __init__(self, cause: str, message: str, component: str | None = None) -> None:
        self.cause, self.message, self.component = cause, message, component


def reward_parts(result: Any, rows: int) -> tuple[dict[str, Any], Any]:
    """Named components, each of shape (rows,) or (), and the program's own total or None."""
    total = None
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        total = _per_row(result[0], rows, "The total", None)
        if not result[1]:
            return {"reward": total}, None
        result = result[1]
    if not isinstance(result, Mapping):
        if isinstance(result, tuple):
            raise BadOutput("shape", "reward returned a tuple. Return a dict of named components.")
        return {"reward": _per_row(result, rows, "The returned reward", None)}, None
    if not 1 <= len(result) <= MAX_COMPONENTS:
        raise BadOutput("shape", f"reward returned {len(result)} components. Return 1 to {MAX_COMPONENTS}.")
    for name in result:
        if not valid_name(name):
            raise BadOutput("shape", f"Name each component with one line of text, of 1 to {MAX_NAME_CHARS} characters.")
    return {str(k): _per_row(v, rows, f"Component {str(k)!r}", str(k)) for k, v in result.items()}, total


def valid_name(name: Any) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()


def observation_table(result: Any, rows: int) -> Any:
    """Shape (rows, n), from one array or a list or dict of them."""
    if isinstance(result, Mapping):
        result = list(result.values())
    pieces = []
    for piece in result if isinstance(result, list | tuple) else [result]:
        values = _numbers(piece, "The observation", None)
        if values.shape[:1] != (rows,):
            raise BadOutput(
                "shape",
                f"observation gave shape {values.shape} for {rows} states. The first axis must be the batch.",
            )
        pieces.append(values.reshape(rows, -1))
    size = sum(piece.shape[1] for piece in pieces)
    if not 1 <= size <= MAX_OBSERVATION:
        raise BadOutput("shape", f"observation gave {size} values per state. Give 1 to {MAX_OBSERVATION}.")
    return _finite(np.concatenate(pieces, axis=1), "The observation", None)


def _per_row(value: Any, rows: int, what: str, component: str | None) -> Any:
    values = _numbers(value, what, component)
    if values.shape not in ((), (rows,)):
        raise BadOutput(
            "shape",
            f"{what} has shape {values.shape} for {rows} transitions, but must have shape ({rows},). "
            "Reduce over every axis but the first, as in axis=1.",
            component,
        )
    return _finite(values, what, component)


def _numbers(value: Any, what: str, component: str | None) -> Any:
    try:
        values = np.asarray(value)
    except ValueError:
        raise BadOutput("shape", f"{what} holds arrays of unequal shapes.", component) from None
    if values.dtype.kind not in "biuf":
        found = values.dtype.name if isinstance(value, np.ndarray) else type(value).__name__
        raise BadOutput("shape", f"{what} must be an array of real numbers, but is {found}.", component)
    return values.astype(np.float64, copy=False)


def _finite(values: Any, what: str, component: str | None) -> Any:
    largest = np.abs(values).max()
    if not largest <= MAX_MAGNITUDE:
        found = "NaN" if np.isnan(largest) else f"infinite or beyond {MAX_MAGNITUDE:g}"
        raise BadOutput(
            "non_finite",
            f"{what} is {found} for some inputs. Guard logarithms, roots, divisions and exponentials.",
            component,
        )
    return values


_EARLIER = r"(?:last|prev|previous|old|past|prior)"
_EARLIER_VALUE = re.compile(rf"_?(?:{_EARLIER}_)+(\w+)|_?(\w+)_{_EARLIER}")


def missing_field_advice(name: str, fields: Collection[str], after_step: bool) -> str:
    """Sentences that follow "There is no field NAME.", ending with the list of fields.

    `after_step` is for the forms that get only the next state, such as Eureka's `compute_reward`.
    """
    earlier = _EARLIER_VALUE.fullmatch(name)
    subject = (earlier[1] or earlier[2]) if earlier else ""
    advice = ""
    if subject in ("action", "actions", "act"):
        given = "`last_actions`" if after_step else "`state.prev_action`"
        advice = f"The previous action is {given}. "
    elif subject:
        before = f"`state.{subject}`" if subject in fields else "what you compute from `state`"
        advice = f"In `def reward(state, action, next_state)`, the value before the step is {before}. "
    elif close := get_close_matches(name, fields, n=1):
        advice = f"Did you mean {close[0]!r}? "
    return f"{advice}The fields are {', '.join(fields)}."
