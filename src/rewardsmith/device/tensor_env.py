"""Steps a vector environment that uses tensors, and keeps its state rows and history on their device.

It mirrors `BatchedEnv` and `Tracker`, which do the same in NumPy. A row here ends before the requirements' measures.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypedDict

import torch
from torch import Tensor

from rewardsmith.device.graph import Graph
from rewardsmith.tasks.stepping import EnvInterfaceError, device_of
from rewardsmith.tasks.wrappers import FINAL_OBS_KEYS


class Layout(TypedDict):
    """Where a task's observations and fields are found."""

    observation: list[list[Any] | None]
    """The keys that lead to each part of the flat observation. None stands for one that the policy does not see."""
    observed: list[int]
    """What else the policy sees, as columns of a state row that is followed by the previous action and the step."""
    observation_size: int
    """Of both together."""
    fields: list[tuple[str, Any, Any]]
    """For each field of the environment: ("get", name, ()), ("info", key, default) or ("obs", keys, columns)."""
    initial: Any
    """The running fields' initial values, as one row."""
    success: str | None
    """The key of `info` that holds the success flag."""
    low: Any
    high: Any
    """The actions' bounds."""
    limit: int
    """The steps after which a training episode is truncated."""


class TensorStep(NamedTuple):
    """One simulator step. Each tensor has a row for each copy."""

    actions: Tensor
    next_states: Tensor
    """The fields that are read from the environment. At an ending, those of the episode's true last state."""
    starts: Tensor
    """The same for the initial state of the episode that the copy is in after the step."""
    reference: Tensor
    success: Tensor
    terminated: Tensor
    truncated: Tensor
    ended: Tensor
    """Terminated, truncated, or at our own limit."""


