# ruff: noqa: F821
"""The environment wrappers and the policy loader that every export offers. It is copied as text, and not run here.

Building the environment, reading fields and scoring episodes are left to the modules that a search uses, which the
export carries. They may be used inside functions only, because the exported file imports them at its end.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rewardsmith.records.policy import Policy
from rewardsmith.tasks.history import History, Tracker
from rewardsmith.tasks.reading import Reader
from rewardsmith.tasks.scoring import Ending, Scorer, ScoreTotals
from rewardsmith.tasks.stepping import native_action

# The exported file defines these. The declarations are not copied.
reward: Callable[..., Any]
observation: Callable[..., Any]
task: Any
_modules: Any
ACTION_REPEAT: int
TRAINING_EPISODE_STEPS: int | None
FIELD_SHAPES: dict[str, tuple[int, ...]]
OBSERVATION_SIZE: int | None
SCORING: dict[str, Any]
ADAPTED: bool
POLICY_FORMAT: int
NO_HINDSIGHT: str | None
OBSERVED: tuple[str, ...]
USUAL_FIELDS: tuple[str, ...]


def make_training_env(render_mode: str | None = None, *, whole_episodes: bool = False) -> "TrainingWrapper":
    """The environment as the reward was trained on: `make_env`, with each action held for `ACTION_REPEAT` steps.

    Episodes are truncated after `TRAINING_EPISODE_STEPS` simulator steps. To score a policy, pass `whole_episodes`.
    """
    return TrainingWrapper(make_env(render_mode), ACTION_REPEAT, None if whole_episodes else TRAINING_EPISODE_STEPS)


def make_env(render_mode: str | None = None) -> "RewardWrapper":
    """The task's environment with the exported reward. Each call of `step` is one simulator step."""
    return RewardWrapper(make_base_env(render_mode))


def make_base_env(render_mode: str | None = None) -> Any:
    """The task's environment, with its own reward."""
    with _modules.building():
        env = task.make_env(render_mode, adapt=ADAPTED)
    return _BaseEnv(env, SCORING["episode_steps"])


