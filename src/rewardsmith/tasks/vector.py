"""Builds and steps the Gymnasium vector environment of a `Task(vector_env=...)`, and shows one copy as a plain one.

Vector environments differ in what they do when a copy's episode ends (`AutoresetMode`), and may use torch tensors.
`VectorDriver` gives NumPy arrays and the episode's true last state in every case. Searches and exports share this code.
"""

import inspect
from collections.abc import Callable, Mapping
from copy import deepcopy
from importlib import import_module
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.stepping import device_of
from rewardsmith.tasks.wrappers import FINAL_OBS_KEYS, without_scalers


class BatchedState(NamedTuple):
    """An observation and an `info`, whose arrays have a row for each copy. Those of `info` may be tensors."""

    obs: Any
    info: Mapping[str, Any]


class BatchedStep(NamedTuple):
    """What one step gave. The arrays have shape (copies,)."""

    state: BatchedState
    reward: Array
    terminated: Array
    truncated: Array
    final: BatchedState | None
    """If the step reset the copies that ended: their last states. `state` then shows their new initial ones."""


class VectorDriver:
    """A task's vector environment with `num_envs` copies."""

    def __init__(self, task: Any, num_envs: int, render_mode: str | None = None) -> None:
        options = dict(task.env_kwargs)
        if render_mode and "render_mode" in inspect.signature(task.vector_env).parameters:
            options["render_mode"] = render_mode
        env = task.vector_env(num_envs, **options)
        if not isinstance(env, VectorEnv):
            found = type(env).__name__
            raise TaskFault(f"`vector_env` returned a {found}. Return a gymnasium.vector.VectorEnv.", "vector_env")
        for name in ("num_envs", "single_observation_space", "single_action_space"):
            if getattr(env, name, None) is None:
                raise TaskFault(f"The vector environment has no `{name}`. Set it in its constructor.", "vector_env")
        if env.num_envs != num_envs:
            message = f"`vector_env({num_envs})` built {env.num_envs} copies. Build as many as its argument says."
            raise TaskFault(message, "vector_env")
        self.env, notes = without_scalers(env)
        self.notes = getattr(env, "notes_from_worker", notes)
        self.num_envs, self._task = num_envs, task
        from gymnasium.vector import AutoresetMode  # Not above: plain tasks also run on older Gymnasium.

        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._device: Any = None
        """Where its tensors live. None if it uses NumPy."""
        has_getters = any(field.get for field in task.fields.values())
        if has_getters and self.mode == AutoresetMode.SAME_STEP and isinstance(env.unwrapped, SyncVectorEnv):
            # Its mode can be changed at any time, which lets `get` see an episode's last state.
            self.mode = env.unwrapped.autoreset_mode = AutoresetMode.DISABLED
        if render_mode and "render_mode" not in options:
            for each in (env, *getattr(env.unwrapped, "envs", ())):
                each.unwrapped.render_mode = render_mode

    def reset(self, seed: int | list[int | None] | None, mask: Array | None = None) -> BatchedState:
        """Resets every copy, or asks for only those in the boolean `mask`, which not every environment obeys."""
        if mask is None:
            obs, info = self.env.reset(seed=seed)
        else:
            obs, info = self.env.reset(seed=seed, options={"reset_mask": self._native(mask)})
        self._device = device_of(obs)
        return BatchedState(to_numpy(obs), info)

    def step(self, actions: Array) -> BatchedStep:
        """`actions` has the shape and type of the batched action space."""
        obs, reward, terminated, truncated, info = self.env.step(self._native(actions))
        state = BatchedState(to_numpy(obs), info)
        terminated, truncated = (self._per_copy(flags, "endings") != 0 for flags in (terminated, truncated))
        final, ended = None, terminated | truncated
        if ended.any() and (self.mode == gymnasium.vector.AutoresetMode.SAME_STEP or "final_obs" in info):
            final = self._final_state(state, ended)
        return BatchedStep(state, self._per_copy(reward, "rewards"), terminated, truncated, final)

    def _native(self, values: Array) -> Any:
        return values if self._device is None else import_module("torch").as_tensor(values, device=self._device)

    def _per_copy(self, values: Any, what: str) -> Array:
        values = np.array(to_numpy(values), np.float64).ravel()
        if len(values) != self.num_envs:
            message = f"The environment's step() gave {len(values)} {what} for {self.num_envs} copies. Give one each."
            raise TaskFault(message, "vector_env")
        return values

    def _final_state(self, state: BatchedState, ended: Array) -> BatchedState:
        """Raises TaskFault if the reset has overwritten something that the task reads."""
        task, info = self._task, state.info
        final_obs = next((info[key] for key in FINAL_OBS_KEYS if key in info), None)
        final_info = info["final_info"] if isinstance(info.get("final_info"), Mapping) else {}
        if final_obs is None:
            raise _last_state_lost("the observation", "Return the last one in info['final_obs']")
        for name, field in task.fields.items():
            if field.get:
                raise _last_state_lost(f"the `get` of {name!r}", "Read it with `obs=` or `info=`")
        for key in (task.success, *(field.info for field in task.fields.values())):
            if isinstance(key, str) and key not in final_info and (reports(info, key) & ended).any():
                raise _last_state_lost(f"info[{key!r}]", f"Return its last values in info['final_info'][{key!r}]")
        if isinstance(final_obs, list) or getattr(final_obs, "dtype", None) == object:  # noqa: E721
            obs = deepcopy(state.obs)  # Gymnasium gives an observation for each copy that ended, and None elsewhere.
            for copy in np.flatnonzero(ended).tolist():
                _set_row(obs, copy, to_numpy(final_obs[copy]))
            return BatchedState(obs, final_info)
        return BatchedState(to_numpy(final_obs), final_info)


