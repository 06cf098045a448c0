"""Soft Actor-Critic (Haarnoja et al., 2018), in the manner of CleanRL: one file, top to bottom.

An update follows every decision, so call overhead is most of the cost. The networks are therefore NumPy arrays
and the gradients are written out, which a test holds to autograd's.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.train.environments import Environments
from rewardsmith.train.learners.moments import OBS_VARIANCE_FLOOR, Moments
from rewardsmith.train.learners.profiles import Profile
from rewardsmith.train.learners.replay import Replay
from rewardsmith.train.snapshot import Snapshot

LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0
REWARD_CLIP = 1e9
"""Keeps squared gradients within float32."""
ROLLOUT = 32
"""Decisions between two calls of the reward. As many updates follow them."""
CRITIC_HEAD_START = 500
"""Updates for which an inherited actor stands still, so that a critic that knows nothing does not undo it."""
BATCH_COLUMNS = ("seen", "action", "reached", "terminated")


@dataclass(frozen=True)
class Tuning:
    """What SAC needs beside the `Profile`. Names follow CleanRL's, and the defaults are Stable-Baselines3's."""

    hidden: tuple[int, ...] = (256, 256)
    batch_size: int = 256
    learning_rate: float = 3e-4
    tau: float = 0.005
    alpha: float = 1.0
    """The weight of entropy at the start. It is then tuned to keep the entropy at -1 per action value."""
    learning_starts: int = 100
    """Decisions taken at random before the first update."""


TUNINGS = {
    "standard": Tuning(),
    "quick": Tuning(hidden=(64, 64), batch_size=128, learning_rate=2e-3, tau=0.02, alpha=0.1, learning_starts=256),
}


def refuse_actions(action: ActionInfo, task: str) -> None:
    if action.kind != "box":
        raise InputError(
            f"SAC needs continuous actions, but those of {task} are discrete. Use a method with train.learner=ppo."
        )
    if None in (*action.low, *action.high):
        raise InputError(
            f"SAC squashes actions into their bounds, but {task} has an unbounded one. Bound its action space, "
            "or use a method with train.learner=ppo."
        )


class Adam:
    """Descends one flat vector, in place."""

    def __init__(self, flat: Array, rate: float) -> None:
        self.flat, self.rate = flat, rate
        self.mean, self.square, self.steps = np.zeros_like(flat), np.zeros_like(flat), np.zeros(())

    def descend(self, gradient: Array) -> None:
        """Overwrites `gradient`, because fresh arrays of this size cost more than the sums."""
        self.steps += 1
        gradient += 1e-15  # Or the moments of a dead unit decay into subnormal numbers, which are slow.
        # Both moments are kept without their factor of 1 - beta, which joins the correction for bias.
        self.mean *= 0.9
        self.mean += gradient
        self.square *= 0.999
        self.square += np.square(gradient, out=gradient)
        first, second = 0.1 / (1 - 0.9 ** int(self.steps)), math.sqrt(0.001 / (1 - 0.999 ** int(self.steps)))
        step = np.sqrt(self.square, out=gradient)
        step += 1e-8 / second
        np.divide(self.mean, step, out=step)
        step *= self.rate * first / second
        self.flat -= step


class Network:
    """A ReLU perceptron, or with `copies` a stack of them. Weights and gradients are views of two flat vectors."""

    def __init__(self, sizes: tuple[int, ...], rng: Generator, copies: tuple[int, ...] = ()) -> None:
        layers = [
            rng.uniform(-1, 1, (*copies, rows, outputs)) / math.sqrt(inputs)
            for inputs, outputs in pairwise(sizes)
            for rows in (inputs, 1)
        ]
        self.flat = np.concatenate(layers, axis=None, dtype=np.float32)
        self.gradient = np.zeros_like(self.flat)
        ends = np.cumsum([layer.size for layer in layers])[:-1]
        values, grads = (
            [part.reshape(layer.shape) for part, layer in zip(np.split(flat, ends), layers, strict=True)]
            for flat in (self.flat, self.gradient)
        )
        self.weights, self.biases = values[::2], values[1::2]
        self.weight_slopes, self.bias_slopes = grads[::2], grads[1::2]

    def forward(self, x: Array) -> list[Array]:
        """Each layer's input, then the output."""
        trace = [x]
        for weight, bias in zip(self.weights, self.biases, strict=True):
            x = x @ weight
            x += bias
            trace.append(x if weight is self.weights[-1] else np.maximum(x, 0, out=x))
        return trace

    def backward(self, trace: list[Array], grad: Array, fill: bool = True) -> Array:
        """From the loss's slope in the output, gives that in the first layer's sums, and fills `gradient`."""
        for layer in reversed(range(len(self.weights))):
            if fill:
                np.matmul(trace[layer].mT, grad, out=self.weight_slopes[layer])
                np.matmul(np.ones((1, grad.shape[-2]), np.float32), grad, out=self.bias_slopes[layer])
            if layer:
                onward = self.weights[layer].mT
                grad = grad * onward if grad.shape[-1] == 1 else grad @ onward
                grad *= trace[layer] > 0
        return grad


