"""Solves a reward by planning on the MuJoCo model. Nothing is learned, and the policy file holds the planner.

The budget of steps goes on trial episodes, imagined steps included. They only supply curves for fitness and
feedback.
"""

from math import ceil

import numpy as np

from rewardsmith.policies.mpc import PLANNER, Controller
from rewardsmith.records.policy import Policy
from rewardsmith.records.training import REFERENCE, SPARSE, TrainJob
from rewardsmith.tasks.sim.rollout import play
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments
from rewardsmith.train.learners.profiles import Profile

EFFORT = {"quick": {"samples": 12, "segments": 3}, "standard": {"samples": 64, "segments": 5}}


def steps_per_step(profile: str) -> int:
    """Simulator steps, real and imagined, for each step of an episode."""
    return 1 + EFFORT[profile]["samples"] * EFFORT[profile]["segments"]


class MPC:
    def __init__(self, environments: Environments, job: TrainJob, profile: Profile, start: Policy | None) -> None:
        self.envs, self.job, self.profile = environments, job, profile
        self.sim, *spare = environments.sims
        pay = environments.program.total if environments.program else job.reward
        self.controller = Controller(spare[0] if spare else simulator(self.sim.task), pay, **EFFORT[job.profile])
        self.seeds = np.random.default_rng([job.seed, 2])

    def advance(self) -> None:
        envs, controller, seed = self.envs, self.controller, int(self.seeds.integers(EVALUATION_SEEDS))
        whole = min(self.sim.episode_steps, self.profile.episode_steps or self.sim.episode_steps)
        affordable = ceil((self.job.steps - envs.env_steps) / steps_per_step(self.job.profile))
        limit = ceil(affordable / ceil(affordable / whole))  # Episodes of one length give comparable points.
        imagined = controller.planning_steps
        controller.begin(seed)
        played = play(self.sim, controller, seed, action_repeat=controller.action_repeat, limit=limit)
        count = len(played.episode)
        envs.env_steps += count + controller.planning_steps - imagined
        if envs.progress.points and count < whole / 2 and not played.terminated:
            # Cut short by the budget, it cannot be compared with the episodes before it.
            over = np.zeros(count, dtype=bool)
        else:
            over = np.arange(count) == count - 1
        owners = np.zeros(count, dtype=int)
        if envs.program:
            paid = envs.program.components(played.episode.transitions())
        elif self.job.reward == REFERENCE:
            paid = {REFERENCE: played.reference}
        elif envs.progress.measure == "success":
            paid = {SPARSE: played.step_score}
        else:
            paid = {SPARSE: over * played.step_score.sum()}
        envs.progress.add(paid, np.sum(list(paid.values()), axis=0), played.step_score, owners, over)

    def policy(self) -> Policy:
        planner = {"reward": self.job.reward, **EFFORT[self.job.profile]}
        return Policy({}, {PLANNER: planner, "hold": self.controller.action_repeat, "own_observation": False})
