"""Says where a task's observations and fields are found, as plain data that `TensorEnv` can get in any interpreter."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsmith.errors import InputError
from rewardsmith.records.task import FieldInfo
from rewardsmith.tasks.building import adapt_to_task
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.sim.rollout import finite_action_bounds
from rewardsmith.tasks.vector import SingleCopy, VectorDriver
from rewardsmith.train.environments import Environments


def tensor_layout(envs: Environments, driver: VectorDriver, episode_steps: int | None) -> dict[str, Any]:
    """`episode_steps` is the learner's option of that name."""
    spec, info = envs.env.spec, envs.task
    task, history = spec.task, spec.history
    space = adapt_to_task(SingleCopy(driver), task)[0].observation_space
    low, high = finite_action_bounds(info.action)
    # Each value is its own index in a row that is followed by the previous action and the step.
    width = history.width - len(history.measures)
    indices = np.arange(width + info.action.size + 1)[None]
    names = getattr(envs.env, "observed", ())
    observed = history.policy_inputs(names, indices, indices[:, width:-1], indices[:, -1])
    return {
        "observation": _parts(space, []),
        "fields": [_source(task.fields[field.name], field, space) for field in info.own_fields],
        "success": task.success if isinstance(task.success, str) else None,
        "initial": history.first(envs.env.states[:1])[0, history.own_width : width],
        "observed": [index for part in observed for index in part[0].tolist()],
        "low": low,
        "high": high,
        "limit": min(episode_steps, spec.episode_steps)
        if episode_steps and not spec.verdict_at_end
        else spec.episode_steps,
    }


def _parts(space: Any, keys: list[Any]) -> list[list[Any] | None]:
    """The keys that lead to each part of the flat observation. None stands for one that the policy does not see."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [found for key, part in inner for found in _parts(part, [*keys, key])]
    if isinstance(space, spaces.Discrete) and space.n == 1:
        return [None]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"rsl_rl cannot observe the space {space}. Make it a Box, or use train.learner=ppo.")
    return [keys]


def _source(field: Field, found: FieldInfo, space: Any) -> tuple[str, Any, Any]:
    """`get` and the field's name; `info`, its key and its default; or `obs`, the keys of a part and indices into it."""
    if field.get:
        return "get", found.name, ()
    if field.info:
        default = np.broadcast_to(0.0 if field.default is None else field.default, found.shape)
        return "info", field.info, default.astype(np.float64).ravel()
    example, index = field.locate(space.sample())
    places = np.atleast_1d(np.arange(np.size(example)).reshape(np.shape(example)))[index].ravel()
    return "obs", field.path[: len(field.path) - len(index)], places
