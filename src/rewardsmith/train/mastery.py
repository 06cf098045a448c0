"""The test that lets a training stop early: many episodes in a row, without exploration noise."""

import math

import numpy as np

from rewardsmith.errors import RewardsmithError
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments, Step

IN_A_ROW = 25
"""A policy that succeeds 85% of the time passes one test in 58."""


class StepCapReached(RewardsmithError):
    """The next step or test episode of a training could pass its share of `caps.env_steps`."""


class CappedEnvironments(Environments):
    """Environments whose training steps and test steps together never pass `step_cap`."""

    step_cap = math.inf
    test_steps = 0

    def step(self, actions: Array) -> Step:
        self.require_room(len(self.sims) * self._options.action_repeat)
        return super().step(actions)

    def require_room(self, steps: int) -> None:
        if self.env_steps + self.test_steps + steps > self.step_cap:
            raise StepCapReached


def passes(policy: Policy, envs: CappedEnvironments, job: TrainJob) -> bool:
    """Whether the policy passes. The test ends at the first failure, and adds its steps to `envs.test_steps`."""
    rule = job.task.success_at  # A share can always grow, so it is never solved.
    if policy.kind != "mlp" or rule == "share":
        return False

    def act(sim: Simulator, row: Array) -> Array:
        return policy.act(
            envs.program.observe(row[None]) if envs.program and job.own_observation else sim.observation()[None]
        )[0]

    with envs.borrowed() as sim:
        for seed in np.random.default_rng([job.seed, 6, envs.env_steps]).integers(EVALUATION_SEEDS, size=IN_A_ROW):
            envs.require_room(sim.episode_steps)
            played = rollout(
                sim,
                act,
                int(seed),
                action_repeat=policy.action_repeat,
                complete=False,
                until_success=rule == "any",
                scorer=envs.scorer,
            )
            envs.test_steps += len(played.episode)
            if not played.score:
                return False
    return True
