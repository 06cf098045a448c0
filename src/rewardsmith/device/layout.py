"""Says where a task's observations and fields are found, as plain data that `TensorEnv` can get in any interpreter."""

from typing import Any

import numpy as np
from gymnasium import spaces

from rewardsmith.device.tensor_env import Layout
from rewardsmith.errors import InputError
from rewardsmith.records.task import FieldInfo
from rewardsmith.tasks.building import adapt_to_task
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.sim.rollout import finite_action_bounds
from rewardsmith.tasks.vector import SingleCopy
from rewardsmith.train.environments import Environments


def tensor_layout(envs: Environments, episode_steps: int | None) -> Layout:
    """`episode_steps` is the learner's option of that name."""
    env: Any = envs.env  # A `BatchedEnv`, whose attributes its wrappers pass on.
    spec, info = env.spec, envs.task
    task, history = spec.task, spec.history
    space = adapt_to_task(SingleCopy(env.driver), task)[0].observation_space
    low, high = finite_action_bounds(info.action)
    limit = spec.episode_steps
    if episode_steps and not spec.verdict_at_end:
        limit = min(episode_steps, limit)
    # Given a row in which each value is its own index, `policy_inputs` tells which columns the policy sees.
    width = history.width - len(history.measures)
    indices = np.arange(width + info.action.size + 1)[None]
    observed = history.policy_inputs(getattr(env, "observed", ()), indices, indices[:, width:-1], indices[:, -1])
    return Layout(
        observation=_parts(space, []),
        observed=[index for part in observed for index in part[0].tolist()],
        observation_size=envs.observations.shape[1],
        fields=[_source(task.fields[field.name], field, space) for field in info.own_fields],
        initial=history.first(env.states[:1])[0, history.own_width : width],
        success=task.success if isinstance(task.success, str) else None,
        low=low,
        high=high,
        limit=limit,
    )


def _parts(space: Any, keys: list[Any]) -> list[list[Any] | None]:
    """`Layout.observation` for the space that `keys` lead to."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        inner = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [found for key, part in inner for found in _parts(part, [*keys, key])]
    if isinstance(space, spaces.Discrete) and space.n == 1:
        return [None]
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise InputError(f"rsl_rl cannot observe the space {space}. Make it a Box, or use train.learner=ppo.")
    return [keys]


def _source(field: Field, found: FieldInfo, space: Any) -> tuple[str, Any, Any]:
    """One entry of `Layout.fields`."""
    if field.get:
        return "get", found.name, ()
    if field.info:
        default = np.broadcast_to(0.0 if field.default is None else field.default, found.shape)
        return "info", field.info, default.astype(np.float64).ravel()
    example, index = field.locate(space.sample())
    places = np.atleast_1d(np.arange(np.size(example)).reshape(np.shape(example)))[index].ravel()
    return "obs", field.path[: len(field.path) - len(index)], places
