"""`Requirement`: a limit that an episode must keep, such as a mean speed error of at most 0.25 m/s."""

import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from rewardsmith.errors import nearest

REDUCTIONS: dict[str, Callable[[Any], Any]] = {
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "sum": np.sum,
    "last": lambda values: values[-1],
}


@dataclass(frozen=True)
class Requirement:
    """Measures every step of an episode, and limits one number made of those values. Give `min`, `max` or both."""

    measure: Callable[..., Any]
    """A batched function of `state`, the state after the step, or of `state, action, next_state`."""
    over: str | Callable[[Any], Any] = "mean"
    """mean, max, min, sum or last; or a function from one episode's values, of shape (steps,), to a number."""
    _: KW_ONLY
    min: float | None = None
    max: float | None = None
    unit: str = ""
    doc: str = ""

    @cached_property
    def takes_transition(self) -> bool:
        return not accepts(self.measure, 1)

    def meets(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def problem(self) -> str | None:
        """What is wrong with the arguments, as the end of a sentence about the requirement."""
        if not (accepts(self.measure, 1) or accepts(self.measure, 3)):
            return "needs a `measure` that is a function of (state), or of (state, action, next_state)."
        if not (self.over in REDUCTIONS if isinstance(self.over, str) else accepts(self.over, 1)):
            return (
                f"has over={self.over!r:.80}. It must be {', '.join(REDUCTIONS)}, or a function of one episode's "
                f"values. {nearest(str(self.over), REDUCTIONS)}"
            )
        if self.min is None and self.max is None:
            return "has no limit. Give `min`, `max` or both, as in Requirement(measure, max=0.25)."
        for name, limit in (("min", self.min), ("max", self.max)):
            if limit is not None and not (isinstance(limit, Real) and math.isfinite(limit)):
                return f"has {name}={limit!r:.80}. A limit must be one finite number. Leave it out for no limit."
        if self.min is not None and self.max is not None and self.min > self.max:
            return f"has min={self.min} above max={self.max}, so nothing can meet it. Swap them."
        return None


def accepts(function: Any, arguments: int) -> bool:
    """Whether it is a function that can be called with this many arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions, such as `max`, have no signature.
        return arguments == 1
    return True
