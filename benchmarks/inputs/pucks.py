"""A cheap batched simulator in torch: a puck on a plane is pushed to a goal. PUCKS_DEVICE says where it runs."""

import os

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv

from rewardsmith import Field, Task

EPISODE_STEPS, DT = 100, 0.05


class Pucks(VectorEnv):
    metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    single_observation_space = Box(-np.inf, np.inf, (6,))
    single_action_space = Box(-1, 1, (2,))

    def __init__(self, num_envs):
        self.num_envs, self.device = num_envs, os.environ.get("PUCKS_DEVICE", "cpu")
        self.position, self.velocity, self.goal = torch.zeros(3, num_envs, 2, device=self.device)
        self.generator = torch.Generator(self.device)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.generator.manual_seed(seed)
        mask = options["reset_mask"][:, None] if options else torch.tensor(True, device=self.device)
        drawn = 2 * torch.rand(2, self.num_envs, 2, generator=self.generator, device=self.device) - 1
        self.position = torch.where(mask, drawn[0], self.position)
        self.goal = torch.where(mask, drawn[1], self.goal)
        self.velocity = self.velocity * ~mask
        return self.observe(), {}

    def step(self, actions):
        self.velocity = 0.95 * self.velocity + 2 * DT * actions
        self.position = self.position + DT * self.velocity
        off_the_table = self.position.abs().amax(dim=1) > 3
        no_reward = torch.zeros(self.num_envs, device=self.device)
        return self.observe(), no_reward, off_the_table, torch.zeros_like(off_the_table), {}

    def observe(self):
        return torch.cat([self.position, self.velocity, self.goal], dim=1)


task = Task(
    vector_env=Pucks,
    goal="Bring the puck to rest at the goal.",
    fields={
        "position": Field(obs=slice(0, 2), role="effector", doc="m"),
        "velocity": Field(obs=slice(2, 4), kind="velocity", doc="m/s"),
        "goal": Field(obs=slice(4, 6), role="goal", doc="m"),
    },
    success=lambda state: np.linalg.norm(state.position - state.goal, axis=1) < 0.1,
    max_steps=EPISODE_STEPS,
)
