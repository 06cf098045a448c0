"""The learner `rsl_rl`, which trains on the simulator's device.

After each rollout, the steps of a few *watched* copies come back to the CPU and pass through `Environments` like any
training's. That gives the curves and the steering, and the verified reward's values, which the device's must match.
"""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from importlib.metadata import version
from math import ceil
from typing import Any

import numpy as np

from rewardsmith.config.rules import refuse_too_short
from rewardsmith.config.settings import Settings
from rewardsmith.device.layout import tensor_layout
from rewardsmith.device.options import RslRlOptions
from rewardsmith.device.policy_file import to_policy, to_weights
from rewardsmith.device.replay import Replay
from rewardsmith.device.tracing import trace_reward, trace_running_fields
from rewardsmith.device.trainer import Rollout, Setup, Trainer
from rewardsmith.errors import InputError, RewardFault, SetupError, Unsupported
from rewardsmith.export.torch_reward import TOLERANCES, Verified, torch_sandbox
from rewardsmith.records.arrays import Array
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import SPARSE, TrainJob
from rewardsmith.store.cache import Store, code_digest
from rewardsmith.tasks.bridge.vector import BridgedVectorEnv
from rewardsmith.tasks.faults import interface_fault
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.history_env import with_history
from rewardsmith.tasks.stepping import EnvInterfaceError
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments

WATCHED_COPIES = 64


