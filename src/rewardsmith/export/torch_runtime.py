# ruff: noqa: F821
"""The functions that a torch export offers. They are copied as text, and not run here."""

from collections.abc import Callable
from typing import Any

import torch

# The exported file defines these.
build: Callable[[torch.device, torch.dtype], Callable[..., Any]]
COMPONENTS: tuple[str, ...]
SHAPES: dict[str, tuple[int, ...]]
WEIGHTED: tuple[str, ...]
SCHEDULE: tuple[tuple[float, ...], ...]


def reward(state: Any, action: torch.Tensor, next_state: Any) -> dict[str, torch.Tensor]:
    """The components by name, each of shape (B,), on the inputs' device and of their type. Train on their sum."""
    inputs = [*(getattr(next_state, name, action) for name in SHAPES), action]
    dtype = next((each.dtype for each in inputs if each.is_floating_point()), torch.float32)
    action = action.to(dtype if action.is_floating_point() else torch.long, copy=True)
    result = build(action.device, dtype)(State(state, dtype), action, State(next_state, dtype))

    def column(values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=action.device, dtype=dtype).reshape(-1).expand(len(action))

    total, parts = result if isinstance(result, tuple) else (None, result)
    parts = {name: column(part) for name, part in (parts if isinstance(parts, dict) else {"reward": parts}).items()}
    if total is not None:  # What the total holds beyond the other components belongs to the last.
        parts[COMPONENTS[-1]] = column(total) - sum(parts[name] for name in COMPONENTS[:-1])
    return parts


class State:
    """Copies each value as it is read, so that the reward cannot write to the simulator's tensors."""

    def __init__(self, given: Any, dtype: torch.dtype) -> None:
        self._given, self._dtype = given, dtype

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._given, name)
        if not torch.is_tensor(value):
            return State(value, self._dtype)
        return value.to(self._dtype if name in SHAPES or value.is_floating_point() else value.dtype, copy=True)


def weights_at(progress: float) -> dict[str, float]:
    """The factors and the alive bonus after this share of a training, from 0 to 1. The last row holds beyond 1."""
    row = next((row for row in SCHEDULE if progress < row[0]), SCHEDULE[-1])
    return dict(zip(WEIGHTED, row[1:], strict=True))


def steered_reward(state: Any, action: torch.Tensor, next_state: Any, progress: float) -> dict[str, torch.Tensor]:
    """The components times `weights_at(progress)`, and the alive bonus."""
    parts = reward(state, action, next_state)
    ones = torch.ones_like(parts[COMPONENTS[0]])
    return {name: weight * parts.get(name, ones) for name, weight in weights_at(progress).items()}
