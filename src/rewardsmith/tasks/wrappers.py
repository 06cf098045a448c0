"""Adjusts the wrappers around a user's environment, so that fields have real units and a policy can be reproduced.

Other interpreters run this file too, with Python 3.8 and any version of Gymnasium. So wrappers and spaces are
recognised by the names of their classes.
"""

from __future__ import annotations

import random
import re
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

RESTORED = "rewardsmith_final_obs"
"""This key of `info` marks a step whose observation was replaced by the episode's true last one."""

FINAL_OBS_KEYS = ("final_obs", "final_observation", "terminal_observation")
_OBSERVATION_SCALERS = {"NormalizeObservation", "RescaleObservation"}
_NUMERIC_SPACES = {"Box", "Discrete", "MultiDiscrete", "MultiBinary"}
_IMAGE_SIDE = 16
_IMAGE_SIZE = 2048


def layers(env: Any) -> list[Any]:
    """The environment's wrappers, outermost first, and then the environment itself."""
    found = [env]
    while class_names(found[-1]) & {"Wrapper", "VectorWrapper"}:
        found.append(found[-1].env)
    return found


def class_names(value: Any) -> set[str]:
    return {each.__name__ for each in type(value).__mro__}


def adapt_env(env: Any, observation_paths: list[tuple[Any, ...]]) -> tuple[Any, list[str]]:
    """The environment as a search uses it, and a sentence for the user about each change.

    `observation_paths` are the keys and indices that fields read. Those parts of the observation are always kept.
    """
    env, notes = without_scalers(env)
    if "SingleCopy" in class_names(env):
        notes = env.notes
    for wrapper in reversed(layers(env)[:-1]):
        if _only_clips_actions(wrapper):
            wrapper.action_space = wrapper.env.action_space
    env, left_out = _without_text_and_images(env, observation_paths)
    # A wrapper that transforms observations would leave `info["final_obs"]` as it is, so it is taken up beneath them.
    transforming = [wrapper for wrapper in layers(env)[:-1] if _transforms_observations(wrapper)]
    if transforming:
        inner = transforming[-1].env
        inner.step = partial(_step_to_final_obs, inner.step)
    return env, notes + left_out


def without_scalers(env: Any) -> tuple[Any, list[str]]:
    """Removes normalising wrappers, the clipping that follows them, and automatic resets."""
    *wrappers, kept = layers(env)
    removed, scaled_obs, scaled_reward = [], False, False
    for wrapper in reversed(wrappers):
        names, name = class_names(wrapper), type(wrapper).__name__
        scales_obs = bool(names & _OBSERVATION_SCALERS) or "obs_rms" in vars(wrapper)
        scales_reward = "NormalizeReward" in names
        clips_obs = name == "TransformObservation" and wrapper.observation_space.shape == kept.observation_space.shape
        clips_reward = name in ("TransformReward", "ClipReward")
        if scales_obs or scales_reward or (scaled_obs and clips_obs) or (scaled_reward and clips_reward):
            removed.append(name)
            scaled_obs, scaled_reward = scaled_obs or scales_obs, scaled_reward or scales_reward
        elif not names & {"Autoreset", "AutoResetWrapper"}:
            wrapper.env = kept
            kept = wrapper
    if not removed:
        return kept, []
    note = (
        f"The environment is used without its {', '.join(removed)}, so that fields and scores are in real units. "
        "The built-in learners normalise by themselves."
    )
    return kept, [note]


def _only_clips_actions(wrapper: Any) -> bool:
    """Whether it is like `ClipAction`: it declares no bounds, and passes on the bounded actions beneath it."""
    if "ActionWrapper" not in class_names(wrapper):
        return False
    outer, inner = wrapper.action_space, wrapper.env.action_space
    if not ("Box" in class_names(outer) & class_names(inner) and outer.shape == inner.shape):
        return False
    if np.isfinite(outer.high).any() or not inner.is_bounded():
        return False
    return all(np.allclose(wrapper.action(bound.copy()), bound) for bound in (inner.low, inner.high))


def _transforms_observations(wrapper: Any) -> bool:
    return "ObservationWrapper" in class_names(wrapper) or vars(wrapper).get("_observation_space") is not None


def _without_text_and_images(env: Any, read: list[tuple[Any, ...]]) -> tuple[Any, list[str]]:
    """Leaves out the parts of a Dict or Tuple observation that a small network cannot use, if any others remain."""
    parts = dict(space_parts(env.observation_space))
    unread = {path: space for path, space in parts.items() if all(key[: len(path)] != path for key in read)}
    text = [path for path, space in unread.items() if not class_names(space) & _NUMERIC_SPACES]
    images = [path for path, space in unread.items() if _is_image(space)]
    if len(text) + len(images) == len(parts):
        images = []
    if len(text) == len(parts):
        return env, []
    notes = [f"The policy does not see {_path_text(path)}, which is not an array of numbers." for path in text]
    for path, space in parts.items():
        if path in images:
            notes.append(
                f"The policy does not see the image {_path_text(path)} of shape {space.shape}, because its network is "
                "too small for pixels. If the task needs what the image shows, add that to the observation as numbers."
            )
        elif _is_image(space):
            notes.append(
                f"The pixels of the image {_path_text(path)}, of shape {space.shape}, are flattened into a small "
                "network, which is slow and seldom learns. Let the environment observe positions and speeds instead."
            )
    return (_leaving_out(env, text + images) if text or images else env), notes


