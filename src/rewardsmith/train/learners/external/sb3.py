"""The `sb3:NAME` learners: train with Stable-Baselines3, and store the actor as a NumPy multilayer perceptron."""

import sys
from contextlib import redirect_stdout, suppress
from importlib.metadata import version
from math import ceil
from typing import Any

import gymnasium
import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3.common import noise
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFrequencyUnit
from torch import nn

from rewardsmith.config.rules import refuse_too_short
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, Unsupported
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.faults import error_line
from rewardsmith.tasks.sim.rollout import finite_action_bounds
from rewardsmith.train.environments import Environments
from rewardsmith.train.learners.external.gym_adapter import (
    ExternalOptions,
    GymAdapter,
    StepLimitReached,
    refuse_unknown,
    trainer_faults,
)

_STATE = "critic.sb3."
"""The prefix under which a policy file holds all of the model's weights. Only a warm start reads them."""
_COUNTS = ("batch_size", "buffer_size", "n_epochs", "n_steps", "policy_delay", "target_update_interval")
_RATES = ("learning_rate", "max_grad_norm")


class StableBaselines:
    Options = ExternalOptions

    @staticmethod
    def identity(name: str) -> str:
        return f"{version('stable-baselines3')} {version('torch')}"

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        name, given = settings.train.learner, settings.train.options
        refuse_unknown(given, name, _algorithm(name), "env", "seed", "_init_setup_model")
        _refuse_idle_options(given, name)
        options = ExternalOptions().changed(given)
        try:
            with redirect_stdout(sys.stderr):
                env = _FlatEnv(None, task.observation_size, task.action)
                model = _model(name, env, 0, options.arguments)
        except Exception as error:
            if "as action spaces" in str(error):
                fix = "Use sb3:PPO or sb3:A2C, which take any."
                raise Unsupported(f"{name} takes other actions", f"has {task.action.kind} ones", fix) from None
            raise InputError(f"{name} refuses its train.options. {error_line(error)}.") from None
        _layers(model.policy, name)
        episode_steps = min(options.episode_steps or task.episode_steps, task.episode_steps)
        first_update, deciding = _first_update(model, ceil(episode_steps / options.action_repeat))
        refuse_too_short(settings, options.action_repeat, first_update, deciding)

    def __init__(
        self, environments: Environments, job: TrainJob, options: ExternalOptions, start: Policy | None
    ) -> None:
        self.envs, self.job, self.options = environments, job, options
        self.adapter = GymAdapter(environments, job.own_observation, job.steps)
        self.env = _FlatEnv(self.adapter, environments.observations.shape[1], environments.action)
        torch.set_num_threads(1)
        with trainer_faults(job.learner):
            self.model = _model(job.learner, self.env, job.seed, options.arguments)
            if start:
                state = {k.removeprefix(_STATE): v for k, v in start.arrays.items() if k.startswith(_STATE)}
                self.model.policy.load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    def advance(self) -> None:
        # Left alone, it would finish its last rollout past the budget on which methods are compared.
        with trainer_faults(self.job.learner, env=self.adapter), suppress(StepLimitReached):
            self.model.learn(ceil(self.job.steps / self.options.action_repeat))

    def policy(self) -> Policy:
        policy, action = self.model.policy, self.envs.action
        linear, activation = _layers(policy, self.job.learner)
        low, high = finite_action_bounds(action)
        size, squashed = self.envs.observations.shape[1], policy.squash_output
        arrays = {_STATE + name: _array(tensor) for name, tensor in policy.state_dict().items()}
        with trainer_faults(self.job.learner, env=self.adapter):
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise FloatingPointError("its weights became NaN or infinite")
        arrays |= {"obs_mean": np.zeros(size), "obs_std": np.ones(size), "action_low": low, "action_high": high}
        arrays["action_shift"] = (low + high) / 2 if squashed else np.zeros_like(low)
        arrays["action_scale"] = (high - low) / 2 if squashed else np.ones_like(low)
        if getattr(getattr(policy, "actor", None), "use_sde", False) and policy.actor.clip_mean > 0:
            most = np.tanh(policy.actor.clip_mean) * arrays["action_scale"]
            arrays |= {"action_low": arrays["action_shift"] - most, "action_high": arrays["action_shift"] + most}
        for at, layer in enumerate(linear):
            arrays |= {f"actor.{at}.weight": _array(layer.weight.T), f"actor.{at}.bias": _array(layer.bias)}
        about = {"layers": len(linear), "activation": activation, "squashed": squashed, "obs_clip": 1e30}
        about |= {"action_kind": action.kind, "action_shape": action.shape, "hold": self.options.action_repeat}
        return Policy(arrays, about | {"own_observation": self.job.own_observation})