def _in_working_folder(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def inside(*arguments: Any, **keywords: Any) -> Any:
        with _modules.in_working_folder():
            return method(*arguments, **keywords)

    return inside


class _BaseEnv(gymnasium.wrappers.TimeLimit):
    """An environment may open its data files at any time."""

    reset = _in_working_folder(gymnasium.wrappers.TimeLimit.reset)
    step = _in_working_folder(gymnasium.wrappers.TimeLimit.step)
    render = _in_working_folder(gymnasium.wrappers.TimeLimit.render)


class RewardWrapper(gymnasium.Wrapper):
    """Replaces the reward of an environment like `make_base_env()`, and its observation if the reward designs one.

    Each step's `info` gains `reward_components` and `original_reward`. If the task is scored, it gains the
    episode's `benchmark_score` so far and, with a success test, `is_success`. With requirements, it gains
    `requirement_measures`, each one's measure of the step. At an episode's last step, and only then, it also has
    `requirements`, each one's value; `requirements_missed`; and `success_alone`, the score had none been missed. The
    score is 0 before that.

    If `OBSERVED` names anything, the observation is the environment's, flattened, followed by those values.
    """

    @_in_working_folder
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._reader = Reader(task, env, FIELD_SHAPES, usual=USUAL_FIELDS, adapt=ADAPTED)
        self._scorer = Scorer(**SCORING)
        space, shapes = env.action_space, {name: FIELD_SHAPES[name] for name in self._reader.sources}
        self._action_type = np.float64 if isinstance(space, gymnasium.spaces.Box) else np.int64
        self._history = History(task, shapes, space.shape or (), self._action_type is np.int64)
        self._tracker = Tracker(self._history, 1)
        self._has_goal = "desired_goal" in getattr(env.observation_space, "spaces", ())
        if self._has_goal:  # Otherwise hindsight replay would mix the environment's own reward with this one.
            self.compute_reward = self._hindsight_reward
        if OBSERVATION_SIZE:
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (OBSERVATION_SIZE,), np.float64)
        elif OBSERVED:
            shapes = {"prev_action": self._history.action_shape, "step": ()} | FIELD_SHAPES
            size = gymnasium.spaces.flatdim(env.observation_space) + sum(math.prod(shapes[name]) for name in OBSERVED)
            self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)

    @_in_working_folder
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        with _modules.visible():
            obs, info = self._reader.reset(seed, options)
        fields = self._reader.fields(obs, info)
        if self._history.is_needed:
            self._tracker.reset(_ONLY_COPY, _row(fields))
            fields = self._history.named(self._tracker.states.copy())
        no_action = np.zeros((1, *self._history.action_shape), self._action_type)
        self._start = self._fields = _with_history(fields, no_action, 0, False)
        self._totals = ScoreTotals()
        return self._observe(obs), info

    @_in_working_folder
    def step(self, action: Any) -> Any:
        before, space = self._fields, self.action_space
        if np.issubdtype(space.dtype, np.integer):
            action = _in_space(action, space)
        actions = np.array(action, self._action_type).reshape(1, *(space.shape or ()))
        obs, original, terminated, truncated, info = self._reader.step(action)
        ending = Ending.of(terminated, truncated)
        fields, step_scores, missed = self._advance(actions, obs, original, ending, info)
        self._totals.add(step_scores)
        self._fields = _with_history(fields, actions, self._totals.steps, terminated)
        scores = self._scores(step_scores, missed, ending)
        totals, parts = _call_reward(before, actions.copy(), self._fields, self._start)
        components = {name: part.item() for name, part in parts.items()}
        info = {**info, "reward_components": components, "original_reward": original, **scores}
        if self._has_goal:
            info["transitions"] = [(before, actions, self._fields, self._start)]
        return self._observe(obs), totals.item(), terminated, truncated, info

    def requirement_values(self) -> dict[str, float]:
        """Each requirement's value over the episode so far, which must have a step."""
        return self._tracker.values(0)

    def _observe(self, obs: Any) -> Any:
        if OBSERVED:
            flat: Any = gymnasium.spaces.flatten(self.env.observation_space, obs)
            return np.concatenate([flat, *(self._fields[name] for name in OBSERVED)], axis=None, dtype=float)
        if not OBSERVATION_SIZE:
            return obs
        with np.errstate(all="ignore"):
            parts = observation(_State(self._fields))
        parts = list(parts.values()) if isinstance(parts, Mapping) else parts
        return np.concatenate(parts if isinstance(parts, list | tuple) else [parts], axis=None, dtype=float)

    def _advance(self, actions: Any, obs: Any, original: Any, ending: "Ending", info: Any) -> tuple[Any, Any, bool]:
        """The new state's fields, the step's score as a batch of one, and whether it ends having missed a limit."""
        fields = self._reader.fields(obs, info)
        flag = isinstance(task.success, str) and bool(info.get(task.success, False))
        outcomes = np.array([[np.asarray(original).item(), flag]], np.float64)
        if not self._history.is_needed:
            return fields, self._history.step_scores(lambda name: fields[name].copy(), outcomes), False
        step_scores, missed = self._tracker.step(
            _ONLY_COPY, actions.reshape(1, -1), _row(fields), np.array([int(ending)]), outcomes
        )
        return self._history.named(self._tracker.states.copy()), step_scores, bool(missed[0])

    def _scores(self, step_scores: Any, missed: bool, ending: "Ending") -> dict[str, Any]:
        """What `info` gains."""
        if self._scorer.measure is None:
            return {}
        success_alone = self._scorer.score_totals(self._totals, ending)
        score = 0.0 if missed else success_alone
        if self._scorer.measure == "score":
            return {"benchmark_score": score}
        succeeds = step_scores[0] if self._scorer.success_at == "share" and not task.requirements else score
        gained: dict[str, Any] = {"benchmark_score": score, "is_success": bool(succeeds)}
        if measures := self._history.measures:
            measured = self._tracker.states[0, -len(measures) :].tolist()
            gained["requirement_measures"] = dict(zip(measures, measured, strict=True))
            if ending:
                values = self.requirement_values()
                gained |= {"requirements": values, "requirements_missed": self._history.missed(values)}
                gained["success_alone"] = success_alone
        return gained

    def _hindsight_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        """What steps would have earned with other goals: a number for one `info`, or an array for several."""
        if NO_HINDSIGHT:
            raise ValueError(f"This reward cannot be used with hindsight replay (HER): {NO_HINDSIGHT}.")
        if isinstance(info, Mapping):
            return self._hindsight_reward([achieved_goal], [desired_goal], [info]).item()
        achieved = self._goal_fields("achieved_goal", achieved_goal)
        desired = self._goal_fields("desired_goal", desired_goal)
        if all("transitions" in each for each in info):
            return _relabelled_reward([each["transitions"] for each in info], achieved, desired)
        try:
            return _call_reward(desired, np.full((len(info), 1), _UnknownAction()), desired | achieved, desired)[0]
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise ValueError(f"The reward needs more of each step than its goals. {_KEEP_INFO}") from error

    def _goal_fields(self, key: str, goals: Any) -> dict[str, Any]:
        """The fields that read this key of the observation, from a batch of its values."""
        return {
            name: np.array([field.read({key: goal}, {}, None) for goal in goals]).reshape(-1, *FIELD_SHAPES[name])
            for name, field in self._reader.sources.items()
            if field.obs is not None and field.path and isinstance(field.path[0], str) and field.path[0] == key
        }


