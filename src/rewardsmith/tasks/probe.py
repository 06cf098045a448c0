"""Checks a Task against its running environment: the spaces, the time limit and each field. Raises TaskFault."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsmith.errors import nearest
from rewardsmith.records.arrays import Array
from rewardsmith.records.task import ActionInfo
from rewardsmith.tasks.building import adapt_to_task
from rewardsmith.tasks.faults import TaskFault, error_line, interface_fault, old_interface, unknown_id
from rewardsmith.tasks.field_source import index_text
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.stepping import NO_BOUND, SEARCH_STEPS, EnvDriver, EnvInterfaceError
from rewardsmith.tasks.task import MAX_EPISODE_STEPS, Task

MAX_STATE_SIZE = 10_000
MAX_OBSERVATION_SIZE = 100_000
MAX_ACTION_SIZE = 10_000


def build_env(task: Task, render: bool) -> tuple[Any, list[str]]:
    """The task's environment, checked and adapted, and the notes for the user about what was changed."""
    try:
        env = task.make_env("rgb_array" if render else None, adapt=False)
    except (gymnasium.error.UnregisteredEnv, gymnasium.error.DeprecatedEnv) as error:
        message = unknown_id(task.env) if isinstance(task.env, str) else f"{error_line(error)}. Fix the id."
        raise TaskFault(message, "env") from error
    except (gymnasium.error.Error, ImportError) as error:
        raise TaskFault(f"Cannot build the environment: {error_line(error)}.", "env") from error
    if any(each.__module__ == "gym.core" for each in type(env).__mro__):
        raise old_interface("it must be a gymnasium.Env, and is a gym.Env")
    if not isinstance(env, gymnasium.Env):
        raise TaskFault(f"`env` returned a {type(env).__name__}. It must return one gymnasium.Env.", "env")
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        if not isinstance(space, spaces.Space):
            raise TaskFault(f"The environment has no {name}. Set one from gymnasium.spaces.", "env")
    env, notes = adapt_to_task(env, task)
    check_observations(env.observation_space)
    return env, notes


def check_observations(space: Any) -> None:
    if not _flattens(space):
        raise TaskFault(
            f"The observation space is {space!s:.200}, which a policy cannot take. Wrap the "
            f"environment to observe a Box, Discrete or Dict of at most {MAX_OBSERVATION_SIZE:,} numbers.",
            "env",
        )


def _flattens(space: Any) -> bool:
    try:
        return 0 < spaces.flatdim(space) <= MAX_OBSERVATION_SIZE
    except (NotImplementedError, ValueError):
        return False


def declared_time_limit(env: Any) -> int | None:
    """The time limit that the environment declares, in steps."""
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def time_limit(task: Task, own: int | None) -> int:
    limit = min(filter(None, (task.max_steps, own)), default=None)
    if limit is None or limit > MAX_EPISODE_STEPS:
        raise TaskFault(
            f"The environment declares no time limit of at most {MAX_EPISODE_STEPS:,} steps. "
            "Give the Task one, as in max_steps=500.",
            "env",
        )
    return int(limit)