class _FlatEnv(gymnasium.Env[Any, Any]):
    """Flattens observations and actions, and numbers discrete actions from 0, as every algorithm needs."""

    def __init__(self, env: Any, size: int, action: ActionInfo) -> None:
        low, high = finite_action_bounds(action)
        self.env = env
        self.action_offset = np.zeros_like(low) if action.kind == "box" else low
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        if action.kind == "box":
            self.action_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        else:
            choices = (high - low + 1).astype(int)
            self.action_space = spaces.Discrete(choices[0]) if action.size == 1 else spaces.MultiDiscrete(choices)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return spaces.flatten(self.env.observation_space, self.env.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(self.action_offset + action)
        return spaces.flatten(self.env.observation_space, obs), *rest


def _algorithm(name: str) -> Any:
    return getattr(stable_baselines3, name.partition(":")[2])


def _refuse_idle_options(given: dict[str, Any], name: str) -> None:
    """Refuses values that Stable-Baselines3 accepts, but with which it would change no weight or fail mid-training."""
    for option, value in given.items():
        whole = isinstance(value, int) and not isinstance(value, bool)
        frequency = value[0] if isinstance(value, list | tuple) and value else value
        if option in _COUNTS and not (whole and value > 0):
            need = "a whole number above 0"
        elif option in _RATES and not (isinstance(value, int | float) and value > 0):
            need = "a number above 0"
        elif option == "gradient_steps" and not (whole and value != 0):
            need = "a whole number above 0, or -1 for one update a step"
        elif option == "learning_starts" and not isinstance(value, int | float):
            need = "a number"
        elif option == "train_freq" and isinstance(frequency, int) and frequency < 1:
            need = "a frequency of 1 or more"
        else:
            continue
        raise InputError(f"{name} would make no update with train.options.{option}={value!r:.80}. Give {need}.")


def _first_update(model: Any, episode_length: int) -> tuple[int, str]:
    """The agent step after which the actor is first updated, and the options that decide it, as text."""
    if isinstance(model, OnPolicyAlgorithm):
        return model.n_steps, f"n_steps={model.n_steps}"
    period, unit = model.train_freq
    deciding = f"learning_starts={model.learning_starts} and train_freq={period}"
    if unit == TrainFrequencyUnit.EPISODE:
        period *= episode_length
        deciding += " episode(s)"
    delay = getattr(model, "policy_delay", 1)
    if delay > 1:
        deciding = f"policy_delay={delay}, {deciding}"
    updates_per_period = model.gradient_steps if model.gradient_steps > 0 else period
    idle_periods = int(max(model.learning_starts, 0) // period)
    return (idle_periods + ceil(delay / updates_per_period)) * period, deciding


def _model(name: str, env: _FlatEnv, seed: int, given: dict[str, Any]) -> Any:
    """Settings hold no objects, so an activation is given by its name, and Gaussian action noise by its deviation."""
    arguments = {"policy": "MlpPolicy", "device": "cpu"} | given
    if arguments["policy"] == "MultiInputPolicy":  # It only flattens a Dict, which is done already.
        arguments["policy"] = "MlpPolicy"
    if network := dict(given.get("policy_kwargs") or {}):
        if "activation_fn" in network:
            network["activation_fn"] = getattr(nn, network["activation_fn"].rpartition(".")[2])
        arguments["policy_kwargs"] = network
    if sigma := given.get("action_noise"):
        ones = np.ones(env.action_space.shape or ())
        arguments["action_noise"] = noise.NormalActionNoise(0 * ones, sigma * ones)
    if isinstance(given.get("train_freq"), list):
        arguments["train_freq"] = tuple(given["train_freq"])
    if "replay_buffer_class" in given:
        raise ValueError("a replay buffer of another class, such as HER's, needs a trainer file")
    model = _algorithm(name)(env=env, seed=seed, **arguments)
    if not (given.get("verbose") or given.get("tensorboard_log")):
        model.set_logger(Logger(None, []))  # Or each training leaves an empty folder behind.
    return model


def _layers(policy: Any, name: str) -> tuple[list[nn.Linear], str]:
    """The linear layers from observation to action, and the activation between them."""
    if hasattr(policy, "q_net"):
        parts = [policy.q_net.q_net]
    elif hasattr(policy, "actor"):
        parts = [getattr(policy.actor, "latent_pi", nn.Sequential()), policy.actor.mu]
    else:
        parts = [policy.mlp_extractor.policy_net, policy.action_net]
    if policy.activation_fn not in (nn.ReLU, nn.Tanh):
        raise InputError(f"{name} can have activation_fn ReLU or Tanh. For another, call it from a trainer file.")
    linear = [layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear)]
    return linear, policy.activation_fn.__name__.lower()


def _array(tensor: torch.Tensor) -> Any:
    return np.array(tensor.detach().cpu().numpy(), order="C")
