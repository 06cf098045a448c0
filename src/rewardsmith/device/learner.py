"""The learner `rsl_rl`: trains on the simulator's device, and stores the actor as a NumPy multilayer perceptron.

After each rollout, the steps of a few *watched* copies come back to the CPU and pass through `Environments` like any
training's. That gives the curves and the steering, and the verified reward's values, which the device's must match.
"""

import sys
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from importlib.metadata import version
from math import ceil
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field
from pydantic.dataclasses import dataclass

from rewardsmith.config.rules import refuse_too_short
from rewardsmith.config.settings import Settings
from rewardsmith.device.layout import tensor_layout
from rewardsmith.device.replay import Replay
from rewardsmith.device.tracing import trace_reward, trace_running_fields
from rewardsmith.device.trainer import Trainer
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
from rewardsmith.tasks.sim.rollout import finite_action_bounds
from rewardsmith.tasks.stepping import EnvInterfaceError
from rewardsmith.tasks.task import Task
from rewardsmith.train.environments import EVALUATION_SEEDS, Environments
from rewardsmith.train.learners.options import TYPED, Count, LearnerOptions, Positive, Share, Widths

WATCHED_COPIES = 64
_STATE = "critic.rsl_rl."
"""The prefix under which a policy file holds all of the trainer's weights. Only a warm start reads them."""
_NORMALISER_EPSILON = 0.01
"""What rsl_rl adds to the observations' standard deviation."""


@dataclass(frozen=True, config=TYPED)
class RslRlOptions(LearnerOptions):
    num_envs: Annotated[int, Field(ge=2, le=16_384)] = 1024
    """Copies of the environment."""
    num_steps: Count = 24
    """Agent steps per environment between updates."""
    hidden: Widths = (128, 128)
    """The hidden layers' widths."""
    activation: Literal["relu", "tanh"] = "relu"
    init_std: Positive = 0.5
    """Of the Gaussian policy, at the start. The actions' bounds are at -1 and 1."""
    num_learning_epochs: Count = 5
    num_mini_batches: Count = 4
    learning_rate: Positive = 1e-3
    """At the start. It is then adapted to keep each update's divergence near `desired_kl`."""
    desired_kl: Positive = 0.01
    lam: Share = 0.95
    clip_param: Positive = 0.2
    entropy_coef: Share = 0.005

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        return cls(action_repeat=(profile == "quick" and task.action_repeat) or 1)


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
        # The sparse reward is the task's score, which only NumPy code computes.
        watched = options.num_envs if job.reward == SPARSE else min(options.num_envs, WATCHED_COPIES)
        with redirect_stdout(sys.stderr):
            self._trainer = self._open_trainer(watched, start)
            self._replay = Replay(environments.env.spec, self._trainer.restart(job.seed % EVALUATION_SEEDS))
        each_step = replace(options, action_repeat=1)
        self._watched = Environments(with_history(self._replay), job, each_step, environments.reward, environments.task)
        environments.logger, environments.steering = self._watched.logger, self._watched.steering

    def _open_trainer(self, watched: int, start: Policy | None) -> Any:
        """A `Trainer` in the simulator's process, or a stand-in that calls it there."""
        envs, job, info = self.envs, self.job, self.envs.task
        env: Any = envs.env
        task, arrays = env.spec.task, start.arrays if start else {}
        setup = tensor_layout(envs, env.driver, self.options.episode_steps) | {
            "options": asdict(self.options),
            "seed": job.seed,
            "watched": watched,
            "observation_size": envs.observations.shape[1],
            "weights": {name.removeprefix(_STATE): each for name, each in arrays.items() if name.startswith(_STATE)},
        }
        self._names: tuple[str, ...] = (job.reward,)
        setup["reward"] = setup["running"] = None
        if envs.reward.program or len(setup["initial"]):
            verified = Verified(job.reward, info, sample(info.ref.name, Store.default()), job.limits, lambda: task)
            with torch_sandbox(verified) as program:
                setup["running"] = trace_running_fields(verified, envs.num_envs, program)
                if envs.reward.program:
                    self._names, setup["reward"] = trace_reward(verified, envs.num_envs, program)
        simulator = env.driver.env
        if isinstance(simulator, BridgedVectorEnv):
            return simulator.open_trainer(setup)
        getters = {name: field.get for name, field in task.fields.items() if field.get}
        try:
            return Trainer(simulator, lambda: {name: get(simulator.unwrapped) for name, get in getters.items()}, setup)
        except EnvInterfaceError as error:
            raise interface_fault(error.details) from None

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
                self._trainer.update(*self._reward_terms(rollout))
                left -= agent_steps
                self._take_checkpoint_if_due()

    def _reward_terms(self, rollout: dict[str, Any]) -> tuple[Array, Any]:
        """The arguments of `Trainer.update`. It logs the watched copies' steps, and checks the device's rewards."""
        if "fault" in rollout:
            raise RewardFault("error", f"It failed on the simulator's device: {rollout['fault']:.300}")
        if not rollout["finite_observations"]:
            raise SetupError(f"An observation became NaN or infinite by step {self.envs.env_steps:,}. Fix the task.")
        for actions in self._replay.play(rollout["steps"]):
            self._watched.step(actions)
        verified = self._watched.rewards()
        if self.job.reward == SPARSE:
            return np.zeros(1), verified
        if not rollout["finite_rewards"]:
            raise RewardFault("non_finite", "It gave NaN, infinity or a value too large to train on. Keep it near 1.")
        steered = self.envs.steering.about() if self.envs.steering else {"weights": {}, "alive_bonus": 0.0}
        weights, bonus = np.array([steered["weights"].get(name, 1.0) for name in self._names]), steered["alive_bonus"]
        terms, (tolerance, share) = rollout["components"] * weights, TOLERANCES["float32"]
        gaps = np.abs(terms.sum(axis=-1) + bonus - verified)
        if (gaps > tolerance * np.abs(terms).max() + 1e-9).mean() > share:
            message = f"On the simulator's device it is off by up to {gaps.max():.3g}. Use plain array operations."
            raise RewardFault("error", message)
        return weights, bonus

    def _take_checkpoint_if_due(self) -> None:
        envs, tested = self.envs, self.envs.counter.steps["test"]
        envs.on_step()
        if envs.task.alone and envs.counter.steps["test"] > tested:  # The test has borrowed the one simulator.
            self._replay.starts = self._trainer.restart((self.job.seed + envs.env_steps) % EVALUATION_SEEDS)
            for copy in range(self._watched.num_envs):
                self._watched.restart(copy, None)

    def policy(self) -> Policy:
        weights, action, options = self._trainer.weights(), self.envs.action, self.options
        low, high = finite_action_bounds(action)
        arrays = {_STATE + name: array for name, array in weights.items()} | {
            "obs_mean": weights["actor.obs_normalizer._mean"][0],
            "obs_std": weights["actor.obs_normalizer._std"][0] + _NORMALISER_EPSILON,
            "action_low": low,
            "action_high": high,
            "action_shift": (low + high) / 2,
            "action_scale": (high - low) / 2,
        }
        layers = len(options.hidden) + 1
        for at in range(layers):  # rsl_rl numbers the activations too.
            arrays[f"actor.{at}.weight"] = weights[f"actor.mlp.{2 * at}.weight"].T.copy()
            arrays[f"actor.{at}.bias"] = weights[f"actor.mlp.{2 * at}.bias"]
        about = {"layers": layers, "activation": options.activation, "obs_clip": 1e30, "hold": options.action_repeat}
        return Policy(arrays, about | {"action_kind": "box", "action_shape": action.shape, "own_observation": False})
