"""Reads a task's fields from a running environment. Searches and exports share this code."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.faults import TaskFault, bad_flag, interface_fault
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.stepping import EnvDriver, EnvInterfaceError, is_flag
from rewardsmith.tasks.task import Task
from rewardsmith.tasks.wrappers import space_parts, stacked_frames

Shapes = Mapping[str, tuple[int, ...]]


class Reader:
    """Steps an environment from `task.make_env`, and reads it as a search does.

    `shapes` are the fields' shapes. `usual` and `adapt` are `TaskInfo.usual_fields` and `TaskInfo.adapted`.
    """

    def __init__(self, task: Task, env: Any, shapes: Shapes, *, usual: Iterable[str] = (), adapt: bool = True) -> None:
        self.task, self.env, self.shapes = task, env, shapes
        self._driver = env_driver(task, env)
        self._driver.usual = {name: str(task.fields[name].info) for name in usual}
        # Before format 3, any value but zero counted as success.
        self._flag = task.success if adapt and isinstance(task.success, str) else None
        frames = stacked_frames(env) if adapt else 0
        self.sources = with_defaults(on_newest_frame(task.read_fields, env.observation_space, frames), shapes)
        """The task's fields, as they are read from this environment."""

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        return self._driver.reset(seed, options)

    def step(self, action: Any) -> Any:
        """Gymnasium's five values. See `EnvDriver` for action masks and environments that reset themselves."""
        try:
            step = self._driver.step(action)
        except EnvInterfaceError as error:
            raise interface_fault(error.details) from None
        if self._flag and not is_flag(flag := step[4].get(self._flag, False)):
            raise bad_flag(self._flag, f"{flag!r:.80}")
        return step

    def fields(self, obs: Any, info: Mapping[str, Any]) -> dict[str, Array]:
        """Each field after the latest `reset` or `step`, as a float64 batch of one: of shape (1, *its shape)."""
        final = self._driver.final_values
        values = {
            name: final[name] if name in final else f.read(obs, info, self.env) for name, f in self.sources.items()
        }
        return {name: value.reshape(1, *self.shapes[name]) for name, value in values.items()}


def env_driver(task: Task, env: Any) -> EnvDriver:
    return EnvDriver(env, {name: f.get for name, f in task.fields.items() if f.get}, **what_is_read(task))


def what_is_read(task: Task) -> dict[str, bool]:
    """`EnvDriver`'s keyword arguments for this task."""
    fields = task.fields.values()
    return {
        "reads_obs": any(field.obs is not None for field in fields),
        "reads_info": isinstance(task.success, str) or any(field.info is not None for field in fields),
    }


def usual_keys(task: Task, first_info: Container[str]) -> dict[str, str]:
    """By field, the keys without a `default` that an ordinary step reports. The others are events, which read as 0."""
    return {name: f.info for name, f in task.fields.items() if f.info and f.default is None and f.info in first_info}


def with_defaults(fields: Mapping[str, Field], shapes: Shapes) -> dict[str, Field]:
    """Gives each `info` field a default of its full shape, which is zero unless the field states one."""
    filled = dict(fields)
    for name, field in fields.items():
        if field.info is not None:
            try:
                default = np.broadcast_to(
                    np.asarray(0 if field.default is None else field.default, float), shapes[name]
                )
            except ValueError:
                raise TaskFault(
                    f"has a `default` that does not fit its shape {shapes[name]}.", name, field=True
                ) from None
            filled[name] = replace(field, default=default)
    return filled


def on_newest_frame(fields: Mapping[str, Field], space: Any, frames: int) -> dict[str, Field]:
    """Where the observation is a stack of `frames`, makes the fields that do not name a frame read the newest.

    A field names a frame if its first index is -1, or if it has more indices than a frame has axes.
    """
    result = dict(fields)
    observed = {name: field for name, field in fields.items() if field.obs is not None}
    if not frames:
        return result
    parts = dict(space_parts(space))
    for name, field in observed.items():
        for keys, part in parts.items():
            if field.path[: len(keys)] == keys and len(part.shape) > 1 and part.shape[0] == frames:
                index = field.path[len(keys) :]
                names_frame = len(index) >= len(part.shape) or (index and isinstance(index[0], int) and index[0] == -1)
                result[name] = field if names_frame else replace(field, obs=(*keys, -1, *index))
    if () in parts and len(space.shape) == 1 and space.shape[0] % frames == 0:
        result |= _on_last_block(observed, space.shape[0], space.shape[0] // frames)
    return result


def _on_last_block(fields: Mapping[str, Field], size: int, frame_size: int) -> dict[str, Field]:
    """For a flattened stack. Fields that all lie in the first, oldest frame were written for a single frame."""
    try:
        places = {name: field.read(np.arange(size), {}, None).astype(int) for name, field in fields.items()}
    except IndexError:
        return {}  # The check of the fields names the index.
    if any((place >= frame_size).any() for place in places.values()):
        return {}
    return {name: replace(field, obs=(places[name] + size - frame_size).tolist()) for name, field in fields.items()}