def _last_state_lost(what: str, fix: str) -> TaskFault:
    return TaskFault(
        f"The vector environment resets a copy in the step that ends its episode, so {what} then shows the next "
        f"episode, and the last state cannot be scored. {fix}, or use another autoreset mode.",
        "vector_env",
    )


def reports(info: Mapping[str, Any], key: str) -> Any:
    """Whether each copy has this key of a batched `info`, as an array or as one flag for all."""
    return np.asarray(to_numpy(info.get(f"_{key}", key in info)), dtype=bool)


def to_numpy(value: Any) -> Any:
    """A tensor as an array, also within a dictionary or tuple. Anything else is left as it is."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, Mapping):
        return {key: to_numpy(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(to_numpy, value))
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _set_row(batch: Any, copy: int, obs: Any) -> None:
    if isinstance(batch, Mapping | tuple):
        for key in batch if isinstance(batch, Mapping) else range(len(batch)):
            _set_row(batch[key], copy, obs[key])
    else:
        batch[copy] = obs


class SingleCopy(gymnasium.Env[Any, Any]):
    """A vector environment of one copy as a plain environment, for whatever runs one episode at a time."""

    def __init__(self, driver: VectorDriver) -> None:
        self.driver, self.notes, env = driver, driver.notes, driver.env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.render_mode = env.render_mode
        self.metadata = {key: value for key, value in env.metadata.items() if key != "autoreset_mode"}
        # Where `TimeLimit` keeps an environment's time limit.
        specs = [getattr(each, "spec", None) for each in (env.unwrapped, *getattr(env.unwrapped, "envs", ())[:1])]
        self._max_episode_steps = next(filter(None, (getattr(spec, "max_episode_steps", None) for spec in specs)), None)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return _unbatched(self.driver.reset(seed))

    def step(self, action: Any) -> Any:
        space: Any = self.action_space
        step = self.driver.step(np.array(action, space.dtype).reshape(1, *space.shape))
        obs, info = _unbatched(step.final or step.state)
        return obs, float(step.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def read_batched(self, get: Callable[[Any], Any]) -> Any:
        """This copy's row of what a field's `get` function returns for the vector environment."""
        values = np.asarray(to_numpy(get(self.driver.env.unwrapped)))
        if values.shape[:1] != (1,):
            raise ValueError(f"its `get` must give a row for each copy, but gave shape {values.shape} for one copy")
        return values[0]

    def render(self) -> Any:
        frames = to_numpy(self.driver.env.render())
        return frames if frames is None or np.ndim(frames) == 3 else np.asarray(to_numpy(frames[0]))

    def close(self) -> None:
        self.driver.env.close()


def _unbatched(state: BatchedState) -> tuple[Any, dict[str, Any]]:
    info = state.info
    masks = {f"_{key}" for key in info}
    present = {key: value for key, value in info.items() if key not in masks and reports(info, key).all()}
    return _first_row(state.obs), _first_row(to_numpy(present))


def _first_row(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _first_row(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_first_row, value))
    is_batched = (
        np.shape(value)[:1] == (1,) if isinstance(value, np.ndarray) else isinstance(value, list) and len(value) == 1
    )
    return deepcopy(value[0]) if is_batched else value
