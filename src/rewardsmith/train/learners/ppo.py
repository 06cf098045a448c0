"""Proximal Policy Optimization (Schulman et al., 2017), in the manner of CleanRL: one file, top to bottom."""

import math
from dataclasses import asdict, replace
from itertools import accumulate
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.task import VECTOR_COPIES, Task
from rewardsmith.train.environments import Environments
from rewardsmith.train.learner import Snapshot
from rewardsmith.train.learners.network import (
    Adam,
    Network,
    ObsNormalizer,
    RunningMeanStd,
    hidden_of,
    restore_into,
    snapshot_of,
)
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions, Positive, Share, Widths, timescales


@dataclass(frozen=True, config=TYPED)
class PpoOptions(LearnerOptions):
    """Names follow CleanRL's. The defaults are Stable-Baselines3's, which is the `standard` profile."""

    hidden: Widths = (64, 64)
    """The hidden layers' widths."""
    num_steps: Count = 2048
    """Agent steps per environment between updates."""
    update_epochs: Count = 10
    num_minibatches: Count = 32
    learning_rate: Positive = 3e-4
    anneal_lr: bool = False
    gae_lambda: Share = 0.95
    clip_coef: Positive = 0.2
    ent_coef: float = 0.0
    vf_coef: Positive = 0.5
    max_grad_norm: Positive = 0.5
    log_std: Annotated[float, Field(ge=-20, le=5)] = 0.0
    """Of the Gaussian policy, at the start."""
    normalise: bool = False
    """Standardise observations and rewards, and scale actions to their bounds."""
    noise_memory: Share = 0.0
    """Correlation of the exploration noise from one agent step to the next."""

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        if profile == "standard":
            return cls()
        return cls().changed(
            asdict(profile_for(task, profile)) | ({} if task.suite in _BY_SUITE else timescales(task, info))
        )


_QUICK = PpoOptions(
    num_envs=4,
    num_steps=128,
    update_epochs=8,
    num_minibatches=4,
    learning_rate=1e-3,
    anneal_lr=True,
    gamma=0.98,
    log_std=-0.3,
    normalise=True,
)
_BY_SUITE = {
    "metaworld": replace(
        _QUICK,
        num_steps=15,
        update_epochs=10,
        num_minibatches=2,
        gamma=0.85,
        gae_lambda=0.85,
        log_std=-0.5,
        action_repeat=8,
        episode_steps=120,
        noise_memory=0.4,
    ),
    "mujoco": replace(_QUICK, gae_lambda=0.9, log_std=-0.5),
    "minigrid": replace(_QUICK, gamma=0.95, gae_lambda=0.9, ent_coef=0.02, episode_steps=128),
}
_BY_SUITE["humanoid-bench"] = _BY_SUITE["mujoco"]
_OWN = replace(_QUICK, num_steps=64, update_epochs=10, learning_rate=2e-3, ent_coef=0.005, noise_memory=0.5)
_OWN_VECTOR = replace(_OWN, num_envs=VECTOR_COPIES, num_steps=16, num_minibatches=8)


def profile_for(task: Task, name: str) -> PpoOptions:
    if name == "standard":
        return PpoOptions()
    options = _BY_SUITE.get(task.suite, _OWN_VECTOR if task.is_batched else _OWN)
    return replace(options, action_repeat=task.action_repeat) if task.action_repeat else options


def gae(
    rewards: Array, values: Array, next_values: Array, terminated: Array, ended: Array, options: PpoOptions
) -> Array:
    """Generalised advantage estimates, with time on the first axis.

    `next_values` are those of the observations before any reset. An episode that ran out of time is
    therefore continued by its value, and only one that terminated is worth nothing more.
    """
    deltas = rewards + options.gamma * next_values * ~terminated - values
    carry = options.gamma * options.gae_lambda * ~ended
    for t in reversed(range(len(deltas) - 1)):
        deltas[t] += carry[t] * deltas[t + 1]
    return deltas


