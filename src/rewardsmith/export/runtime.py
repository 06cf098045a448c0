# ruff: noqa: F821
"""The wrapper and the policy loader that every export carries. It is copied as text, and not run here."""

import inspect
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from rewardsmith.records.policy import Policy
from rewardsmith.tasks.fields import Field

# The exported file defines these. Like the imports from this package, the declarations are not copied.
reward: Callable[..., Any]
observation: Callable[..., Any]
task: "Task"
FIELD_SHAPES: dict[str, tuple[int, ...]]
OBSERVATION_SIZE: int | None
POLICY_FORMAT: int


@dataclass(frozen=True, kw_only=True)
class Task:
    env: Any
    goal: str
    fields: Mapping[str, Field]
    success: Any = None
    score: Any = None
    action_doc: str = ""
    max_steps: int | None = None
    action_repeat: int | None = None
    hold: int | None = None
    can_terminate: bool = True
    python: Any = None


def make_env(render_mode: str | None = None) -> "RewardWrapper":
    """The task's environment, paying the exported reward."""
    return RewardWrapper(make_base_env(render_mode))


def make_base_env(render_mode: str | None = None) -> Any:
    """The task's environment, with its own reward."""
    options: dict[str, Any] = {"render_mode": render_mode} if render_mode else {}
    if isinstance(task.env, str):
        return gymnasium.make(task.env, task.max_steps, disable_env_checker=True, **options)
    if options and "render_mode" not in inspect.signature(task.env).parameters:
        env = task.env()
        env.unwrapped.render_mode = render_mode
    else:
        env = task.env(**options)
    return gymnasium.wrappers.TimeLimit(env, task.max_steps) if task.max_steps else env


class RewardWrapper(gymnasium.Wrapper):
    """Replaces the reward of an environment like `make_base_env()`, and its observation if that was designed.

    Each step's `info` gains `reward_components` and `original_reward`. If the task is scored, it gains the
    episode's `benchmark_score` so far and, with a success test, `is_success`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if OBSERVATION_SIZE:
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        absent = {f.info: np.zeros(FIELD_SHAPES[name]) for name, f in task.fields.items() if f.info}
        self._values, self._score = self._read(obs, absent | info), 0.0
        return self._observe(obs), info

    def step(self, action: Any) -> Any:
        before, space = self._state(), self.action_space
        dtype = np.float64 if isinstance(space, gymnasium.spaces.Box) else np.int64
        actions = np.array(action, dtype).reshape(1, *(space.shape or ()))
        obs, original, terminated, truncated, info = self.env.step(action)
        self._values = self._read(obs, info)
        with np.errstate(all="ignore"):
            total, components = _split(reward(before, actions, self._state()))
        if not math.isfinite(total):
            raise FloatingPointError(f"The reward is {total}. Its components are {components}.")
        info = {**info, "reward_components": components, "original_reward": original}
        return self._observe(obs), total, terminated, truncated, info | self._measure(original, info)

    def _read(self, obs: Any, info: Any) -> dict[str, Any]:
        return {
            name: field.read(obs, info, self.env).reshape(1, *FIELD_SHAPES[name]) for name, field in task.fields.items()
        }

    def _state(self) -> SimpleNamespace:
        """A batch of one. The fields are copies, because a reward may write to them."""
        return SimpleNamespace(**{name: value.copy() for name, value in self._values.items()})

    def _observe(self, obs: Any) -> Any:
        if not OBSERVATION_SIZE:
            return obs
        with np.errstate(all="ignore"):
            parts = observation(self._state())
        parts = list(parts.values()) if isinstance(parts, Mapping) else parts
        return np.concatenate(parts if isinstance(parts, list | tuple) else [parts], axis=None, dtype=float)

    def _measure(self, original: Any, info: dict[str, Any]) -> dict[str, Any]:
        if task.success:
            now = info[task.success] if isinstance(task.success, str) else task.success(self._state())
            self._score = max(self._score, float(np.any(now)))
            return {"benchmark_score": self._score, "is_success": bool(self._score)}
        if task.score:
            self._score += _number(task.score(self._state()) if callable(task.score) else original)
            return {"benchmark_score": self._score}
        return {}


def _split(result: Any) -> tuple[float, dict[str, float]]:
    """The total and the components, from a dict of components, one array, or (total, dict)."""
    total, parts = result if isinstance(result, tuple) else (None, result)
    parts = parts if isinstance(parts, Mapping) else {"reward": parts}
    components = {name: _number(part) for name, part in (parts or {"reward": total}).items()}
    return sum(components.values()) if total is None else _number(total), components


def _number(value: Any) -> float:
    return np.asarray(value, np.float64).item()


def load_policy(env: Any, path: str | Path | None = None) -> "Actor":
    """The trained policy, acting in an environment from `make_env`. It lies beside this file by default."""
    path = Path(path or Path(__file__).with_suffix(".npz"))
    if not path.is_file():
        raise FileNotFoundError(f"There is no policy at {path}. The comment atop this file says if one was exported.")
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    if (found := int(arrays.pop("format"))) != POLICY_FORMAT:
        raise ValueError(f"The policy has format {found}, not {POLICY_FORMAT}. Use its own exported file.")
    return Actor(Policy(arrays, json.loads(str(arrays.pop("about")))), env)


class Actor:
    """Call it with each step's observation, and `reset` it with the environment.

    It repeats each action for `policy.action_repeat` steps, as in training.
    """

    def __init__(self, policy: Policy, env: Any) -> None:
        self.policy, self._observations, self._actions = policy, env.observation_space, env.action_space
        self.reset()

    def reset(self) -> None:
        self._steps = 0

    def __call__(self, obs: Any) -> Any:
        if self._steps % self.policy.action_repeat == 0:
            flat = np.asarray(gymnasium.spaces.flatten(self._observations, obs), np.float64)
            self._action = self.policy.act(flat[None]).reshape(self._actions.shape)
        self._steps += 1
        action = self._action.astype(self._actions.dtype)
        return int(action) if isinstance(self._actions, gymnasium.spaces.Discrete) else action