class Agent:
    """An actor and twin critics. Its actions lie between -1 and 1, and it learns from anyone's."""

    def __init__(self, envs: Environments, job: TrainJob, profile: Profile, start: Policy | None) -> None:
        refuse_actions(envs.action, job.task.name)
        self.job, self.profile, self.action = job, profile, envs.action
        self.tuning = tuning = TUNINGS[job.profile]
        self.rng = np.random.default_rng([job.seed, 2])
        self.low, self.high = np.array(envs.action.low), np.array(envs.action.high)
        inputs, outputs = envs.observations.shape[1], envs.action.size

        self.actor = Network((inputs, *tuning.hidden, 2 * outputs), self.rng)
        self.critics, self.targets = (Network((inputs + outputs, *tuning.hidden, 1), self.rng, (2,)) for _ in range(2))
        self.targets.flat[:] = self.critics.flat
        self.log_alpha = np.log(np.array([tuning.alpha], np.float32))
        self.adams = [Adam(flat, tuning.learning_rate) for flat in (self.critics.flat, self.actor.flat, self.log_alpha)]

        self.obs_moments, self.reward_moments = Moments(inputs), Moments(1)
        self.obs_clip = 10.0 if profile.normalise else 1e30
        # Where an episode can end early, a constant decides whether ending pays, so it must stay.
        self.centres = not envs.can_terminate
        self.inherited, self.head_start = start is not None, CRITIC_HEAD_START if start else 0
        if start is not None:
            for name, array in self._actor_arrays().items():
                array[:] = start.arrays[name]
            self.obs_moments.count, self.obs_moments.mean = start.about["obs_count"], start.arrays["obs_mean"]
            self.obs_moments.var = start.arrays["obs_var"]

    def inherit_critics(self, start: Policy) -> None:
        """For a reward on the same scale as the one that `start` learned from."""
        self.critics.flat[:] = self.targets.flat[:] = start.arrays["critics"]
        self.log_alpha[:], self.head_start = start.arrays["log_alpha"], 0

    def can_learn(self, stored: int) -> bool:
        return stored >= self.tuning.learning_starts

    def act(self, observations: Array, stored: int) -> Array:
        """`stored` is how many decisions there are to learn from."""
        if not (self.can_learn(stored) or self.inherited):
            return self.rng.uniform(-1, 1, (len(observations), self.action.size)).astype(np.float32)
        output = self.actor.forward(self._standardised(observations))[-1]
        return squash(output, self._noise(len(output)))[0]

    def within_bounds(self, action: Array) -> Array:
        return np.clip(self.low + (self.high - self.low) * (action + 1.0) / 2, self.low, self.high)

    def notice(self, obs: Array, rewards: Array | None) -> None:
        """Adds new decisions to the statistics by which observations and rewards are standardised."""
        if self.profile.normalise:
            self.obs_moments.add(obs)
            if rewards is not None:
                self.reward_moments.add(rewards[:, None])

    def reward_map(self) -> tuple[float, float]:
        """The scale and then the shift that standardise the rewards noticed so far."""
        mean, var = self.reward_moments.mean.item(), self.reward_moments.var.item()
        scale = 1 / (math.sqrt(var + (1e-6 if self.centres else 1) * mean**2) or 1.0)
        return scale, -mean * scale * self.centres

    def update(self, batch: Mapping[str, Array], rewards: Array, anchor: "Agent | None" = None) -> None:
        """One step of the critics, the actor and alpha. Both losses gain their squared distance to `anchor`."""
        obs, next_obs = self._standardised(batch["seen"]), self._standardised(batch["reached"])
        rewards = np.clip(rewards, -REWARD_CLIP, REWARD_CLIP).astype(np.float32)
        critic_adam, actor_adam, alpha_adam = self.adams

        goals = self.soft_targets(rewards, next_obs, batch["terminated"], self._noise(len(obs)))
        self.differentiate_critics(obs, batch["action"], goals)
        if anchor:
            self.critics.gradient += 2 * (self.critics.flat - anchor.critics.flat)
        critic_adam.descend(self.critics.gradient)
        self.targets.flat += self.tuning.tau * (self.critics.flat - self.targets.flat)

        if critic_adam.steps > self.head_start:
            entropy = self.differentiate_actor(obs, self._noise(len(obs)))
            if anchor:
                self.actor.gradient += 2 * (self.actor.flat - anchor.actor.flat)
            actor_adam.descend(self.actor.gradient)
            alpha_adam.descend(np.array([entropy + self.action.size], np.float32))

    def soft_targets(self, rewards: Array, next_obs: Array, terminated: Array, noise: Array) -> Array:
        """An episode that ran out of time is continued by its value. Only one that terminated is not."""
        action, log_prob, _ = squash(self.actor.forward(next_obs)[-1], noise)
        values = self.targets.forward(np.hstack([next_obs, action]))[-1].min(axis=0)[:, 0]
        return rewards + self.profile.gamma * (values - np.exp(self.log_alpha) * log_prob) * ~terminated

    def differentiate_critics(self, obs: Array, action: Array, goals: Array) -> None:
        """For the loss: half the sum of the two mean squared errors."""
        trace = self.critics.forward(np.hstack([obs, action]))
        self.critics.backward(trace, (trace[-1] - goals[:, None]) / len(goals))

    def differentiate_actor(self, obs: Array, noise: Array) -> float:
        """For the loss: the mean of alpha * log-probability - the lower critic's value. Gives the entropy."""
        size, alpha = self.action.size, np.exp(self.log_alpha)
        trace = self.actor.forward(obs)
        action, log_prob, offset = squash(trace[-1], noise)
        valued = self.critics.forward(np.hstack([obs, action]))
        first_is_lower = valued[-1][0] <= valued[-1][1]
        lower = np.array([first_is_lower, ~first_is_lower], np.float32)
        uphill = (self.critics.backward(valued, lower, fill=False) @ self.critics.weights[0][:, -size:].mT).sum(axis=0)

        room, log_std = 1 - action * action, trace[-1][:, size:]
        at_mean = (2 * alpha * action / (room + 1e-6) - uphill) * room
        at_log_std = (at_mean * offset - alpha) * ((log_std >= LOG_STD_MIN) & (log_std <= LOG_STD_MAX))
        self.actor.backward(trace, np.hstack([at_mean, at_log_std]) / len(obs))
        return -float(log_prob.mean())

    def _noise(self, rows: int) -> Array:
        return self.rng.standard_normal((rows, self.action.size), np.float32)

    def _obs_std(self) -> Array:
        return np.sqrt(self.obs_moments.var + OBS_VARIANCE_FLOOR * self.profile.normalise)

    def _standardised(self, observations: Array) -> Array:
        scaled = ((observations - self.obs_moments.mean) / self._obs_std()).astype(np.float32)
        return np.minimum(np.maximum(scaled, -self.obs_clip), self.obs_clip)

    def _actor_arrays(self) -> dict[str, Array]:
        arrays = {f"actor.{layer}.weight": weight for layer, weight in enumerate(self.actor.weights)}
        return arrays | {f"actor.{layer}.bias": bias[0] for layer, bias in enumerate(self.actor.biases)}

    def policy(self) -> Policy:
        arrays = self._actor_arrays() | {"critics": self.critics.flat, "log_alpha": self.log_alpha}
        arrays |= {"obs_mean": self.obs_moments.mean, "obs_std": self._obs_std(), "obs_var": self.obs_moments.var}
        arrays |= {"action_low": self.low, "action_high": self.high}
        arrays |= {"action_shift": (self.high + self.low) / 2, "action_scale": (self.high - self.low) / 2}
        about = {
            "hold": self.profile.action_repeat,
            "layers": len(self.actor.weights),
            "activation": "relu",
            "squashed": True,
            "obs_clip": self.obs_clip,
            "obs_count": self.obs_moments.count,
            "action_kind": self.action.kind,
            "action_shape": self.action.shape,
            "own_observation": self.job.own_observation,
        }
        return Policy({name: array.copy() for name, array in arrays.items()}, about)

    def _changing(self) -> list[Array]:
        return [self.targets.flat, *(x for adam in self.adams for x in (adam.flat, adam.mean, adam.square, adam.steps))]

    def snapshot(self) -> Snapshot:
        moments = [vars(self.obs_moments), vars(self.reward_moments)]
        return {"arrays": self._changing(), "moments": moments, "rng": self.rng.bit_generator.state}

    def restore(self, state: Snapshot) -> None:
        for array, saved in zip(self._changing(), state["arrays"], strict=True):
            array[...] = saved
        for moments, saved in zip((self.obs_moments, self.reward_moments), state["moments"], strict=True):
            vars(moments).update(saved)
        self.rng.bit_generator.state = state["rng"]