class PPO:
    """The `ppo` learner, for continuous and discrete actions."""

    Options = PpoOptions

    def __init__(self, environments: Environments, job: TrainJob, options: PpoOptions, start: Policy | None) -> None:
        self.envs, self.job, self.options = environments, job, options
        self.rng = np.random.default_rng([job.seed, 2])
        action = environments.action
        self.continuous = action.kind == "box"
        self.low = np.array([-np.inf if bound is None else bound for bound in action.low])
        self.high = np.array([np.inf if bound is None else bound for bound in action.high])
        scaled = np.isfinite(self.high - self.low) & options.normalise
        low, high = np.where(scaled, self.low, -1.0), np.where(scaled, self.high, 1.0)
        self.shift, self.scale = (high + low) / 2, (high - low) / 2
        self.choices = [] if self.continuous else (self.high - self.low + 1).astype(int).tolist()

        self.normalizer = ObsNormalizer(environments.observations.shape[1], {}, options.normalise, start)
        self.reward_stats, self.return_stats = RunningMeanStd(1), RunningMeanStd(1)
        self.discounted = np.zeros(environments.num_envs)
        self.noise = self.rng.standard_normal((environments.num_envs, action.size))

        self.actor = self._network(*hidden_of(start, options.hidden), sum(self.choices) or action.size, gain=0.01)
        self.critic = self._network(*options.hidden, 1, gain=1.0)
        self.log_std = np.full(action.size, options.log_std, np.float32)
        self.log_std_grad = np.zeros_like(self.log_std)
        self.adams = [Adam(flat, 0.0, eps=1e-5) for flat in (self.actor.flat, self.critic.flat, self.log_std)]
        if start is not None:
            # Only the behaviour carries over. The critic valued another reward, and exploration starts anew.
            self.actor.load("actor", start.arrays)

    def _network(self, *sizes: int, gain: float) -> Network:
        """With orthogonal weights."""
        network = Network((self.normalizer.size, *sizes), self.rng, activation="tanh")
        for weight, bias in zip(network.weights, network.biases, strict=True):
            left, _, right = np.linalg.svd(self.rng.standard_normal(weight.shape), full_matrices=False)
            weight[:], bias[:] = left @ right * (gain if weight is network.weights[-1] else math.sqrt(2)), 0
        return network

    def advance(self) -> None:
        envs, options = self.envs, self.options
        remaining = 1 - envs.env_steps / self.job.steps
        self.normalizer.apply()
        rollout: list[tuple[Array, ...]] = []
        while len(rollout) < options.num_steps and envs.env_steps < self.job.steps:
            obs = envs.observations
            sample, action = self._act(self.actor(self.normalizer(obs)))
            step = envs.step(action)
            rollout.append((obs, sample, step.next_obs, step.terminated, step.ended, step.skipped))
        obs, actions, next_obs, terminated, ended, skipped = map(np.array, zip(*rollout, strict=True))
        rewards = envs.rewards()
        obs, actions, next_obs = (column.reshape(rewards.size, -1) for column in (obs, actions, next_obs))

        first = not self.normalizer.stats.count
        self.normalizer.update(obs)
        if first:  # A fresh policy all but ignores its input, so the switch changes nothing it did.
            self.normalizer.apply()
        rewards = self._normalised_rewards(rewards, ended) if options.normalise else rewards
        inputs, actions = self.normalizer(obs), actions.astype(np.float32 if self.continuous else np.intp)
        log_probs, _ = self._log_probs(self.actor(inputs), actions)
        values, next_values = (self.critic(x).reshape(rewards.shape) for x in (inputs, self.normalizer(next_obs)))
        advantages = gae(rewards, values, next_values, terminated, ended, options)

        rate = options.learning_rate * (remaining if options.anneal_lr else 1)
        size = max(2, options.num_envs * options.num_steps // options.num_minibatches)
        with np.errstate(over="ignore", invalid="ignore"):  # `_descend` skips what overflowed.
            targets = np.array([advantages.ravel(), (advantages + values).ravel()], np.float32)
            for _ in range(options.update_epochs):
                order = self.rng.permutation(np.flatnonzero(~skipped))
                columns = [column[order] for column in (inputs, actions, log_probs, *targets)]
                for start in range(0, len(order) - 1, size):
                    self.differentiate(*(column[start : start + size] for column in columns))
                    self._descend(rate)

    def _act(self, output: Array) -> tuple[Array, Array]:
        """What was sampled, and the action that the environments get."""
        if self.continuous:
            memory, fresh = self.options.noise_memory, self.rng.standard_normal(output.shape)
            self.noise[:] = memory * self.noise + math.sqrt(1 - memory**2) * fresh
            sample = output + np.exp(self.log_std) * self.noise
            return sample, np.minimum(np.maximum(self.shift + self.scale * sample, self.low), self.high)
        noisy = self._by_choice(output + self.rng.gumbel(size=output.shape))
        sample = np.stack([logits.argmax(axis=1) for logits in noisy], axis=1)
        return sample, self.low + sample

    def differentiate(self, x: Array, actions: Array, old: Array, advantages: Array, returns: Array) -> None:
        """Fills the gradients of the loss: clipped surrogate + vf_coef * squared error - ent_coef * entropy."""
        options, count = self.options, len(x)
        log_probs, parts = self._log_probs(self.actor(x), actions)
        advantages = advantages - advantages.sum() / count
        advantages /= math.sqrt(advantages @ advantages / (count - 1)) + 1e-8
        ratio = np.exp(log_probs - old)
        surrogate = advantages * ratio
        unclipped = surrogate <= advantages * ratio.clip(1 - options.clip_coef, 1 + options.clip_coef)
        grad = (surrogate * unclipped / -count)[:, None]  # of the loss in each log-probability
        if self.continuous:
            [z] = parts
            at_output = grad * z / np.exp(self.log_std)
            self.log_std_grad[:] = (grad * (z * z - 1)).sum(axis=0) - options.ent_coef
        else:
            columns = []
            for table, chosen in zip(parts, actions.T, strict=True):
                chances = np.exp(table)
                entropy = -(chances * table).sum(axis=1, keepdims=True)
                columns.append(chances * (options.ent_coef / count * (table + entropy) - grad))
                columns[-1][np.arange(count), chosen] += grad[:, 0]
            at_output, self.log_std_grad[:] = np.hstack(columns), 0
        self.actor.backward(at_output)
        self.critic.backward((self.critic(x) - returns[:, None]) * (2 * options.vf_coef / count))

    def _descend(self, rate: float) -> None:
        grads = (self.actor.grad, self.critic.grad, self.log_std_grad)
        norm = math.sqrt(sum(grad @ grad for grad in grads))
        if not math.isfinite(norm):  # Only rewards too large for float32 get here.
            return
        for adam, grad in zip(self.adams, grads, strict=True):
            grad *= min(1.0, self.options.max_grad_norm / (norm + 1e-6))
            adam.rate = rate
            adam.descend(grad)

    def _log_probs(self, output: Array, actions: Array) -> tuple[Array, list[Array]]:
        """Of each action, up to a constant; and the standardised noise, or each choice's log-softmax."""
        if self.continuous:
            z = (actions - output) / np.exp(self.log_std)
            return -0.5 * np.vecdot(z, z) - self.log_std.sum(), [z]
        tables = [logits - np.logaddexp.reduce(logits, axis=1, keepdims=True) for logits in self._by_choice(output)]
        chosen = [table[np.arange(len(table)), action] for table, action in zip(tables, actions.T, strict=True)]
        return np.sum(chosen, axis=0), tables

    def _by_choice(self, output: Array) -> list[Array]:
        return [output[:, end - size : end] for size, end in zip(self.choices, accumulate(self.choices), strict=True)]

    def _normalised_rewards(self, rewards: Array, ended: Array) -> Array:
        # Where an episode can end early, a constant decides whether ending is better, so it must stay.
        if not self.envs.can_terminate:
            self.reward_stats.add(rewards.reshape(-1, 1))
            rewards = rewards - self.reward_stats.mean
        returns = np.empty_like(rewards)
        for t, reward in enumerate(rewards):
            returns[t] = self.options.gamma * self.discounted + reward
            self.discounted = returns[t] * ~ended[t]
        self.return_stats.add(returns.reshape(-1, 1))
        return rewards / (np.sqrt(self.return_stats.var + 1e-12 * self.return_stats.mean**2).item() or 1.0)

    def _changing(self) -> tuple[list[Array], list[RunningMeanStd]]:
        arrays = [self.discounted, self.noise, *(array for adam in self.adams for array in adam.state)]
        return arrays, [self.normalizer.stats, self.reward_stats, self.return_stats]

    def snapshot(self) -> Snapshot:
        return snapshot_of(*self._changing(), self.rng)

    def restore(self, state: Snapshot) -> None:
        restore_into(*self._changing(), self.rng, state)

    def policy(self) -> Policy:
        arrays = self.actor.arrays("actor") | {"action_low": self.low, "action_high": self.high}
        if self.continuous:
            arrays |= {"action_shift": self.shift, "action_scale": self.scale}
        return self.normalizer.policy(
            arrays, self.envs.action, self.job, hold=self.options.action_repeat, layers=len(self.actor.weights)
        )
