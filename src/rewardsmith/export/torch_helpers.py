# ruff: noqa: F821
"""What `numpy_to_torch` calls where torch has no function like NumPy's. An export copies those that it uses."""

from typing import Any

import torch

# The exported file defines these.
device: torch.device
dtype: torch.dtype


def as_float(values: Any) -> torch.Tensor:
    """A number, a mask or a list as a float tensor."""
    if isinstance(values, (list, tuple)):
        return torch.stack([as_float(each) for each in values])
    return torch.as_tensor(values, device=device, dtype=dtype)


def operand(values: Any) -> Any:
    """torch cannot subtract a mask or add a list, as NumPy can."""
    return values if isinstance(values, (int, float)) else as_float(values)


def np_array(values: Any, dtype: Any = None) -> torch.Tensor:
    """Whole numbers and flags stay so, because they may be indices."""
    if isinstance(values, (list, tuple)):
        return torch.stack([np_array(each, dtype) for each in values])
    found = torch.as_tensor(values, device=device, dtype=dtype)
    return (as_float(values) if found.is_floating_point() else found).clone()


def np_full(shape: Any, fill_value: Any, dtype: Any = None) -> torch.Tensor:
    return np_array(fill_value, dtype).expand(shape).clone()


def np_average(values: Any, dim: int, weights: Any = None) -> torch.Tensor:
    if weights is None:
        return as_float(values).mean(dim)
    values, weights = as_float(values).movedim(dim, -1), as_float(weights)
    weights = weights.movedim(dim, -1) if weights.ndim > 1 else weights
    return (values * weights).sum(-1) / weights.sum(-1)


def np_cbrt(values: Any) -> torch.Tensor:
    return as_float(values).sign() * as_float(values).abs() ** (1 / 3)


def np_cross(first: Any, second: Any, dim: int = -1) -> torch.Tensor:
    return torch.linalg.cross(*torch.broadcast_tensors(as_float(first), as_float(second)), dim=dim)


def np_flip(values: torch.Tensor, dim: int) -> torch.Tensor:
    return values.flip(dim)


def np_interp(x: Any, xp: Any, fp: Any) -> torch.Tensor:
    x, xp, fp = as_float(x), as_float(xp), as_float(fp)
    covered = ((x[..., None] - xp[:-1]) / xp.diff()).clamp(0, 1)
    return fp[0] + covered @ fp.diff()


def np_largest(arrays: Any) -> torch.Tensor:
    return as_float(arrays).amax(0)


def np_smallest(arrays: Any) -> torch.Tensor:
    return as_float(arrays).amin(0)


def np_median(values: Any, dim: int, keepdim: bool = False) -> torch.Tensor:
    return as_float(values).quantile(0.5, dim, keepdim)


def np_ptp(values: Any, dim: int, keepdim: bool = False) -> torch.Tensor:
    return as_float(values).amax(dim, keepdim) - as_float(values).amin(dim, keepdim)


def np_select(conditions: Any, choices: Any, default: Any = 0) -> torch.Tensor:
    chosen = as_float(default)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        chosen = torch.where(condition, as_float(choice), chosen)
    return chosen