def describe_actions(space: Any, doc: str) -> ActionInfo:
    kind: Any
    if isinstance(space, spaces.Box):
        kind, low, high = "box", space.low, space.high
    elif isinstance(space, spaces.Discrete):
        kind, low, high = "discrete", np.array(space.start), np.array(space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        kind, low, high = "multi_discrete", space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        kind, low, high = "multi_discrete", np.zeros(space.shape), np.ones(space.shape)
    else:
        fix = "Wrap it as a Box, Discrete, MultiDiscrete or MultiBinary."
        raise TaskFault(f"The action space is {space!s:.200}. {fix}", "env")
    if not 0 < spaces.flatdim(space) <= MAX_ACTION_SIZE:
        raise TaskFault(f"The action space must have 1 to {MAX_ACTION_SIZE:,} values or choices.", "env")

    def finite(bounds: Any) -> tuple[float | None, ...]:
        return tuple(bound if abs(bound) < NO_BOUND else None for bound in map(float, bounds.ravel()))

    return ActionInfo(kind=kind, shape=space.shape or (), low=finite(low), high=finite(high), doc=doc)


def first_step(driver: EnvDriver) -> tuple[Any, Any, Mapping[str, Any]]:
    """The observation, reward and info after one step."""
    try:
        start, step = driver.first_step()
    except EnvInterfaceError as error:
        raise interface_fault(error.details) from None
    space = driver.env.observation_space
    for obs in (start[0], step[0]):
        if isinstance(space, spaces.Box) and np.shape(obs) != space.shape:
            raise bad_observation_shape(np.shape(obs), space.shape)
    return step[0], step[1], step[4]


def field_shapes(
    fields: Mapping[str, Field], obs: Any, info: Mapping[str, Any], env: Any
) -> dict[str, tuple[int, ...]]:
    return within_limit({name: read_checked(name, field, obs, info, env).shape for name, field in fields.items()})


def within_limit(shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    if sum(np.prod(shape) for shape in shapes.values()) > MAX_STATE_SIZE:
        raise TaskFault(f"The fields hold more than {MAX_STATE_SIZE:,} numbers. Expose fewer.", "fields")
    return shapes


def read_checked(name: str, field: Field, obs: Any, info: Mapping[str, Any], env: Any) -> Array:
    """Like `field.read`, but slower: it raises a TaskFault that says what is wrong."""
    try:
        problem = _index_problem(field, obs, info)
        value = np.empty(0) if problem else field.read(obs, info, env)
    except Exception as error:
        raise unreadable(name, error_line(error)) from error
    if problem:
        raise TaskFault(problem, name, field=True)
    return filled(name, field, value)


def filled(name: str, field: Field, value: Array) -> Array:
    """The field's value, if it holds at least one number and only finite ones."""
    if not value.size:
        raise TaskFault("is empty. Make it select at least one number.", name, field=True)
    if not np.isfinite(value).all():
        source = "its `get` function" if field.get else "the environment's observation or info"
        raise TaskFault(f"is NaN, infinite or None. Make {source} give finite numbers.", name, field=True)
    return value


def check_finite_observation(obs: Array, steps: int) -> None:
    if not np.isfinite(obs).all():
        raise TaskFault(
            f"The observation is NaN or infinite at index {np.argmin(np.isfinite(obs))}, after "
            f"{steps} steps. Make the environment give finite numbers.",
            "env",
        )


def unreadable(name: str, cause: str) -> TaskFault:
    return TaskFault(f"cannot be read: {cause}. It must give a number or an array of numbers.", name, field=True)


def changed_shape(name: str, before: tuple[int, ...], after: tuple[int, ...]) -> TaskFault:
    return TaskFault(
        f"changed shape from {before} to {after}. Keep its shape fixed, also in a `default`.", name, field=True
    )


def bad_observation_shape(found: tuple[int, ...], wanted: tuple[int, ...]) -> TaskFault:
    return TaskFault(f"The observation has shape {found}, and its space {wanted}. Make them agree.", "env")


def bad_reward(shown: str) -> TaskFault:
    return TaskFault(f"The environment's reward is {shown}. Return one finite number, or 0.0.", "env")


def missing_info(key: str, present: Iterable[Any]) -> str:
    return (
        f"{missing_key(key, f'the `info` of any of {SEARCH_STEPS:,} random steps', present)} If the key is only rare, "
        f"give its value at other steps, as in Field(info={key!r}, default=0)."
    )


def missing_key(key: Any, where: str, present: Iterable[Any]) -> str:
    keys = [str(other) for other in present]
    has = f"It has {', '.join(keys[:30])}. {nearest(str(key), keys)}" if keys else "It is empty."
    return f"reads the key {key!r}, which is not in {where}. {has}"


def _index_problem(field: Field, obs: Any, info: Mapping[str, Any]) -> str | None:
    if field.info is not None:
        return None if field.info in info or field.default is not None else missing_info(field.info, info)
    if field.obs is None:
        return None
    part = obs
    for key in field.path if field.obs is not ... else (...,):
        if isinstance(part, Mapping):
            if key not in list(part):
                return missing_key(key, "the observation", part)
            part = part[key]
    part, index = field.locate(obs)
    if any(entry is ... for entry in index):
        return None
    for entry, size in zip(index, np.shape(part) or (1,), strict=False) if index else ():
        if isinstance(entry, str):
            return f"reads the key {entry!r}, but the observation is not a Dict. Give an index or a slice."
        if _out_of_range(entry, size):
            shown = index_text(entry)
            return f"reads index {shown}, which is out of range for {size} values. Use 0 to {size - 1}."
    return None


def _out_of_range(entry: Any, size: int) -> bool:
    if isinstance(entry, slice):
        # NumPy would cut such a slice short without a word.
        return any(abs(end or 0) > size for end in (entry.start, entry.stop))
    return any(not -size <= at < size for at in np.ravel(entry))