class TrainingWrapper(gymnasium.Wrapper):
    """Holds each action for `action_repeat` steps of `make_env()`, and sums their rewards and `reward_components`."""

    def __init__(self, env: Any, action_repeat: int, episode_steps: int | None) -> None:
        super().__init__(env)
        self.steps_per_action, self._episode_steps, self._steps = action_repeat, episode_steps, 0
        if hasattr(env, "compute_reward"):
            self.compute_reward = self._hindsight_reward

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        total, infos = 0.0, []
        for _ in range(self.steps_per_action):
            obs, step_reward, terminated, truncated, info = self.env.step(action)
            total += float(step_reward)
            infos.append(info)
            self._steps += 1
            # An environment that reports success only when its episode ends is never cut short.
            if self._steps == 1:
                self._may_cut = not isinstance(task.success, str) or task.success in info
            if self._may_cut and self._steps == self._episode_steps:
                truncated = True
            if terminated or truncated:
                break
        components: dict[str, float] = {}
        for each in infos:
            for name, value in each["reward_components"].items():
                components[name] = components.get(name, 0.0) + value
        original = sum(each["original_reward"] for each in infos)
        info = {**info, "reward_components": components, "original_reward": original}
        if "transitions" in info:
            info["transitions"] = [transition for each in infos for transition in each["transitions"]]
        return obs, total, terminated, truncated, info

    def _hindsight_reward(self, achieved_goal: Any, desired_goal: Any, info: Any) -> Any:
        infos = [info] if isinstance(info, Mapping) else info
        if self.steps_per_action > 1 and not all("transitions" in each for each in infos):
            raise ValueError(f"An action lasts several steps, whose rewards the goals alone do not give. {_KEEP_INFO}")
        return self.env.get_wrapper_attr("compute_reward")(achieved_goal, desired_goal, info)


_ONLY_COPY = np.array([0])
_KEEP_INFO = 'Give the algorithm replay_buffer_kwargs={"copy_info_dict": True}.'


class _State:
    """A batch of fields as attributes. Each is copied when first read, because a reward may write to it."""

    def __init__(self, values: dict[str, Any], start: dict[str, Any] | None = None) -> None:
        self.__values, self.__start = values, start

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_State__"):
            if name in self.__values:
                return self.__dict__.setdefault(name, self.__values[name].copy())
            if name == "start" and self.__start is not None:
                return self.__dict__.setdefault(name, _State(self.__start))
        raise AttributeError(f"There is no field {name!r}.")


