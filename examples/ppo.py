"""PPO in one file, for continuous or discrete actions. It needs torch.

    rewardsmith run --out runs/mine -S train.learner=examples/ppo.py -S train.options.learning_rate=5e-4

A script with its own environment and command line needs three changes to become such a trainer: its body moves into
`train`, it steps the `env` that it is given, and it returns its policy.
"""

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical, Independent, Normal


def network(inputs, outputs, last_gain):
    layers = [nn.Linear(inputs, 64), nn.Linear(64, 64), nn.Linear(64, outputs)]
    for layer, gain in zip(layers, (2**0.5, 2**0.5, last_gain), strict=True):
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
    return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])


class Agent(nn.Module):
    def __init__(self, observations, actions):
        super().__init__()
        self.discrete = isinstance(actions, gym.spaces.Discrete)
        self.actor = network(gym.spaces.flatdim(observations), gym.spaces.flatdim(actions), 0.01)
        self.critic = network(gym.spaces.flatdim(observations), 1, 1.0)
        self.log_std = nn.Parameter(torch.zeros(gym.spaces.flatdim(actions)))

    def choices(self, obs):
        out = self.actor(obs)
        return Categorical(logits=out) if self.discrete else Independent(Normal(out, self.log_std.exp()), 1)


def train(env, steps, seed, learning_rate=1e-3, gamma=0.98, gae_lambda=0.95, num_steps=512, update_epochs=8):
    """`env` pays the candidate reward. The keyword arguments can be set through `train.options`."""
    torch.manual_seed(seed)
    space = env.observation_space
    agent = Agent(space, env.action_space)
    optimiser = torch.optim.Adam(agent.parameters(), learning_rate, eps=1e-5)

    def tensor(obs):
        return torch.tensor(gym.spaces.flatten(space, obs), dtype=torch.float32)

    obs = tensor(env.reset(seed=seed)[0])
    for done in range(0, steps, num_steps):
        optimiser.param_groups[0]["lr"] = learning_rate * (1 - done / steps)

        # Act.
        rollout = []
        for _ in range(min(num_steps, steps - done)):
            with torch.no_grad():
                action = agent.choices(obs).sample()
            next_obs, reward, terminated, truncated, _ = env.step(action.numpy())
            next_obs = tensor(next_obs)
            rollout.append((obs, action, next_obs, torch.tensor([reward, terminated, terminated or truncated])))
            obs = tensor(env.reset()[0]) if terminated or truncated else next_obs
        observations, actions, next_observations, outcomes = map(torch.stack, zip(*rollout, strict=True))
        rewards, terminals, ends = outcomes.T

        # Estimate advantages. An episode that only ran out of time keeps the value of its last state.
        with torch.no_grad():
            old_log_probs = agent.choices(observations).log_prob(actions)
            values = agent.critic(observations)[:, 0]
            advantages = rewards + gamma * (1 - terminals) * agent.critic(next_observations)[:, 0] - values
        for t in reversed(range(len(rollout) - 1)):
            advantages[t] += gamma * gae_lambda * (1 - ends[t]) * advantages[t + 1]
        returns = advantages + values
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)

        # Learn.
        for _ in range(update_epochs):
            for batch in torch.randperm(len(rollout)).split(128):
                ratio = (agent.choices(observations[batch]).log_prob(actions[batch]) - old_log_probs[batch]).exp()
                gain = torch.minimum(ratio * advantages[batch], ratio.clamp(0.8, 1.2) * advantages[batch])
                error = (agent.critic(observations[batch])[:, 0] - returns[batch]) ** 2
                optimiser.zero_grad()
                (0.5 * error - gain).mean().backward()
                nn.utils.clip_grad_norm_([*agent.actor.parameters(), agent.log_std], 0.5)
                optimiser.step()

    def policy(obs):
        with torch.no_grad():
            return np.asarray(agent.choices(tensor(obs)).mode)

    return policy
