"""In the sandbox's child: calls a reward on tensors once, and lists the torch operations that it performs.

The list is plain data, which `device.graph` checks and runs. So the reward's code never leaves the sandbox.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class _Recorder(TorchDispatchMode):
    """Tensors are numbered in order: the inputs, and then each operation's results."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.operations: list[Any] = []
        self._tensors = list(inputs)  # They are kept, so that no other gets the same id.
        self._numbers = {id(tensor): number for number, tensor in enumerate(inputs)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler on the first call, when no file can be opened."""
        return False

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        keywords = {name: self._encoded(value) for name, value in kwargs.items()}
        # `torch.tensor(...)` appears as `lift_fresh` of a constant, and each run needs a copy of its own.
        self.operations.append([function.__name__.replace("lift_fresh", "clone"), self._encoded(args), keywords])
        result = function(*args, **kwargs)
        for tensor in result if isinstance(result, list | tuple) else [result]:
            self._numbers[id(tensor)] = len(self._tensors)
            self._tensors.append(tensor)
        return result

    def _encoded(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if id(value) in self._numbers:
                return {"tensor": self._numbers[id(value)]}
            return {"constant": value.tolist(), "dtype": str(value.dtype)}
        if isinstance(value, list | tuple):
            return [self._encoded(each) for each in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return {"option": str(value)}
        return value


class _State:
    """A batch of states. Only the values that the reward reads are computed, and so become operations."""

    def __init__(self, rows: torch.Tensor, layout: dict[str, Any], **history: Callable[[], Any]) -> None:
        self._rows, self._layout, self._history = rows, layout, history

    def __getattr__(self, name: str) -> Any:
        if name in self._layout:
            start, stop, shape = self._layout[name]
            return self.__dict__.setdefault(name, self._rows[:, start:stop].reshape(-1, *shape))
        if name not in self._history:
            raise AttributeError(name)
        return self.__dict__.setdefault(name, self._history[name]())


def operations_of(
    reward: Callable[..., Any], names: list[str], tables: list[Any], layout: dict[str, Any], action_shape: list[int]
) -> list[Any]:
    """The operations that lead from the five tables of `Transitions` to the components, of shape (rows, names)."""
    inputs = [torch.tensor([] if table is None else table) for table in tables]
    states, actions, next_states, starts, history = inputs

    def components() -> torch.Tensor:
        action = actions.reshape(-1, *action_shape)
        initial: dict[str, Callable[[], Any]] = {
            "prev_action": lambda: torch.zeros_like(action),
            "step": lambda: torch.zeros(len(action), dtype=torch.long),
            "terminated": lambda: torch.zeros(len(action), dtype=torch.bool),
        }
        start = _State(starts, layout, **initial)
        state = _State(
            states,
            layout,
            start=lambda: start,
            prev_action=lambda: history[:, :-2].reshape(action.shape),
            step=lambda: history[:, -2].long(),
            terminated=initial["terminated"],
        )
        next_state = _State(
            next_states,
            layout,
            start=lambda: start,
            prev_action=lambda: action,
            step=lambda: history[:, -2].long() + 1,
            terminated=lambda: history[:, -1] != 0,
        )
        parts = reward(state, action, next_state)
        return torch.stack([parts[name] for name in names], dim=1)

    components()  # The first call makes the reward's constants, which need not be made again at every step.
    with _Recorder(inputs) as recorder:
        components()
    return recorder.operations
