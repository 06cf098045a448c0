"""Trains with an algorithm of Stable-Baselines3, and keeps its actor as a plain perceptron."""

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
from torch import nn

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, Unsupported
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.faults import brief
from rewardsmith.tasks.sim.rollout import reach
from rewardsmith.train.environments import Environments
from rewardsmith.train.learners.external.options import Passed, refuse_unknown
from rewardsmith.train.learners.external.view import Overrun, View, trainer_faults

_STATE = "critic.sb3."
"""Before the names of all the model's weights, which only a warm start reads."""


class StableBaselines:
    Options = Passed

    @staticmethod
    def identity(name: str) -> str:
        return f"{version('stable-baselines3')} {version('torch')}"

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        name, given = settings.train.learner, settings.train.options
        refuse_unknown(given, name, _algorithm(name), "env", "seed", "_init_setup_model")
        try:
            with redirect_stdout(sys.stderr):
                env = _Flat(None, task.observation_size, task.action)
                model = _model(name, env, 0, Passed().changed(given).arguments)
        except Exception as error:
            if "as action spaces" in str(error):
                fix = "Use sb3:PPO or sb3:A2C, which take any."
                raise Unsupported(f"{name} takes other actions", f"has {task.action.kind} ones", fix) from None
            raise InputError(f"{name} refuses its train.options. {brief(error)}.") from None
        _layers(model.policy, name)

    def __init__(self, environments: Environments, job: TrainJob, options: Passed, start: Policy | None) -> None:
        self.envs, self.job, self.options = environments, job, options
        view = View(environments, job.own_observation, job.steps)
        self.env = _Flat(view, environments.observations.shape[1], environments.action)
        torch.set_num_threads(1)
        with trainer_faults(job.learner):
            self.model = _model(job.learner, self.env, job.seed, options.arguments)
            if start:
                state = {k.removeprefix(_STATE): v for k, v in start.arrays.items() if k.startswith(_STATE)}
                self.model.policy.load_state_dict({name: torch.tensor(array) for name, array in state.items()})

    def advance(self) -> None:
        # It would finish a rollout of 2,048 steps past the budget, on which methods are compared.
        with trainer_faults(self.job.learner), suppress(Overrun):
            self.model.learn(ceil(self.job.steps / self.options.action_repeat))
        self.envs.finished = True

    def policy(self) -> Policy:
        policy, action = self.model.policy, self.envs.action
        linear, activation = _layers(policy, self.job.learner)
        low, high = reach(action)
        size, squashed = self.envs.observations.shape[1], policy.squash_output
        arrays = {_STATE + name: _array(tensor) for name, tensor in policy.state_dict().items()}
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


class _Flat(gymnasium.Env[Any, Any]):
    """Flat observations, and flat actions whose choices start at 0, which every algorithm takes."""

    def __init__(self, view: Any, size: int, action: ActionInfo) -> None:
        low, high = reach(action)
        self.view, self.first = view, 0 * low if action.kind == "box" else low
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,), np.float32)
        if action.kind == "box":
            self.action_space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        else:
            choices = (high - low + 1).astype(int)
            self.action_space = spaces.Discrete(choices[0]) if action.size == 1 else spaces.MultiDiscrete(choices)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return spaces.flatten(self.view.observation_space, self.view.reset(seed=seed)[0]), {}

    def step(self, action: Any) -> Any:
        obs, *rest = self.view.step(self.first + action)
        return spaces.flatten(self.view.observation_space, obs), *rest


def _algorithm(name: str) -> Any:
    return getattr(stable_baselines3, name.partition(":")[2])


def _model(name: str, env: _Flat, seed: int, given: dict[str, Any]) -> Any:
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
