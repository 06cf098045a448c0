"""Solves a reward by planning on the MuJoCo model. Nothing is learned, and the policy file holds the planner.

The budget of steps goes on trial episodes, imagined steps included. They only supply curves for fitness and
feedback.
"""

from math import ceil
from typing import Annotated, Self

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass as typed

from rewardsmith.config.settings import Settings
from rewardsmith.errors import Unsupported
from rewardsmith.methods.l2r.controller import Controller
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.sim.physics import WITH_MUJOCO, mujoco_of
from rewardsmith.tasks.sim.rollout import rollout
from rewardsmith.tasks.sim.start import make_simulator, with_simulator
from rewardsmith.tasks.task import Task
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions
from rewardsmith.train.learners.ppo import profile_for


@typed(frozen=True, config=TYPED)
class MpcOptions(LearnerOptions):
    samples: Annotated[int, Field(ge=3, le=10_000)] = 64
    """Plans tried at each agent step."""
    segments: Count = 5
    """Actions in a plan."""

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        usual = profile_for(task, profile)
        effort = {"samples": 12, "segments": 3} if profile == "quick" else {}
        return cls(num_envs=2, gamma=usual.step_discount, episode_steps=usual.episode_steps).changed(effort)

    @property
    def steps_per_step(self) -> int:
        return 1 + self.samples * self.segments


class MPC:
    Options = MpcOptions

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        if task.action.kind != "box":
            raise Unsupported("train.learner=mpc plans continuous actions", "has discrete ones", WITH_MUJOCO)
        if task.alone:
            fix = "Use another learner."
            raise Unsupported(
                "train.learner=mpc plans in a second environment", f"has none to spare: {task.alone}", fix
            )
        if not with_simulator(task.ref.name, mujoco_of):
            raise Unsupported("train.learner=mpc plans on a MuJoCo model", "has none in this interpreter", WITH_MUJOCO)
        if None in (*task.action.low, *task.action.high):
            raise Unsupported("train.learner=mpc samples actions within their bounds", "has none", "Bound them.")

    def __init__(self, environments: Environments, job: TrainJob, options: MpcOptions, start: Policy | None) -> None:
        self.envs, self.job, self.options = environments, job, options
        self.sim, *spare = environments.sims
        twin = spare[0] if spare else make_simulator(self.sim.task)
        self.controller = Controller(twin, environments.reward, options.samples, options.segments)
        self.seeds = np.random.default_rng([job.seed, 2])

    def advance(self) -> None:
        envs, controller, seed = self.envs, self.controller, int(self.seeds.integers(EVALUATION_SEEDS))
        whole = min(self.sim.episode_steps, self.options.episode_steps or self.sim.episode_steps)
        affordable = ceil((self.job.steps - envs.env_steps) / self.options.steps_per_step)
        limit = ceil(affordable / ceil(affordable / whole))  # Episodes of one length give comparable points.
        imagined = controller.planning_steps
        controller.begin(seed)
        trajectory = rollout(
            self.sim,
            controller,
            seed,
            action_repeat=controller.action_repeat,
            limit=limit,
            scorer=envs.scorer,
        )
        count = len(trajectory.episode)
        envs.counter.steps["training"] += count + controller.planning_steps - imagined
        endings = np.zeros(count, dtype=int)
        # An episode that the budget cut short cannot be compared with those before it.
        if trajectory.terminated or count >= whole / 2 or not envs.logger.points:
            endings[-1] = trajectory.ending
        copies = np.zeros(count, dtype=int)
        components = envs.reward.components(trajectory)
        envs.logger.add(
            components, np.sum(list(components.values()), axis=0), trajectory.outcome.marked, copies, endings
        )

    def policy(self) -> Policy:
        planner = {"reward": self.job.reward, "samples": self.options.samples, "segments": self.options.segments}
        return Policy(
            {}, {"kind": "mpc", "planner": planner, "hold": self.controller.action_repeat, "own_observation": False}
        )
