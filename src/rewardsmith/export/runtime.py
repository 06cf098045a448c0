# ruff: noqa: F821
"""The wrapper and the policy loader that every export carries. It is copied as text, and not run here."""

import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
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
SUCCESS_AT: str
NO_HINDSIGHT: str | None


@dataclass(frozen=True, kw_only=True)
class Task:
    env: Any
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    goal: str
    fields: Mapping[str, Field]
    success: Any = None
    success_at: str = "any"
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
    options = dict(task.env_kwargs)
    if isinstance(task.env, str):
        options = {"max_episode_steps": task.max_steps, "disable_env_checker": True, **options}
        options.pop("render_mode", None)
        options |= {"render_mode": render_mode} if render_mode else {}
        return gymnasium.make(task.env, **options)
    if render_mode and "render_mode" in inspect.signature(task.env).parameters:
        env = task.env(**options | {"render_mode": render_mode})
    else:
        env = task.env(**options)
        if render_mode:
            env.unwrapped.render_mode = render_mode
    return gymnasium.wrappers.TimeLimit(env, task.max_steps) if task.max_steps else env


class RewardWrapper(gymnasium.Wrapper):
    """Replaces the reward of an environment like `make_base_env()`, and its observation if that was designed.

    Each step's `info` gains `reward_components` and `original_reward`. If the task is scored, it gains the
    episode's `benchmark_score` so far and, with a success test, `is_success`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._has_goal = "desired_goal" in getattr(env.observation_space, "spaces", ())
        if self._has_goal:  # Or replay would mix the environment's own reward with this one.
            self.compute_reward = _hindsight_reward
        if OBSERVATION_SIZE:
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,), np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        absent = {f.info: np.zeros(FIELD_SHAPES[name]) for name, f in task.fields.items() if f.info}
        self._start = self._values = self._read(obs, absent | info)
        self._steps, self._sum = 0, 0.0
        return self._observe(obs), info

    def step(self, action: Any) -> Any:
        before, space = self._values, self.action_space
        if np.issubdtype(space.dtype, np.integer):
            action = _native(action, space)
        dtype = np.float64 if isinstance(space, gymnasium.spaces.Box) else np.int64
        actions = np.array(action, dtype).reshape(1, *(space.shape or ()))
        obs, original, terminated, truncated, info = self.env.step(action)
        self._values = self._read(obs, info)
        totals, parts = _pay(before, actions.copy(), self._values, self._start)
        components = {name: part.item() for name, part in parts.items()}
        info = {**info, "reward_components": components, "original_reward": original}
        if self._has_goal:
            info["transition"] = before, actions, self._values, self._start
        return self._observe(obs), totals.item(), terminated, truncated, info | self._measure(original, info)

    def _read(self, obs: Any, info: Any) -> dict[str, Any]:
        return {name: f.read(obs, info, self.env).reshape(1, *FIELD_SHAPES[name]) for name, f in task.fields.items()}

    def _observe(self, obs: Any) -> Any:
        if not OBSERVATION_SIZE:
            return obs
        with np.errstate(all="ignore"):
            parts = observation(_State(self._values))
        parts = list(parts.values()) if isinstance(parts, Mapping) else parts
        return np.concatenate(parts if isinstance(parts, list | tuple) else [parts], axis=None, dtype=float)

    def _measure(self, original: Any, info: dict[str, Any]) -> dict[str, Any]:
        self._steps += 1
        if task.success:
            told = isinstance(task.success, str)
            now = bool(np.any(info.get(task.success, False) if told else task.success(_State(self._values))))
            self._sum += now
            score = {"any": min(self._sum, 1.0), "last": float(now), "share": self._sum / self._steps}[SUCCESS_AT]
            return {"benchmark_score": score, "is_success": bool(score) if SUCCESS_AT == "any" else now}
        if task.score:
            self._sum += np.asarray(task.score(_State(self._values)) if callable(task.score) else original).item()
            return {"benchmark_score": self._sum}
        return {}


class _State:
    """A batch of fields. Each is copied when first read, because a reward may write to it."""

    def __init__(self, values: dict[str, Any], start: dict[str, Any] | None = None) -> None:
        self.__values, self.__start = values, start

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_State__"):
            if name in self.__values:
                return self.__dict__.setdefault(name, self.__values[name].copy())
            if name == "start" and self.__start is not None:
                return self.__dict__.setdefault(name, _State(self.__start))
        raise AttributeError(f"There is no field {name!r}.")


def _pay(before: Any, actions: Any, after: Any, start: Any) -> tuple[Any, dict[str, Any]]:
    """Each row's total and components, from a dict of components, one array, or (total, dict)."""
    with np.errstate(all="ignore"):
        result = reward(_State(before, start), actions, _State(after, start))
    total, parts = result if isinstance(result, tuple) else (None, result)
    parts = (parts or {"reward": total}) if isinstance(parts, Mapping) else {"reward": parts}
    zeros = np.zeros(len(actions))
    components = {name: zeros + part for name, part in parts.items()}
    totals = sum(components.values(), zeros) if total is None else zeros + total
    if not np.isfinite(totals).all():
        raise FloatingPointError(f"The reward is {totals}. Its components are {components}.")
    return totals, components


def _hindsight_reward(achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
    """What steps would have earned with other goals. A reward that reads more than goals needs their `info`."""
    if NO_HINDSIGHT:
        raise ValueError(f"This reward cannot be used with hindsight replay (HER): {NO_HINDSIGHT}.")
    infos = [info] if isinstance(info, Mapping) else list(info)

    def fields(key: str, goals: Any) -> dict[str, Any]:
        rows = [goals] if isinstance(info, Mapping) else goals
        return {
            name: np.array([f.read({key: row}, {}, None) for row in rows]).reshape(len(rows), *FIELD_SHAPES[name])
            for name, f in task.fields.items()
            if key in (f.obs[:1] if isinstance(f.obs, tuple) else [f.obs] * isinstance(f.obs, str))
        }

    goal = fields("desired_goal", desired_goal)
    if all("transition" in each for each in infos):
        *states, actions = ([each["transition"][i] for each in infos] for i in (0, 2, 3, 1))
        before, after, start = ({k: np.concatenate([row[k] for row in s]) for k in s[0]} | goal for s in states)
        totals, _ = _pay(before, np.concatenate(actions), after | fields("achieved_goal", achieved_goal), start)
    else:
        try:
            unknown = np.full((len(infos), 1), _Unknown())
            totals, _ = _pay(goal, unknown, goal | fields("achieved_goal", achieved_goal), goal)
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            advice = 'Give the algorithm replay_buffer_kwargs={"copy_info_dict": True}.'
            raise ValueError(f"The reward needs more of each step than its goals. {advice}") from error
    return totals.item() if isinstance(info, Mapping) else totals


class _Unknown:
    """Stands for an action that replay did not keep. Any use of it raises."""

    def __bool__(self) -> bool:
        raise TypeError("The action is unknown.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def _native(action: Any, space: Any) -> Any:
    """An action as the space holds it. Casting alone would truncate 0.9 to 0."""
    values = np.reshape(action, space.shape)
    values = (values.round() if values.dtype.kind == "f" and space.dtype.kind != "f" else values).astype(space.dtype)
    return int(values) if isinstance(space, gymnasium.spaces.Discrete) else values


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
            self._action = self.policy.act(flat[None])
        self._steps += 1
        return _native(self._action, self._actions)
