"""Resets and steps one environment, obeying its action masks and undoing the resets that it makes by itself.

Other interpreters run this file too, with Python 3.8.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from rewardsmith.tasks.wrappers import RESTORED, class_names, layers, same_values, with_final_obs

NO_BOUND = 1e8
"""A bound this large, such as the largest float32, only stands for the lack of one."""
SEARCH_STEPS = 1000
"""The most random steps spent looking for a key of `info` that the first step lacks."""

_MASK_KEYS = ("action_mask", "action_masks")
_MASK_METHODS = (*_MASK_KEYS, "valid_action_mask", "get_action_mask")


class EnvInterfaceError(Exception):
    """The environment does not give what the task needs. `faults.interface_fault` puts the details into words."""

    def __init__(self, what: str, **details: Any) -> None:
        super().__init__(what)
        self.details = {"what": what, **details}

    def __str__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.details.items())


def native_action(action: Any, shape: Any, dtype: Any) -> Any:
    """A flat array as a space of that shape and type holds it. Casting alone would truncate 0.9 to 0."""
    return (action if dtype.kind == "f" else action.round()).reshape(shape).astype(dtype)


def device_of(obs: Any) -> Any:
    """Where an observation's tensors live. None if it holds NumPy arrays."""
    if isinstance(obs, (Mapping, tuple)):
        return device_of(next(iter(obs.values() if isinstance(obs, Mapping) else obs)))
    return obs.device if hasattr(obs, "detach") else None


def is_flag(value: Any) -> bool:
    """Whether a value of `info` can stand for success. A distance, -1, NaN or "False" would all count as true."""
    values = np.asarray(value)
    return values.size == 1 and values.dtype.kind in "biuf" and values.item() in (0, 1)


class EnvDriver:
    """Has Gymnasium's `reset` and `step`. A step that ends an episode always describes that episode's last state.

    `getters` are the fields' `get` functions by name. `reads_obs` and `reads_info` say what else the task reads.
    """

    def __init__(
        self, env: Any, getters: Mapping[str, Callable[[Any], Any]], *, reads_obs: bool, reads_info: bool
    ) -> None:
        self.env, self._base = env, env.unwrapped
        self._getters, self._reads_obs, self._reads_info = getters, reads_obs, reads_info
        self.final_values: dict[str, Any] = {}
        """What the getters gave just before the last step reset the environment. Empty if it did not."""
        self.usual: Mapping[str, str] = {}
        """By field, the keys of `info` that every step must report, because no value could stand in for them."""
        self._own_reset: Any = None
        # One copy of a vector environment must act as all of them do, and there no mask is applied.
        has_masks = class_names(env.action_space) & _ActionMasks.SPACES and "SingleCopy" not in class_names(self._base)
        self._masks = _ActionMasks(env) if has_masks else None

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.final_values = {}
        start = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], Mapping)):
            raise EnvInterfaceError("old", found="its `reset` must return (observation, info)")
        if self._masks:
            self._masks.update(*start)
        return start

    def step(self, action: Any) -> Any:
        """An action that the environment's mask forbids is replaced by the allowed one with the nearest number."""
        self.final_values, self._own_reset = {}, None
        if self._masks:
            action = self._masks.allowed(action)
        # For the length of this step, the environment's calls of its own `reset` come to us first.
        attributes, self._real_reset = vars(self._base), self._base.reset
        shadowed = attributes.get("reset")
        attributes["reset"] = self._reset_within_step
        try:
            step = self.env.step(action)
        finally:
            del attributes["reset"]
            if shadowed is not None:
                attributes["reset"] = shadowed
        if not (isinstance(step, tuple) and len(step) == 5 and isinstance(step[4], (dict, Mapping))):
            wanted = "its `step` must return (observation, reward, terminated, truncated, info)"
            raise EnvInterfaceError("old", found=wanted)
        if step[2] or step[3]:
            step = with_final_obs(step)
            self._check_last_step(step[0], step[4])
        else:
            self.final_values = {}
        for name, key in self.usual.items():
            if key not in step[4]:
                raise EnvInterfaceError("gone", field=name, key=key)
        if self._masks:
            self._masks.update(step[0], step[4])
        return step

    def _reset_within_step(self, *arguments: Any, **keywords: Any) -> Any:
        if self._own_reset is None:
            self.final_values = {name: np.array(get(self._base), np.float64) for name, get in self._getters.items()}
        self._own_reset = self._real_reset(*arguments, **keywords)
        return self._own_reset

    def _check_last_step(self, obs: Any, info: Mapping[str, Any]) -> None:
        """Raises if the environment reset itself, and something that the task reads shows the next episode."""
        if self._own_reset is None:
            if RESTORED in info and self._getters:
                raise EnvInterfaceError("reset", found="`get`")
            return
        first_obs, first_info = self._own_reset
        if self._reads_obs and RESTORED not in info and same_values(obs, first_obs):
            raise EnvInterfaceError("reset", found="the observation")
        if self._reads_info and info is first_info:
            raise EnvInterfaceError("reset", found="`info`")

    def first_step(self) -> Any:
        """What `reset` and then one seeded random `step` return. Some keys appear in `info` only after a step."""
        try:
            start = self.reset(seed=0)
        except TypeError as error:
            if "reset()" in str(error) and "keyword argument" in str(error):
                raise EnvInterfaceError("old", found="its `reset` must take `seed` and `options`") from None
            raise
        self.env.action_space.seed(0)
        return start, self.step(self._random_action())

    def find_info(self, keys: Iterable[str], episode_steps: int) -> dict[str, Any]:
        """A value of each key of `info`, from random steps that go on until all have appeared or `SEARCH_STEPS`."""
        wanted, found = set(keys), {}
        steps = episode_steps
        for count in range(SEARCH_STEPS if wanted else 0):
            if steps == episode_steps:
                self.reset(seed=count)
                steps = 0
            if steps % 8 == 0:  # An action that is held gets further than independent ones.
                action = self._random_action()
            *_, terminated, truncated, info = self.step(action)
            steps = episode_steps if terminated or truncated else steps + 1
            found.update({key: info[key] for key in wanted if key in info})
            if len(found) == len(wanted):
                break
        return found

    def _random_action(self) -> Any:
        space = self.env.action_space
        action = space.sample()
        if hasattr(space, "high"):
            action[space.high >= NO_BOUND] = 1
            action[space.low <= -NO_BOUND] = 0
        return action


