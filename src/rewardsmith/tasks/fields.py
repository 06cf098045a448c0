"""`Field`: a named quantity of the state, such as a position, that rewards and the success test may read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rewardsmith.tasks.vector import SingleCopy


@dataclass(frozen=True, kw_only=True)
class Field:
    """Says where a quantity is read from. Give exactly one of `obs`, `info`, `get` and `update`."""

    obs: Any = None
    """An index, a slice or a list of indices; a key of a Dict observation, or (key, index); or `...`."""
    info: str | None = None
    """A key of `info`. Where `reset` or a step does not report it, the field reads as `default`."""
    default: Any = None
    """With `info`: a number or an array. Unset, random actions must be able to find the key, and it may be absent
    only if it reports an event, which then reads as zero."""
    get: Callable[[Any], Any] | None = None
    """A function of the unwrapped environment. With `vector_env`, it gives a row for each copy."""
    update: Callable[[Any, Any], Any] | None = None
    """For a running value, such as a timer: a batched function of its last value and the new state."""
    initial: Any = None
    """With `update`: its value at an episode's start, which also sets its shape. Unset, it is the number 0."""
    doc: str = ""
    """What it means, and its unit."""
    kind: str | None = None
    """position, angle, velocity, flag or other. Unset: inferred from its shape and values."""
    role: str | None = None
    """effector, object or goal for a position; gripper for how far one is open; foot_contact for a flag for each foot;
    or body_contact for parts that should not touch the ground."""

    def read(self, obs: Any, info: Mapping[str, Any], env: Any) -> Any:
        """The field's value as a new float64 array."""
        if self.get is not None:
            base = env.unwrapped
            value = base.read_batched(self.get) if isinstance(base, SingleCopy) else self.get(base)
        elif self.info is not None:
            value = info[self.info] if self.default is None else info.get(self.info, self.default)
        else:
            value, index = self.locate(obs)
            value = np.atleast_1d(value)[index] if index else value
        return np.array(value, dtype=np.float64)

    @property
    def path(self) -> tuple[Any, ...]:
        """`obs` as a tuple of keys and then indices. Empty for the whole observation."""
        if self.obs is ...:
            return ()
        return self.obs if isinstance(self.obs, tuple) else (self.obs,)

    def locate(self, obs: Any) -> tuple[Any, tuple[Any, ...]]:
        """The part of a Dict or Tuple observation that `obs` names, and the index that is left to apply."""
        path = self.path
        while path and (isinstance(obs, Mapping) or (isinstance(obs, tuple) and isinstance(path[0], int))):
            obs, path = obs[path[0]], path[1:]
        return obs, path