def space_parts(space: Any, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    """Each innermost space of a Dict or Tuple space, with the keys that lead to it. Any other space is its own part."""
    if not class_names(space) & {"Dict", "Tuple"}:
        return [(path, space)]
    return [found for key, part in _items(space) for found in space_parts(part, (*path, key))]


def _items(space: Any) -> list[tuple[Any, Any]]:
    return list(space.spaces.items() if "Dict" in class_names(space) else enumerate(space.spaces))


def _is_image(space: Any) -> bool:
    if "Box" not in class_names(space):
        return False
    return sum(side >= _IMAGE_SIDE for side in space.shape) >= 2 and np.prod(space.shape) >= _IMAGE_SIZE


def _path_text(path: tuple[Any, ...]) -> str:
    return "obs" + "".join(f"[{key!r}]" for key in path)


def _leaving_out(env: Any, paths: list[tuple[Any, ...]]) -> Any:
    """Wraps `env`. In a Tuple, a zero takes the place of each part that is left out, so that indices stay valid."""
    gymnasium = import_module("gymnasium")
    spaces = gymnasium.spaces

    def is_left_out(space: Any, path: tuple[Any, ...]) -> bool:
        return all(each in paths for each, _ in space_parts(space, path))

    def reduced(space: Any, path: tuple[Any, ...]) -> Any:
        if is_left_out(space, path):
            return spaces.Discrete(1)
        if "Tuple" in class_names(space):
            return spaces.Tuple([reduced(part, (*path, key)) for key, part in _items(space)])
        if "Dict" in class_names(space):
            kept = [(key, part) for key, part in _items(space) if not is_left_out(part, (*path, key))]
            return spaces.Dict([(key, reduced(part, (*path, key))) for key, part in kept])
        return space

    def selected(obs: Any, space: Any) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: selected(obs[key], part) for key, part in space.spaces.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(selected(obs[key], part) for key, part in enumerate(space.spaces))
        return space.start if isinstance(space, spaces.Discrete) and space.n == 1 else obs

    class NumericObservation(gymnasium.ObservationWrapper):  # type: ignore[name-defined]
        def observation(self, observation: Any) -> Any:
            return selected(observation, self.observation_space)

    wrapped = NumericObservation(env)
    wrapped.observation_space = reduced(env.observation_space, ())
    return wrapped


def _step_to_final_obs(step: Any, action: Any) -> Any:
    return with_final_obs(step(action))


def with_final_obs(step: Any) -> Any:
    """What `step()` returned, with the episode's true last observation and `info` if it had already reset itself."""
    if not (isinstance(step, tuple) and len(step) == 5 and (step[2] or step[3]) and isinstance(step[4], Mapping)):
        return step
    obs, reward, terminated, truncated, info = step
    final = next((info[key] for key in FINAL_OBS_KEYS if info.get(key) is not None), None)
    if final is None or same_values(final, obs):
        return step
    rest = {key: value for key, value in info.items() if key not in FINAL_OBS_KEYS}
    return final, reward, terminated, truncated, {**rest, **(info.get("final_info") or {}), RESTORED: True}


def same_values(one: Any, other: Any) -> bool:
    """Whether two observations hold the same numbers."""
    return np.array_equal(_numbers(one), _numbers(other))


def _numbers(obs: Any) -> Any:
    if isinstance(obs, Mapping):
        obs = tuple(obs[key] for key in sorted(obs, key=str))
    if isinstance(obs, tuple):
        return np.concatenate([np.empty(0), *map(_numbers, obs)])
    values = np.asarray(obs)
    return values.astype(np.float64).ravel() if values.dtype.kind in "biuf" else np.empty(0)


def stacked_frames(env: Any) -> int:
    """How many observations a frame-stacking wrapper joins. 0 if there is none."""
    for wrapper in layers(env)[:-1]:
        if class_names(wrapper) & {"FrameStackObservation", "FrameStack"}:
            return int(vars(wrapper).get("stack_size") or wrapper.num_stack)
    return 0


def terminates_when_unhealthy(env: Any) -> bool:
    """Whether it is one of Gymnasium's own walking robots, which terminate only by falling."""
    is_stock = all(type(layer).__module__.startswith("gymnasium.") for layer in layers(env))
    return is_stock and hasattr(env.unwrapped, "is_healthy")


def observations_by_wrapper(env: Any) -> list[tuple[str, list[float], list[float]]]:
    """For each wrapper that may rescale observations: its name, and the first observation beneath and above it.

    Innermost first, and always from the same seed. A wrapper with a random generator of its own is taken for a
    source of noise, and left out. The environment needs a reset afterwards.
    """
    found = []
    for wrapper in reversed(layers(env)[:-1]):
        name = type(wrapper).__name__
        generators = [value for value in vars(wrapper).values() if class_names(value) & {"Generator", "RandomState"}]
        if not generators and ("ObservationWrapper" in class_names(wrapper) or re.search("(?i)norm|scal", name)):
            found.append((name, _first_observation(wrapper.env), _first_observation(wrapper)))
    return found


def _first_observation(env: Any) -> list[float]:
    """Many environments draw from the global generators, so those are seeded too."""
    before = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        return list(_numbers(env.reset(seed=0)[0]).tolist())
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])  # noqa: NPY002