class _ActionMasks:
    """Reads the allowed actions from a method such as `action_masks()`, from `info` or from a Dict observation."""

    SPACES = frozenset(("Discrete", "MultiDiscrete", "MultiBinary"))

    def __init__(self, env: Any) -> None:
        space = env.action_space
        self._is_discrete = "Discrete" in class_names(space)
        if "MultiBinary" in class_names(space):
            self._sizes = np.full(space.shape, 2).ravel()
        else:
            self._sizes = np.ravel(space.n if self._is_discrete else space.nvec)
        self._starts = np.broadcast_to(np.ravel(getattr(space, "start", 0)), self._sizes.shape)
        providers = [
            (layer, name)
            for layer in layers(env)
            for name in _MASK_METHODS
            if (name in vars(layer) or hasattr(type(layer), name)) and layer.action_space == space
        ]
        self._owner: Any
        self._owner, self._name = providers[0] if providers else (None, "")
        # A table of transitions, as Taxi has, defines every action in every state. Its mask is only a hint.
        self._is_tabular = hasattr(env.unwrapped, "P")
        self._reported: Any = None
        self._reported_as = ""

    def update(self, obs: Any, info: Mapping[str, Any]) -> None:
        """Keeps the mask that came with the latest observation, if one did."""
        sources = {"info": info, "obs": obs if isinstance(obs, dict) else {}}
        masks = ((f"{name}[{key!r}]", each[key]) for name, each in sources.items() for key in _MASK_KEYS if key in each)
        self._reported_as, self._reported = next(masks, ("", None))

    def allowed(self, action: Any) -> Any:
        reported = self._reported_as, self._reported
        name, mask = reported if self._owner is None else (self._name, getattr(self._owner, self._name))
        if mask is None or self._is_tabular:
            return action
        if callable(mask):
            name, mask = reported if self._reported is not None else (f"{name}()", mask())
        flags = np.concatenate([np.ravel(part) for part in mask])
        if len(flags) != self._sizes.sum() or not ((flags == 0) | (flags == 1)).all():
            raise EnvInterfaceError("mask", name=name, found=f"{flags.tolist()!s:.80}", wanted=int(self._sizes.sum()))
        choices = np.ravel(action) - self._starts
        for axis, part in enumerate(np.split(flags, np.cumsum(self._sizes)[:-1])):
            options = np.flatnonzero(part)
            if len(options):
                choices[axis] = options[np.abs(options - choices[axis]).argmin()]
        choices = choices + self._starts
        return int(choices[0]) if self._is_discrete else choices.reshape(np.shape(action)).astype(action.dtype)
