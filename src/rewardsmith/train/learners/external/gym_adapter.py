"""What every external trainer gets: its options, and the training's environment as one Gymnasium environment.

It also tells the trainer's errors from the reward's.
"""

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import field
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces
from pydantic.dataclasses import dataclass

from rewardsmith.errors import InputError, RewardFault, SetupError, nearest
from rewardsmith.policies.function import flat_action, observation_space
from rewardsmith.tasks.faults import error_line, explain
from rewardsmith.tasks.sim.rollout import finite_action_bounds
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments
from rewardsmith.train.learners.options import TYPED, LearnerOptions

LARGE_REWARD = 100.0
"""If a trainer reaches NaN on smaller rewards than this, its own settings are the cause."""
OVERFLOWING_REWARD = 1e19
"""The square of a larger reward is infinite in float32, so any failure that follows is the reward's."""
_NOT_FINITE = re.compile(r"\b(nans?|infs?|infinit[ey]|finite)\b|overflow|FloatingPointError", re.IGNORECASE)


class StepLimitReached(BaseException):
    """The trainer asked for a step past its limit. It is no Exception, so that `except Exception` lets it through."""


class _EnvironmentFailed(BaseException):
    """Carries an error of the reward or the task out through the trainer's code, as its `__cause__`."""


class GymAdapter(gymnasium.Env[Any, Any]):
    """Gives the candidate's reward, counts steps and records the training curves.

    `info` is always empty, because the task's score must not reach an unsupervised search.
    """

    def __init__(self, envs: Environments, own_observation: bool, step_limit: int) -> None:
        self._envs, self._step_limit, self._in_episode = envs, step_limit, False
        sim = envs.sims[0]
        size = envs.observations.shape[1]
        is_flat = own_observation or size != spaces.flatdim(sim.env.observation_space)  # History may follow it.
        self.observation_space = observation_space(sim, size if is_flat else None)
        self.action_space = sim.env.action_space
        if envs.action.kind == "box":  # Trainers scale their actions by the bounds, so those must be finite.
            low, high = (
                side.reshape(envs.action.shape).astype(np.float32) for side in finite_action_bounds(envs.action)
            )
            self.action_space = spaces.Box(low, high)
        self.largest_reward = 0.0
        """The largest magnitude that a candidate's code has given so far."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._envs.sims[0].steps:
            with _environment_errors():
                self._envs.restart(0, None if seed is None else seed % EVALUATION_SEEDS)
        self._in_episode = True
        return self.observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        envs = self._envs
        if envs.env_steps >= self._step_limit:
            raise StepLimitReached
        if not self._in_episode:
            raise gymnasium.error.ResetNeeded("Call env.reset() before the first step and after each episode")
        flat = flat_action(action, envs.action)
        with _environment_errors():
            step, reward = envs.step(flat[None]), envs.rewards().item()
            if envs.reward.program:
                self.largest_reward = max(self.largest_reward, abs(reward))
            envs.on_step()
        terminated, ended = bool(step.terminated[0]), bool(step.ended[0])
        self._in_episode = not ended
        obs = spaces.unflatten(self.observation_space, step.next_obs[0].copy())
        return obs, reward, terminated, ended and not terminated, {}

    def observation(self) -> Any:
        """The current one, as a member of `observation_space`."""
        return spaces.unflatten(self.observation_space, self._envs.observations[0].copy())

    def __reduce__(self) -> Any:
        """A policy often holds on to its environment, of which it can need only the spaces."""
        return _SpacesOnly, (), {"observation_space": self.observation_space, "action_space": self.action_space}


class _SpacesOnly(gymnasium.Env[Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        raise TypeError("A copy of `env` holds only its spaces, since its steps could not be counted. Step `env`")


@contextmanager
def _environment_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _EnvironmentFailed from error


@contextmanager
def trainer_faults(name: str, files: Sequence[tuple[str, str]] = (), env: GymAdapter | None = None) -> Iterator[None]:
    """Turns what the trainer raises into a SetupError, or into a RewardFault if it diverged on `env`'s rewards.

    `files` holds the path and text of the user's trainer files, so that the message can name a line.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except _EnvironmentFailed as carrier:
        assert carrier.__cause__
        raise carrier.__cause__ from carrier.__cause__.__cause__
    except (Exception, SystemExit) as error:
        not_finite = _NOT_FINITE.search(f"{type(error).__name__} {error}")
        largest = env.largest_reward if env else 0.0
        if largest > OVERFLOWING_REWARD or (not_finite and largest > LARGE_REWARD):
            message = (
                f"The trainer {name} diverged on this reward, whose size reaches {largest:.0e} in one step. "
                "Scale it down, or bound its steepest term, so that it stays near 1."
            )
            raise RewardFault("non_finite", message) from error
        cause = explain(error, name, files) if files else f"{error_line(error)}. Check train.options."
        raise SetupError(f"The trainer {name} failed. {cause}") from error


_ENVIRONMENT_OPTIONS = ("action_repeat", "episode_steps", "num_envs")


@dataclass(frozen=True, config=TYPED)
class ExternalOptions(LearnerOptions):
    arguments: dict[str, Any] = field(default_factory=dict)
    """For the trainer: all of `train.options` but those that shape its environment, such as `action_repeat`."""

    @classmethod
    def check(cls, given: Mapping[str, Any], learner: str) -> None:
        LearnerOptions.check({name: given[name] for name in (*_ENVIRONMENT_OPTIONS, "gamma") if name in given}, learner)
        if given.get("num_envs", 1) != 1:
            raise InputError(f"{learner} is handed one environment. Unset train.options.num_envs.")

    def changed(self, given: Mapping[str, Any]) -> Self:
        arguments = self.arguments | {name: value for name, value in given.items() if name not in _ENVIRONMENT_OPTIONS}
        return super().changed({**given, "arguments": arguments})


def refuse_unknown(given: Mapping[str, Any], learner: str, function: Callable[..., Any], *supplied: str) -> None:
    """Raises InputError for an option that `function` does not take, or one of those `supplied` by rewardsmith."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    known = [name for name in (*parameters, *_ENVIRONMENT_OPTIONS) if name not in supplied]
    for name in given:
        if name in supplied or not (takes_any or name in known):
            raise InputError(f"train.options.{name}: `{learner}` has no such option. {nearest(name, known)}")
