"""The test that lets a training stop early: many episodes in a row, without exploration noise."""

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments

IN_A_ROW = 25
"""A policy that succeeds 85% of the time passes one test in 58."""


def passes(policy: Policy, envs: Environments, job: TrainJob) -> tuple[bool, int]:
    """Whether it passes, and the steps that the test took. It ends at the first failure."""
    rule = job.task.success_at  # A share can always grow, so it is never solved.
    if policy.kind != "mlp" or rule == "share":
        return False, 0

    def act(sim: Simulator, row: Array) -> Array:
        return policy.act(
            envs.program.observe(row[None]) if envs.program and job.own_observation else sim.observation()[None]
        )[0]

    steps = 0
    with envs.borrowed() as sim:
        for seed in np.random.default_rng([job.seed, 6, envs.env_steps]).integers(EVALUATION_SEEDS, size=IN_A_ROW):
            played = play(
                sim,
                act,
                int(seed),
                action_repeat=policy.action_repeat,
                complete=False,
                until_success=rule == "any",
                scorer=envs.scorer,
            )
            steps += len(played.episode)
            if not played.score:
                return False, steps
    return True, steps
