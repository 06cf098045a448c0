"""A training's environment as a plain Gymnasium one, which counts the steps and records the curves."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from hashlib import sha256
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rewardsmith.errors import SetupError
from rewardsmith.policies.function import flat_action, observation_space
from rewardsmith.tasks.faults import brief, explain
from rewardsmith.tasks.sim.rollout import reach
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments


class Overrun(BaseException):
    """A step past the allowance. Like `_Escape`, it passes a trainer's `except Exception`."""


class _Escape(BaseException):
    """Carries a fault of the reward or the task out through the trainer, as its cause."""


class View(gymnasium.Env[Any, Any]):
    """Its `info` is empty, since the task's score must not reach a search that is unsupervised."""

    def __init__(self, envs: Environments, own_observation: bool, allowance: int) -> None:
        self._envs, self._allowance, self._live = envs, allowance, False
        sim = envs.sims[0]
        self.observation_space = observation_space(sim, envs.observations.shape[1] if own_observation else None)
        self.action_space = sim.env.action_space
        if envs.action.kind == "box":  # Trainers scale their actions by the bounds, so those must be finite.
            low, high = (side.reshape(envs.action.shape).astype(np.float32) for side in reach(envs.action))
            self.action_space = spaces.Box(low, high)
        self.history = sha256()
        """Of every action taken."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._envs.sims[0].steps:
            with _ours():
                self._envs.restart(0, None if seed is None else seed % EVALUATION_SEEDS)
        self._live = True
        return spaces.unflatten(self.observation_space, self._envs.observations[0].copy()), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        envs = self._envs
        if envs.env_steps >= self._allowance:
            raise Overrun
        if not self._live:
            raise gymnasium.error.ResetNeeded("Call env.reset() before the first step and after each episode")
        flat = flat_action(action, envs.action)
        self.history.update(flat.tobytes())
        with _ours():
            step, reward = envs.step(flat[None]), envs.rewards().item()
            envs.on_step()
        terminated, self._live = bool(step.terminated[0]), not step.ended[0]
        obs = spaces.unflatten(self.observation_space, step.next_obs[0].copy())
        return obs, reward, terminated, not (self._live or terminated), {}

    def __reduce__(self) -> Any:
        """A policy often holds on to its environment, of which it can need only the spaces."""
        return _Copy, (), {"observation_space": self.observation_space, "action_space": self.action_space}


class _Copy(gymnasium.Env[Any, Any]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        raise TypeError("A copy of `env` holds only its spaces, since its steps could not be counted. Step `env`")


@contextmanager
def _ours() -> Iterator[None]:
    try:
        yield
    except Exception as fault:
        raise _Escape from fault


@contextmanager
def trainer_faults(name: str, files: Sequence[tuple[str, str]] = ()) -> Iterator[None]:
    """What the trainer raises becomes a SetupError, so that no reward is blamed or cached as bad."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except _Escape as escape:
        assert escape.__cause__
        raise escape.__cause__ from escape.__cause__.__cause__
    except (Exception, SystemExit) as error:
        cause = explain(error, name, files) if files else f"{brief(error)}. Check train.options."
        raise SetupError(f"The trainer {name} failed. {cause}") from error