class TensorEnv:
    """`values` gives what each field's `get` returns now. `running_fields` are the operations that update those."""

    def __init__(
        self, env: Any, values: Callable[[], Mapping[str, Any]], layout: Layout, running_fields: list[Any] | None
    ) -> None:
        self._env, self._values, self._layout, self.num_envs = env, values, layout, env.num_envs
        self.device = device_of(env.reset(seed=0)[0])
        if self.device is None:
            raise EnvInterfaceError("tensors")
        self._update = Graph(running_fields, self.device) if running_fields else None
        self._initial = self._floats(layout["initial"]).expand(self.num_envs, -1)
        self._low, self._high = self._floats(layout["low"]), self._floats(layout["high"])
        self._action_type = getattr(torch, env.single_action_space.dtype.name)
        self._observed = torch.tensor(layout["observed"], dtype=torch.long, device=self.device)
        self._fields = [
            (source, key, torch.as_tensor(detail, device=self.device)) for source, key, detail in layout["fields"]
        ]

    def restart(self, seed: int, whole: int) -> Tensor:
        """Resets every copy, and gives the fields. After the first `whole` copies, first episodes are cut at random.

        Otherwise all copies would be at the same point of their episodes, and each update would see only that point.
        """
        self._obs, info = self._env.reset(seed=seed)
        self._own_starts = self._read(self._obs, info)
        self._states = self._starts = torch.cat([self._own_starts, self._initial], 1)
        self._past = self._low.new_zeros(self.num_envs, len(self._low) + 1)
        """The previous action, and the steps so far."""
        self._limits = torch.randint(1, self._layout["limit"] + 1, (self.num_envs,), device=self.device)
        self._limits[:whole] = self._layout["limit"]
        return self._own_starts

    def observations(self) -> Tensor:
        """What the policy sees: the flat observation, and then any running fields and history."""
        parts = [
            self._low.new_ones(self.num_envs, 1) if keys is None else self._part(self._obs, keys)
            for keys in self._layout["observation"]
        ]
        if len(self._observed):
            parts.append(torch.cat([self._states, self._past], 1)[:, self._observed])
        return torch.cat([part.float() for part in parts], 1)

    def step(self, outputs: Tensor) -> tuple[TensorStep, tuple[Tensor, ...]]:
        """Acts on the policy's outputs, whose -1 and 1 are the actions' bounds, and resets the copies that end.

        It also gives the five tables of `Transitions`, for a `Graph`.
        """
        actions = torch.lerp(self._low, self._high, (outputs.double().clamp(-1, 1) + 1) / 2)
        own, reference, success, terminated, truncated = self._simulate(actions)
        states, history = self._states, torch.cat([self._past, terminated[:, None]], 1)
        self._states = torch.cat([own, states[:, own.shape[1] :]], 1)
        if self._update:
            self._states = torch.cat([own, self._update(states, actions, self._states, self._starts, history)], 1)
        transition = states, actions, self._states, self._starts, history
        self._past = torch.cat([actions, self._past[:, -1:] + 1], 1)
        ended = terminated | truncated | (self._past[:, -1] >= self._limits)
        if ended.any():
            self._reset(ended)
        return TensorStep(actions, own, self._own_starts, reference, success, terminated, truncated, ended), transition

    def _simulate(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The `next_states`, `reference`, `success`, `terminated` and `truncated` of a `TensorStep`."""
        native = actions.to(self._action_type, copy=True).reshape(-1, *self._env.single_action_space.shape)
        self._obs, *outcome, info = self._env.step(native)
        reference, terminated, truncated = (self._floats(each).reshape(-1) for each in outcome)
        terminated, truncated = terminated != 0, truncated != 0
        own, success = self._read(self._obs, info), self._success(info)
        final_obs = next((info[key] for key in FINAL_OBS_KEYS if key in info), None)
        if final_obs is not None:  # The simulator has already reset the copies that ended.
            was_reset, final_info = terminated | truncated, info.get("final_info", {})
            own = torch.where(was_reset[:, None], self._read(final_obs, final_info), own)
            success = torch.where(was_reset, self._success(final_info), success)
        return own, reference, success, terminated, truncated

    def _reset(self, copies: Tensor) -> None:
        self._obs, info = self._env.reset(seed=None, options={"reset_mask": copies.clone()})
        rows = copies[:, None]
        self._own_starts = torch.where(rows, self._read(self._obs, info), self._own_starts)
        self._starts = torch.cat([self._own_starts, self._initial], 1)
        self._states = torch.where(rows, self._starts, self._states)
        self._past = self._past.masked_fill(rows, 0)
        self._limits = self._limits.masked_fill(copies, self._layout["limit"])

    def _read(self, obs: Any, info: Mapping[str, Any]) -> Tensor:
        """The fields that come from the environment, as new rows."""
        values, columns = self._values(), []
        for source, key, detail in self._fields:
            if source == "obs":
                columns.append(self._part(obs, key).index_select(1, detail))
            elif source == "info":
                columns.append(self._from_info(info, key, detail))
            else:
                columns.append(self._floats(values[key]).reshape(self.num_envs, -1))
        return torch.cat(columns, 1).double()

    def _success(self, info: Mapping[str, Any]) -> Tensor:
        return self._from_info(info, self._layout["success"], self._low.new_zeros(1))[:, 0]

    def _from_info(self, info: Mapping[str, Any], key: str | None, default: Tensor) -> Tensor:
        if key is None or key not in info:
            return default.expand(self.num_envs, -1)
        values = self._floats(info[key]).reshape(-1, len(default)).expand(self.num_envs, -1)
        if f"_{key}" in info:  # Gymnasium's mask of the copies that report the key.
            return torch.where(self._floats(info[f"_{key}"])[:, None] != 0, values, default)
        return values

    def _part(self, obs: Any, keys: list[Any]) -> Tensor:
        return reduce(getitem, keys, obs).reshape(self.num_envs, -1)

    def _floats(self, values: Any) -> Tensor:
        """A copy, because a simulator overwrites its buffers."""
        return torch.asarray(values, dtype=torch.float64, device=self.device, copy=True)
