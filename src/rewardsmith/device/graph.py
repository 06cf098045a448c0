"""Runs the list of tensor operations that `sandbox.trace` made of a reward, on any device.

The list comes from untrusted code. Only the operations below can be named in it, and each only computes on tensors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

_ALLOWED = """
    _to_copy clone copy detach alias fill zero scalar_tensor arange linspace eye zeros ones full zeros_like ones_like
    full_like new_zeros new_ones new_full view _unsafe_view expand permute transpose t squeeze unsqueeze select slice
    diagonal unbind split split_with_sizes cat stack repeat roll flip index index_put index_select gather masked_fill
    sum mean prod std var all any amax amin max min argmax argmin count_nonzero cumsum cumprod sort topk median
    logsumexp _softmax linalg_vector_norm linalg_cross linalg_inv_ex _linalg_check_errors _linalg_det mm bmm mv dot
    floor_divide
""".split()  # noqa: SIM905
"""Beside these and their in-place forms, the operations that torch tags as pointwise, such as `add` and `exp`."""
_TYPES = (torch.bool, torch.int32, torch.int64, torch.float32, torch.float64)
_OPTIONS = {str(each): each for each in (*_TYPES, torch.strided, torch.preserve_format, torch.contiguous_format)}


class ForbiddenOperation(Exception):
    """Its argument is the operation's name."""


class _Tensor(NamedTuple):
    """Stands for an input, or for the result of an earlier operation."""

    number: int


class Graph:
    """A function of the five tables of `Transitions`, as float64 tensors with as many rows as it was traced with."""

    def __init__(self, operations: list[Any], device: torch.device) -> None:
        """Raises ForbiddenOperation, or any other exception if the list is malformed."""
        self._device = device
        self._operations = [
            (_allowed(name), self._decoded(args), {key: self._decoded(value) for key, value in keywords.items()})
            for name, args, keywords in operations
        ]

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        tensors = [each.clone() for each in inputs]  # An in-place operation must not change the training's state.

        def filled(args: list[Any]) -> list[Any]:
            return [tensors[a.number] if type(a) is _Tensor else filled(a) if type(a) is list else a for a in args]

        for function, args, keywords in self._operations:
            result = function(*filled(args), **keywords)
            tensors += result if isinstance(result, (list, tuple)) else [result]
        return tensors[-1]

    def _decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._decoded(each) for each in value]
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return _Tensor(int(value["tensor"]))
        if "constant" in value:
            dtype: Any = _OPTIONS[value["dtype"]]
            return torch.tensor(value["constant"], dtype=dtype, device=self._device)
        return self._device if value["option"] == "cpu" else _OPTIONS[value["option"]]


def _allowed(name: str) -> Any:
    """The operation of a name such as `add.Tensor`."""
    family, overload = name.split(".")
    overloads = getattr(torch.ops.aten, family)
    if overload not in overloads.overloads():
        raise ForbiddenOperation(name)
    function = getattr(overloads, overload)
    if family.removesuffix("_") not in _ALLOWED and torch.Tag.pointwise not in function.tags:
        raise ForbiddenOperation(family)
    return function
