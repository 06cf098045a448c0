"""Proximal Policy Optimization (Schulman et al., 2017), in the manner of CleanRL: one file, top to bottom.

Networks this small cost little but call overhead. So the policy acts in NumPy, on memory that it shares with
the torch tensors that learn, and the loss's gradient is written out, which a test holds to autograd's.
"""

import math
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import TrainJob
from rewardsmith.train.environments import Environments
from rewardsmith.train.learners.moments import OBS_VARIANCE_FLOOR, Moments
from rewardsmith.train.learners.profiles import Profile
from rewardsmith.train.snapshot import Snapshot


def gae(rewards: Array, values: Array, next_values: Array, terminated: Array, ended: Array, profile: Profile) -> Array:
    """Generalised advantage estimates, with time on the first axis.

    `next_values` are those of the observations before any reset. An episode that ran out of time is
    therefore continued by its value, and only one that terminated is worth nothing more.
    """
    deltas = rewards + profile.gamma * next_values * ~terminated - values
    carry = profile.gamma * profile.gae_lambda * ~ended
    for t in reversed(range(len(deltas) - 1)):
        deltas[t] += carry[t] * deltas[t + 1]
    return deltas


class PPO:
    Options = Profile

    def __init__(self, environments: Environments, job: TrainJob, profile: Profile, start: Policy | None) -> None:
        torch.set_num_threads(1)
        self.envs, self.job, self.profile = environments, job, profile
        self.rng, self.layers = np.random.default_rng([job.seed, 2]), len(profile.hidden) + 1

        action = environments.action
        self.continuous = action.kind == "box"
        self.low = np.array([-np.inf if bound is None else bound for bound in action.low])
        self.high = np.array([np.inf if bound is None else bound for bound in action.high])
        scaled = np.isfinite(self.high - self.low) & profile.normalise
        low, high = np.where(scaled, self.low, -1.0), np.where(scaled, self.high, 1.0)
        self.shift, self.scale = (high + low) / 2, (high - low) / 2
        self.choices = [] if self.continuous else (self.high - self.low + 1).astype(int).tolist()

        inputs = environments.observations.shape[1]
        self.obs_moments, self.reward_moments, self.return_moments = Moments(inputs), Moments(1), Moments(1)
        self.obs_mean, self.obs_std = np.zeros(inputs), np.ones(inputs)
        self.obs_clip = 10.0 if profile.normalise else 1e30
        self.discounted = np.zeros(len(environments.sims))
        self.noise = self.rng.standard_normal((len(environments.sims), action.size))

        weights = self._network("actor", inputs, sum(self.choices) or action.size, gain=0.01)
        weights |= self._network("critic", inputs, 1, gain=1.0)
        weights["log_std"] = np.full(action.size, profile.log_std)
        if start is not None:
            # Only the behaviour carries over. The critic valued another reward, and exploration starts anew.
            weights |= {name: array for name, array in start.arrays.items() if name.startswith("actor.")}
            self.obs_mean, self.obs_std = start.arrays["obs_mean"], start.arrays["obs_std"]
            self.obs_moments.count = start.about["obs_count"]
            self.obs_moments.mean = self.obs_mean
            self.obs_moments.var = np.maximum(self.obs_std**2 - OBS_VARIANCE_FLOOR, 0)

        # Every weight and gradient is a view of one flat vector, so clipping and Adam take one call each.
        self.flat = torch.tensor(np.concatenate(list(weights.values()), axis=None), dtype=torch.float32)
        self.gradient = torch.zeros_like(self.flat)
        sizes = [array.size for array in weights.values()]
        self.tensors, self.grads = (
            {name: part.view(weights[name].shape) for name, part in zip(weights, flat.split(sizes), strict=True)}
            for flat in (self.flat, self.gradient)
        )
        self.arrays = {name: tensor.numpy() for name, tensor in self.tensors.items()}
        self.adam_state = [torch.zeros_like(self.flat), torch.zeros_like(self.flat), torch.zeros(())]

    def _network(self, name: str, inputs: int, outputs: int, gain: float) -> dict[str, Array]:
        weights: dict[str, Array] = {}
        generator = torch.Generator().manual_seed(int(self.rng.integers(2**31)))
        for layer, shape in enumerate(pairwise((inputs, *self.profile.hidden, outputs))):
            layer_gain = gain if layer == self.layers - 1 else math.sqrt(2)
            weight = torch.nn.init.orthogonal_(torch.empty(shape), layer_gain, generator)
            weights |= {f"{name}.{layer}.weight": weight.numpy(), f"{name}.{layer}.bias": np.zeros(shape[1])}
        return weights

    @torch.inference_mode()
    def advance(self) -> None:
        envs, profile = self.envs, self.profile
        remaining = 1 - envs.env_steps / self.job.steps
        self._adopt_normaliser()

        rollout: list[tuple[Array, ...]] = []
        while len(rollout) < profile.num_steps and envs.env_steps < self.job.steps:
            observations = envs.observations
            sample, action = self._act(self._normalised(observations))
            step = envs.step(action)
            rollout.append((observations, sample, step.next_obs, step.terminated, step.ended))
        obs, samples, next_obs, terminated, ended = map(np.array, zip(*rollout, strict=True))
        rewards = envs.rewards()

        if profile.normalise:
            rewards = self._normalised_rewards(rewards, ended)
            first = not self.obs_moments.count
            self.obs_moments.add(obs.reshape(rewards.size, -1))
            if first:  # A fresh policy all but ignores its input, so the switch changes nothing it did.
                self._adopt_normaliser()

        inputs = torch.from_numpy(self._normalised(obs)).flatten(0, 1)
        actions = torch.tensor(samples, dtype=torch.float32 if self.continuous else torch.int64).flatten(0, 1)
        log_probs, _ = self._log_probs(self._forward("actor", inputs)[-1], actions)
        values = self._forward("critic", inputs)[-1].view(rewards.shape).numpy()
        onward = self._forward("critic", torch.from_numpy(self._normalised(next_obs)).flatten(0, 1))[-1]
        advantages = gae(rewards, values, onward.view(rewards.shape).numpy(), terminated, ended, profile)
        targets = torch.tensor(np.stack([advantages, advantages + values]), dtype=torch.float32).flatten(1)

        rate = profile.learning_rate * (remaining if profile.anneal_lr else 1)
        size = profile.num_envs * profile.num_steps // profile.num_minibatches
        for _ in range(profile.update_epochs):
            order = torch.from_numpy(self.rng.permutation(len(inputs)))
            columns = (column[order].split(size) for column in (inputs, actions, log_probs, *targets))
            for minibatch in zip(*columns, strict=True):
                if len(minibatch[0]) > 1:
                    self.differentiate(*minibatch)
                    self._descend(rate)

    def _act(self, x: Array) -> tuple[Array, Array]:
        """What was sampled, and the action that the environments get."""
        for layer in range(self.layers):
            x = np.tanh(x) if layer else x
            x = x @ self.arrays[f"actor.{layer}.weight"] + self.arrays[f"actor.{layer}.bias"]
        if self.continuous:
            memory, fresh = self.profile.noise_memory, self.rng.standard_normal(x.shape)
            self.noise = memory * self.noise + math.sqrt(1 - memory**2) * fresh
            sample = x + np.exp(self.arrays["log_std"]) * self.noise
            return sample, np.minimum(np.maximum(self.shift + self.scale * sample, self.low), self.high)
        noisy = np.split(x + self.rng.gumbel(size=x.shape), np.cumsum(self.choices)[:-1], axis=1)
        sample = np.stack([logits.argmax(axis=1) for logits in noisy], axis=1)
        return sample, self.low + sample

    def differentiate(self, x: Tensor, actions: Tensor, old: Tensor, advantages: Tensor, returns: Tensor) -> None:
        """Fills `gradient` for the loss: clipped surrogate + vf_coef * squared error - ent_coef * entropy."""
        profile, count = self.profile, len(x)
        actor, critic = self._forward("actor", x), self._forward("critic", x)
        log_probs, parts = self._log_probs(actor[-1], actions)
        spread, centre = torch.std_mean(advantages)
        advantages = (advantages - centre) / (spread + 1e-8)
        ratio = (log_probs - old).exp()
        surrogate = advantages * ratio
        unclipped = surrogate <= advantages * ratio.clamp(1 - profile.clip_coef, 1 + profile.clip_coef)
        grad = torch.where(unclipped, surrogate / -count, 0.0)[:, None]  # of the loss in each log-probability

        if self.continuous:
            [z] = parts
            at_output = grad * z / self.tensors["log_std"].exp()
            self.grads["log_std"].copy_((grad * (z.square() - 1)).sum(0) - profile.ent_coef)
        else:
            columns = []
            for i, table in enumerate(parts):
                chances = table.exp()
                entropy = -(chances * table).sum(1, keepdim=True)
                spreading = chances * (profile.ent_coef / count * (table + entropy) - grad)
                columns.append(spreading.scatter_add_(1, actions[:, i, None], grad))
            at_output = torch.cat(columns, dim=1)
        self._backward("actor", actor, at_output)
        self._backward("critic", critic, (critic[-1] - returns[:, None]) * (2 * profile.vf_coef / count))

    def _descend(self, rate: float) -> None:
        norm = float(self.gradient.norm())
        if not math.isfinite(norm):  # Only rewards too large for float32 get here; skip them.
            return
        self.gradient *= min(1.0, self.profile.max_grad_norm / (norm + 1e-6))
        mean, square, step = ([state] for state in self.adam_state)
        # The functional form, because constructing an Optimizer imports the compiler, which takes seconds.
        adam(
            [self.flat], [self.gradient], mean, square, [], step, foreach=False,
            lr=rate, beta1=0.9, beta2=0.999, eps=1e-5, weight_decay=0, amsgrad=False, maximize=False,
        )  # fmt: skip

    def _forward(self, network: str, x: Tensor) -> list[Tensor]:
        """Each layer's input, then the output."""
        trace = [x]
        for layer in range(self.layers):
            x = torch.addmm(self.tensors[f"{network}.{layer}.bias"], x, self.tensors[f"{network}.{layer}.weight"])
            trace.append(x.tanh_() if layer < self.layers - 1 else x)
        return trace

    def _backward(self, network: str, trace: list[Tensor], grad: Tensor) -> None:
        for layer in reversed(range(self.layers)):
            torch.mm(trace[layer].T, grad, out=self.grads[f"{network}.{layer}.weight"])
            torch.sum(grad, 0, out=self.grads[f"{network}.{layer}.bias"])
            if layer:
                grad = (grad @ self.tensors[f"{network}.{layer}.weight"].T) * (1 - trace[layer].square())

    def _log_probs(self, output: Tensor, actions: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Of each action, up to a constant; and the standardised noise, or each choice's log-softmax."""
        if self.continuous:
            log_std = self.tensors["log_std"]
            z = (actions - output) / log_std.exp()
            return -0.5 * z.square().sum(1) - log_std.sum(), [z]
        tables = [logits.log_softmax(1) for logits in output.split(self.choices, dim=1)]
        chosen = [table.gather(1, actions[:, i, None]) for i, table in enumerate(tables)]
        return torch.cat(chosen, dim=1).sum(1), tables

    def _adopt_normaliser(self) -> None:
        if self.obs_moments.count:
            self.obs_mean = self.obs_moments.mean
            self.obs_std = np.sqrt(self.obs_moments.var + OBS_VARIANCE_FLOOR)

    def _normalised(self, observations: Array) -> Array:
        scaled = (observations - self.obs_mean) / self.obs_std
        return np.minimum(np.maximum(scaled, -self.obs_clip), self.obs_clip).astype(np.float32)

    def _normalised_rewards(self, rewards: Array, ended: Array) -> Array:
        # Where an episode can end early, a constant decides whether ending pays, so it must stay.
        if not self.envs.can_terminate:
            self.reward_moments.add(rewards.reshape(-1, 1))
            rewards = rewards - self.reward_moments.mean
        returns = np.empty_like(rewards)
        for t, reward in enumerate(rewards):
            returns[t] = self.profile.gamma * self.discounted + reward
            self.discounted = returns[t] * ~ended[t]
        self.return_moments.add(returns.reshape(-1, 1))
        return rewards / np.sqrt(self.return_moments.var + 1e-16)

    def snapshot(self) -> Snapshot:
        return {
            "tensors": [tensor.numpy() for tensor in (self.flat, *self.adam_state)],
            "moments": [vars(moments) for moments in (self.obs_moments, self.reward_moments, self.return_moments)],
            "running": [self.discounted, self.noise, self.rng.bit_generator.state],
        }

    def restore(self, state: Snapshot) -> None:
        for tensor, array in zip((self.flat, *self.adam_state), state["tensors"], strict=True):
            tensor.copy_(torch.from_numpy(array))
        moments = (self.obs_moments, self.reward_moments, self.return_moments)
        for each, saved in zip(moments, state["moments"], strict=True):
            vars(each).update(saved)
        self.discounted, self.noise, self.rng.bit_generator.state = state["running"]

    def policy(self) -> Policy:
        arrays = {name: array.copy() for name, array in self.arrays.items()}
        arrays |= {"obs_mean": self.obs_mean, "obs_std": self.obs_std}
        arrays |= {"action_low": self.low, "action_high": self.high}
        if self.continuous:
            arrays |= {"action_shift": self.shift, "action_scale": self.scale}
        about = {
            "hold": self.profile.action_repeat,
            "layers": self.layers,
            "obs_clip": self.obs_clip,
            "obs_count": self.obs_moments.count,
            "action_kind": self.envs.action.kind,
            "action_shape": self.envs.action.shape,
            "own_observation": self.job.own_observation,
        }
        return Policy(arrays, about)
