"""The other interpreter's side of a `vector_env`: it calls the vector environment, and packs whole batches.

It needs only Python 3.8 and NumPy there. The parent imports `pack` and `unpack`.
"""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from rewardsmith.tasks.stepping import EnvInterfaceError, device_of
from rewardsmith.tasks.wrappers import FINAL_OBS_KEYS, without_scalers


def pack(value: Any) -> bytes:
    """Dictionaries, tuples and lists of arrays, tensors and JSON's values: a line of JSON, then the arrays' bytes."""
    buffers: list[bytes] = []

    def described(part: Any) -> Any:
        if hasattr(part, "detach"):
            part = part.detach().cpu().numpy()
        if isinstance(part, Mapping):
            return {"dict": [[key, described(each)] for key, each in part.items()]}
        if isinstance(part, tuple):
            return {"tuple": [described(each) for each in part]}
        if isinstance(part, list) or str(getattr(part, "dtype", "")) == "object":
            return [described(each) for each in part]
        if hasattr(part, "__array__"):
            array = np.asarray(part)
            buffers.append(array.tobytes())
            return {"array": array.shape, "dtype": array.dtype.str, "bytes": array.nbytes}
        return part

    return b"".join([json.dumps(described(value)).encode(), b"\n", *buffers])


def unpack(body: bytes) -> Any:
    at = body.index(b"\n") + 1

    def rebuilt(found: dict[str, Any]) -> Any:
        nonlocal at
        if "array" not in found:
            return dict(found["dict"]) if "dict" in found else tuple(found["tuple"])
        at += found["bytes"]
        return np.frombuffer(body[at - found["bytes"] : at], found["dtype"]).reshape(found["array"]).copy()

    return json.loads(body[:at], object_hook=rebuilt)


class WorkerVectorEnv:
    """Each public method answers the request of its name. `setup` is that of `simulator.worker_for`."""

    def __init__(self, task: Any, num_envs: int, setup: dict[str, Any]) -> None:
        self._getters = {name: task.fields[name].get for name, key in setup["readers"] if not key}
        self._keys = {setup["success"], *(key for _, key in setup["readers"])} - {None}
        self._device: Any = None
        self._is_mjlab = bool(task.mjlab)
        self._notes: list[str] = []
        if self._is_mjlab:
            from rewardsmith.tasks.bridge.mjlab_env import MjlabEnv

            render_mode = "rgb_array" if setup["render"] else None
            self.env: Any = MjlabEnv(task.mjlab, num_envs, render_mode, self._read, **task.env_kwargs)
            return
        factory, options = task.vector_env, dict(task.env_kwargs)
        if setup["render"] and "render_mode" in inspect.signature(factory).parameters:
            options["render_mode"] = "rgb_array"
        self.env, self._notes = without_scalers(factory(num_envs, **options))
        if setup["render"] and "render_mode" not in options:
            for each in getattr(self.env.unwrapped, "envs", [self.env]):
                each.unwrapped.render_mode = "rgb_array"

    def describe(self, space_as_json: Callable[[Any], Any]) -> dict[str, Any]:
        env = self.env
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(env, name, None) is None:
                raise EnvInterfaceError("vector", found=type(env).__name__, lacks=name)
        is_before_1 = getattr(sys.modules.get("gymnasium"), "__version__", "").startswith("0.")
        declared = getattr(env, "metadata", {}).get("autoreset_mode", "SameStep" if is_before_1 else "NextStep")
        mode = getattr(env.unwrapped, "autoreset_mode", declared)
        specs = [getattr(each, "spec", None) for each in (env.unwrapped, *getattr(env.unwrapped, "envs", ())[:1])]
        return {
            "num_envs": int(env.num_envs),
            "observation": space_as_json(env.single_observation_space),
            "action": space_as_json(env.single_action_space),
            "mode": getattr(mode, "value", mode),
            "limit": next(filter(None, (getattr(spec, "max_episode_steps", None) for spec in specs)), None),
            "notes": self._notes,
        }

    def reset(self, seed: Any, mask: Any) -> Any:
        options = {} if mask is None else {"options": {"reset_mask": self._native(mask)}}
        obs, info = self.env.reset(seed=seed, **options)
        self._device = device_of(obs)
        return (obs, self._needed(info)), self._values()

    def step(self, actions: Any) -> Any:
        *outcome, info = self.env.step(self._native(actions))
        return (*outcome, self._needed(info)), self._values()

    def render(self) -> Any:
        copies = getattr(self.env.unwrapped, "envs", None)
        return copies[0].render() if copies else self.env.render()

    def open_trainer(self, setup: dict[str, Any]) -> None:
        self._trainer = import_module("rewardsmith.device.trainer").Trainer(self.env, self._values, setup)

    def train(self, method: str, *arguments: Any) -> Any:
        return getattr(self._trainer, method)(*arguments)

    def _native(self, values: Any) -> Any:
        return values if self._device is None else import_module("torch").as_tensor(values, device=self._device)

    def _values(self) -> dict[str, Any]:
        return self.env.values if self._is_mjlab else self._read(self.env.unwrapped)

    def _read(self, env: Any) -> dict[str, Any]:
        """What each field's `get` gives."""
        values = {}
        for name, get in self._getters.items():
            try:
                values[name] = get(env)
            except Exception as error:
                raise EnvInterfaceError("field", field=name) from error
        return values

    def _needed(self, info: Any) -> dict[str, Any]:
        """`info` with None for all that the task does not read. The keys stay, for the message about a misspelt one."""
        if not isinstance(
            info, Mapping
        ):  # Before Gymnasium 1.0, `final_info` holds a dictionary or None for each copy.
            each_copy = [each or {} for each in info]
            info = {key: [each.get(key) for each in each_copy] for key in set().union(*each_copy)}
            info.update({f"_{key}": np.array([key in each for each in each_copy]) for key in list(info)})
        needed: dict[str, Any] = {str(key): None for key in info}
        for key, value in info.items():
            if key in FINAL_OBS_KEYS:
                needed[FINAL_OBS_KEYS[0]] = value
            elif key == "final_info":
                needed[key] = self._needed(value)
            elif key in self._keys or (str(key).startswith("_") and key[1:] in self._keys):
                needed[key] = _without_gaps(value)
        return needed


def _without_gaps(values: Any) -> Any:
    """Zeros in place of the None of each copy that did not report a key of `info`."""
    if not (isinstance(values, list) or str(getattr(values, "dtype", "")) == "object"):
        return values
    zeros = np.zeros_like(next((each for each in values if each is not None), 0))
    return np.array([zeros if each is None else each for each in values])