def _row(fields: dict[str, Any]) -> Any:
    return np.concatenate(list(fields.values()), axis=None)[None]


def _with_history(fields: dict[str, Any], prev_action: Any, step: int, terminated: Any) -> dict[str, Any]:
    """One state by name, as a batch of one. A field hides the history of its name."""
    return {"prev_action": prev_action, "step": np.array([step]), "terminated": np.array([terminated], bool), **fields}


def _call_reward(before: Any, actions: Any, after: Any, start: Any) -> tuple[Any, dict[str, Any]]:
    """The total and each component, all of shape (batch,). `reward` may return a dict, an array, or (total, dict)."""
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


def _relabelled_reward(steps: list[Any], achieved: dict[str, Any], desired: dict[str, Any]) -> Any:
    """Each agent step's reward with new goals. `steps` holds the transitions of its simulator steps."""
    counts = [len(transitions) for transitions in steps]
    befores, actions, afters, starts = zip(*(each for transitions in steps for each in transitions), strict=True)
    goals = {name: np.repeat(values, counts, axis=0) for name, values in desired.items()}
    before, after, start = (
        {name: np.concatenate([state[name] for state in states]) for name in states[0]} | goals
        for states in (befores, afters, starts)
    )
    ends = np.cumsum(counts)
    for name, values in achieved.items():
        after[name][ends - 1] = values
    totals, _ = _call_reward(before, np.concatenate(actions), after, start)
    return np.add.reduceat(totals, ends - counts)


class _UnknownAction:
    """Stands for an action that the replay buffer did not keep. Any use of it raises."""

    def __bool__(self) -> bool:
        raise TypeError("The action is unknown.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def _in_space(action: Any, space: Any) -> Any:
    """The action with the shape and type that the space has."""
    values = native_action(np.asarray(action, np.float64), space.shape, space.dtype)
    return int(values) if isinstance(space, gymnasium.spaces.Discrete) else values


def load_policy(env: Any, path: str | Path | None = None) -> "Actor":
    """The trained policy, for an environment from `make_env` or `make_training_env`. It lies beside this file."""
    path = Path(path or Path(__file__).with_suffix(".npz"))
    if not path.is_file():
        raise FileNotFoundError(f"There is no policy at {path}. The comment atop this file says if one was exported.")
    with np.load(path, allow_pickle=False) as file:
        arrays = dict(file)
    if (found := int(arrays.pop("format"))) != POLICY_FORMAT:
        raise ValueError(f"The policy has format {found}, not {POLICY_FORMAT}. Use its own exported file.")
    return Actor(Policy(arrays, json.loads(str(arrays.pop("about")))), env)


class Actor:
    """Call it with each step's observation to get an action, and `reset` it with the environment.

    Each of its actions lasts `policy.action_repeat` simulator steps, as in its training.
    """

    def __init__(self, policy: "Policy", env: Any) -> None:
        self.policy, self._observations, self._actions = policy, env.observation_space, env.action_space
        try:
            held = env.get_wrapper_attr("steps_per_action")
        except AttributeError:  # Gymnasium 0.29 has no `has_wrapper_attr`.
            held = 1
        if policy.action_repeat % held:
            raise ValueError(
                f"The policy acts every {policy.action_repeat} steps, and this wrapper every {held}. Use make_env()."
            )
        self._calls_per_action = policy.action_repeat // held
        self.reset()

    def reset(self) -> None:
        self._calls = 0

    def __call__(self, obs: Any) -> Any:
        if self._calls % self._calls_per_action == 0:
            flat = np.asarray(gymnasium.spaces.flatten(self._observations, obs), np.float64)
            self._action = self.policy.act(flat[None])
        self._calls += 1
        return _in_space(self._action, self._actions)
