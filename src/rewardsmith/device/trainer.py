"""Runs rsl_rl's PPO beside the simulator. Its methods take and give plain data, which can cross the bridge.

It calls the algorithm as rsl_rl's `OnPolicyRunner` does. The runner's logger, which can report to services such as
Weights & Biases, is never built.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import torch
from rsl_rl.algorithms import PPO
from rsl_rl.models import MLPModel
from rsl_rl.modules import EmpiricalDiscountedVariationNormalization
from rsl_rl.storage import RolloutStorage
from tensordict import TensorDict

from rewardsmith.device.graph import Graph
from rewardsmith.device.tensor_env import Layout, TensorEnv, TensorStep

_PPO_OPTIONS = (
    "gamma",
    "lam",
    "clip_param",
    "entropy_coef",
    "learning_rate",
    "desired_kl",
    "num_learning_epochs",
    "num_mini_batches",
)


class Setup(TypedDict):
    layout: Layout
    reward: list[Any] | None
    """The operations of a `Graph`. With None, the one component is the simulator's own reward."""
    running_fields: list[Any] | None
    options: dict[str, Any]
    """The fields of `RslRlOptions`."""
    seed: int
    watched: int
    """How many copies, counted from the first, have their steps returned by `collect`."""
    weights: dict[str, Any] | None
    """For a warm start, what `Trainer.weights` gave."""


class Rollout(TypedDict):
    """Its arrays have the axes (simulator steps, watched copies, ...). Its flags cover all copies."""

    steps: dict[str, Any]
    """The fields of `TensorStep`."""
    components: Any
    finite_observations: bool
    finite_rewards: bool


class Trainer:
    """Call `restart`, and then `collect` and `update` in turn. `env` and `values` are those of `TensorEnv`."""

    def __init__(self, env: Any, values: Callable[[], Mapping[str, Any]], setup: Setup) -> None:
        layout, options = setup["layout"], setup["options"]
        self._env = TensorEnv(env, values, layout, setup["running_fields"])
        device = self._env.device
        self._watched, self._repeat, self._action_size = setup["watched"], options["action_repeat"], len(layout["low"])
        self._reward = Graph(setup["reward"], device) if setup["reward"] else None
        torch.set_num_threads(1)
        torch.manual_seed(setup["seed"])
        example = TensorDict(policy=torch.zeros(1, layout["observation_size"]))
        groups = {"actor": ["policy"], "critic": ["policy"]}
        network = {"hidden_dims": options["hidden"], "activation": options["activation"], "obs_normalization": True}
        noise = {"class_name": "GaussianDistribution", "init_std": options["init_std"]}
        actor = MLPModel(example, groups, "actor", self._action_size, **network, distribution_cfg=noise)
        critic = MLPModel(example, groups, "critic", 1, **network)
        self._ppo = PPO(actor, critic, None, device=device, **{name: options[name] for name in _PPO_OPTIONS})
        # Candidates' rewards differ in size, and PPO clips the critic's steps at a fixed one.
        self._scaled = EmpiricalDiscountedVariationNormalization((), gamma=options["gamma"]).to(device)
        self._modules = torch.nn.ModuleDict({"actor": actor, "critic": critic, "rewards": self._scaled})
        if setup["weights"]:
            self._modules.load_state_dict({name: torch.tensor(each) for name, each in setup["weights"].items()})

    def restart(self, seed: int) -> Any:
        """Starts an episode in every copy, and gives the watched copies' fields."""
        return self._env.restart(seed, self._watched)[: self._watched].cpu().numpy()

    @torch.no_grad()
    def collect(self, agent_steps: int) -> Rollout | str:
        """Takes a rollout. If the reward fails, it gives the error's text."""
        env, ppo, obs = self._env, self._ppo, self._observations()
        ppo.storage = RolloutStorage("rl", env.num_envs, agent_steps, obs, [self._action_size], env.device)
        steps, components, counted = [], [], []
        for _ in range(agent_steps):
            outputs = ppo.act(obs)
            ended = terminated = torch.zeros(env.num_envs, dtype=torch.bool, device=env.device)
            for _ in range(self._repeat):
                step, transition = env.step(outputs)
                try:
                    components.append(self._reward(*transition) if self._reward else step.reference[:, None])
                except torch.OutOfMemoryError:  # The device may be full, which is no fault of the reward.
                    raise
                except (RuntimeError, IndexError) as error:
                    return str(error)
                steps.append([each[: self._watched] for each in step])
                # Once an episode has ended, the rest of the repeat belongs to the next one, and gets no reward.
                counted.append(~ended)
                terminated, ended = terminated | (step.terminated & ~ended), ended | step.ended
            obs = self._observations()
            # `update` adds the rewards, once they have been checked and their weights are known.
            no_reward = torch.zeros(env.num_envs, device=env.device)
            ppo.process_env_step(obs, no_reward, ended, {"time_outs": ended & ~terminated})
        self._components, self._counted = torch.stack(components), torch.stack(counted)
        columns = (torch.stack(column).cpu().numpy() for column in zip(*steps, strict=True))
        return {
            "steps": dict(zip(TensorStep._fields, columns, strict=True)),
            "components": self._components[:, : self._watched].cpu().numpy(),
            "finite_observations": bool(ppo.storage.observations["policy"].isfinite().all()),
            "finite_rewards": bool(self._components.float().square().sum().isfinite()),
        }

    def update(self, weights: Any, added: Any) -> None:
        """Learns from the latest rollout. A step's reward is its components times `weights`, plus `added`.

        `added` is a number, or has shape (simulator steps, copies).
        """
        ppo, env = self._ppo, self._env
        weights, added = (torch.as_tensor(each, dtype=torch.float64, device=env.device) for each in (weights, added))
        rewards = (self._components @ weights + added) * self._counted
        rewards = rewards.reshape(-1, self._repeat, env.num_envs).sum(1).float()
        with torch.no_grad():
            ppo.storage.rewards += torch.stack([self._scaled(each) for each in rewards])[..., None]
            ppo.compute_returns(self._observations())
        ppo.update()

    def weights(self) -> dict[str, Any]:
        """Copies of the networks' and normalisers' tensors, as arrays."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self._modules.state_dict().items()}

    def _observations(self) -> TensorDict:
        return TensorDict({"policy": self._env.observations()}, [self._env.num_envs])