def squash(output: Array, noise: Array) -> tuple[Array, Array, Array]:
    """From the actor's means and log-deviations: an action, its log-probability, and the scaled noise."""
    size = noise.shape[1]
    log_std = np.minimum(np.maximum(output[:, size:], LOG_STD_MIN), LOG_STD_MAX)
    offset = np.exp(log_std) * noise
    action = np.tanh(output[:, :size] + offset)
    surprise = 0.5 * noise * noise + log_std + 0.5 * math.log(2 * math.pi) + np.log(1 - action * action + 1e-6)
    return action, -surprise.sum(axis=1), offset


def experience(agent: Agent, envs: Environments, stored: int) -> tuple[dict[str, Array], Array]:
    """Takes one decision in every environment. Gives the rows of `BATCH_COLUMNS`, and which episodes ended."""
    obs = envs.observations
    action = agent.act(obs, stored)
    step = envs.step(agent.within_bounds(action))
    values = (obs.astype(np.float32), action, step.next_obs.astype(np.float32), step.terminated)
    return dict(zip(BATCH_COLUMNS, values, strict=True)), step.ended


def stacked(rows: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([row[name] for row in rows]) for name in BATCH_COLUMNS}


class SAC:
    agent_class = Agent
    """What a population is made of."""

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        refuse_actions(task.action, task.ref.name)

    def __init__(self, environments: Environments, job: TrainJob, profile: Profile, start: Policy | None) -> None:
        self.envs, self.job = environments, job
        self.agent, self.replay = Agent(environments, job, profile, start), Replay()

    def advance(self) -> None:
        agent, envs, replay = self.agent, self.envs, self.replay
        rollout: list[dict[str, Array]] = []
        while len(rollout) * len(envs.sims) < ROLLOUT and envs.env_steps < self.job.steps:
            rollout.append(experience(agent, envs, len(replay))[0])
        rows = stacked(rollout) | {"reward": envs.rewards().ravel()}
        replay.add(rows)
        agent.notice(rows["seen"], rows["reward"])

        scale, shift = agent.reward_map()
        for _ in range(len(rows["reward"]) * agent.can_learn(len(replay))):
            batch = replay.take(agent.rng.integers(len(replay), size=agent.tuning.batch_size))
            agent.update(batch, scale * batch["reward"] + shift)

    def policy(self) -> Policy:
        return self.agent.policy()

    def snapshot(self) -> Snapshot:
        return {"agent": self.agent.snapshot(), "replay": self.replay.contents()}

    def restore(self, state: Snapshot) -> None:
        self.agent.restore(state["agent"])
        self.replay.add(state["replay"])