class RslRl:
    Options = RslRlOptions

    @staticmethod
    def identity(name: str) -> str:
        """Unlike other trainings, these run `export`'s code, which only the widest digest covers."""
        return f"{version('rsl-rl-lib')} {version('torch')} {code_digest('report')}"

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        defined, train = load_task(task.ref.name), settings.train
        if not defined.is_batched:
            raise Unsupported("rsl_rl needs `vector_env` or `mjlab`", "has neither", "Use train.learner=auto.")
        if task.action.kind != "box":
            raise Unsupported("rsl_rl needs continuous actions", "has discrete ones", "Use train.learner=ppo.")
        if settings.generate.observation or train.combine == "learned":
            raise InputError(
                "rsl_rl cannot run with generate.observation or train.combine=learned. Use another learner."
            )
        options = RslRlOptions.for_task(defined, task, train.profile).changed(train.options)
        if options.num_mini_batches > options.num_envs:
            raise InputError(f"train.options.num_mini_batches can be at most num_envs, which is {options.num_envs}.")
        deciding = f"num_envs={options.num_envs} and num_steps={options.num_steps}"
        refuse_too_short(settings, options.action_repeat, options.num_envs * options.num_steps, deciding)

    def __init__(self, environments: Environments, job: TrainJob, options: RslRlOptions, start: Policy | None) -> None:
        self.envs, self.job, self.options = environments, job, options
        if not environments.env.spec.resets_one_copy:
            raise SetupError(
                "rsl_rl must reset single copies, and the vector environment does not. Make its `reset` obey "
                "options['reset_mask'], or use another train.learner."
            )
        with redirect_stdout(sys.stderr):
            self._names, setup = self._setup(start)
            self._trainer = _open_trainer(environments.env, setup)
            self._replay = Replay(environments.env.spec, self._trainer.restart(job.seed % EVALUATION_SEEDS))
        each_step = replace(options, action_repeat=1)
        self._watched = Environments(with_history(self._replay), job, each_step, environments.reward, environments.task)
        # Checkpoints read these of `environments`, whose own copies never step.
        environments.logger, environments.steering = self._watched.logger, self._watched.steering

    def _setup(self, start: Policy | None) -> tuple[tuple[str, ...], Setup]:
        """The names of the reward's components, and what `Trainer` is built from."""
        envs, job, info = self.envs, self.job, self.envs.task
        layout = tensor_layout(envs, self.options.episode_steps)
        names: tuple[str, ...] = (job.reward,)
        reward = running_fields = None
        if envs.reward.program or len(layout["initial"]):
            transitions = sample(info.ref.name, Store.default())
            verified = Verified(job.reward, info, transitions, job.limits, lambda: envs.env.spec.task)
            with torch_sandbox(verified) as program:
                running_fields = trace_running_fields(verified, envs.num_envs, program)
                if envs.reward.program:
                    names, reward = trace_reward(verified, envs.num_envs, program)
        return names, Setup(
            layout=layout,
            reward=reward,
            running_fields=running_fields,
            options=asdict(self.options),
            seed=job.seed,
            # The sparse reward is the task's score, which only NumPy code computes.
            watched=envs.num_envs if job.reward == SPARSE else min(envs.num_envs, WATCHED_COPIES),
            weights=to_weights(start) if start else None,
        )

    def advance(self) -> None:
        envs, at_once = self.envs, self.envs.num_envs * self.options.action_repeat
        left = ceil(self.job.steps / at_once)
        with redirect_stdout(sys.stderr):
            while left:
                # Rollouts are shortened evenly, so that the last one ends with the budget.
                agent_steps = ceil(left / ceil(left / self.options.num_steps))
                envs.counter.require_room("training", agent_steps * at_once)
                rollout = self._trainer.collect(agent_steps)
                envs.counter.steps["training"] += agent_steps * at_once
                if isinstance(rollout, str):
                    raise RewardFault("error", f"It failed on the simulator's device: {rollout:.300}")
                self._trainer.update(*self._reward_terms(rollout))
                left -= agent_steps
                self._take_checkpoint_if_due()

    def _reward_terms(self, rollout: Rollout) -> tuple[Array, Array | float]:
        """The arguments of `Trainer.update`. It logs the watched copies' steps, and checks the device's rewards."""
        if not rollout["finite_observations"]:
            raise SetupError(f"An observation became NaN or infinite by step {self.envs.env_steps:,}. Fix the task.")
        for actions in self._replay.play(rollout["steps"]):
            self._watched.step(actions)
        verified = self._watched.rewards()
        if self.job.reward == SPARSE:
            return np.zeros(1), verified
        if not rollout["finite_rewards"]:
            raise RewardFault("non_finite", "It gave NaN, infinity or a value too large to train on. Keep it near 1.")
        weights, alive_bonus = np.ones(len(self._names)), 0.0
        if self.envs.steering:
            steered = self.envs.steering.about()
            weights, alive_bonus = np.array([steered["weights"][name] for name in self._names]), steered["alive_bonus"]
        _require_agreement(rollout["components"] * weights, verified - alive_bonus)
        return weights, alive_bonus

    def _take_checkpoint_if_due(self) -> None:
        envs, tested = self.envs, self.envs.counter.steps["test"]
        envs.on_step()
        if envs.task.alone and envs.counter.steps["test"] > tested:  # The test has borrowed the one simulator.
            self._replay.starts = self._trainer.restart((self.job.seed + envs.env_steps) % EVALUATION_SEEDS)
            for copy in range(self._watched.num_envs):
                self._watched.restart(copy, None)

    def policy(self) -> Policy:
        return to_policy(self._trainer.weights(), self.envs.action, self.options)


def _open_trainer(env: Any, setup: Setup) -> Any:
    """A `Trainer` for the simulator of a wrapped `BatchedEnv`, or a stand-in that calls one in its interpreter."""
    simulator = env.driver.env
    if isinstance(simulator, BridgedVectorEnv):
        return simulator.open_trainer(setup)
    getters = {name: field.get for name, field in env.spec.task.fields.items() if field.get}
    try:
        return Trainer(simulator, lambda: {name: get(simulator.unwrapped) for name, get in getters.items()}, setup)
    except EnvInterfaceError as error:
        raise interface_fault(error.details) from None


def _require_agreement(components: Array, verified: Array) -> None:
    """Raises RewardFault unless the components sum to the verified rewards, as closely as an export's must."""
    tolerance, share = TOLERANCES["float32"]
    gaps = np.abs(components.sum(axis=-1) - verified)
    if (gaps > tolerance * np.abs(components).max() + 1e-9).mean() > share:
        message = f"On the simulator's device it is off by up to {gaps.max():.3g}. Use plain array operations."
        raise RewardFault("error", message)
