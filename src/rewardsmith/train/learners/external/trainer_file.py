"""The learner for `train.learner=FILE.py`: calls the file's `train(env, steps, seed)`, and stores its policy."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from math import ceil
from pickle import PickleError
from typing import Any

from rewardsmith.config.rules import refuse_too_short
from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.policies import function
from rewardsmith.records.base import digest
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.tasks.faults import error_line
from rewardsmith.tasks.importer import SourceImporter
from rewardsmith.tasks.loading.fingerprint import package_version, trainer_sources
from rewardsmith.train.environments import Environments
from rewardsmith.train.keys import learner_digest
from rewardsmith.train.learners.external.gym_adapter import (
    LARGE_REWARD,
    ExternalOptions,
    GymAdapter,
    StepLimitReached,
    refuse_unknown,
    trainer_faults,
)

USUAL_ROLLOUT = 2048
"""A trainer may finish its last rollout: up to the next multiple of this, or a tenth more steps. All are counted."""


class TrainerFile:
    Options = ExternalOptions

    @staticmethod
    def identity(name: str) -> str:
        """The versions of the packages that the file imports. Its code and its reads are tracked like a task's."""
        imported = trainer_sources(name).external - sys.stdlib_module_names
        return digest({module: package_version(module) for module in sorted(imported)})

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        name, given = settings.train.learner, settings.train.options
        with _loaded(name) as train:
            parameters = inspect.signature(train).parameters
            refuse_unknown(given, name, train, *list(parameters)[:3])
        # The one option whose meaning is the same in every trainer that has it.
        warm_up = given.get("learning_starts", getattr(parameters.get("learning_starts"), "default", None))
        if isinstance(warm_up, int | float):
            repeat = ExternalOptions().changed(given).action_repeat
            refuse_too_short(settings, repeat, int(warm_up) + 1, f"learning_starts={warm_up}")

    def __init__(
        self, environments: Environments, job: TrainJob, options: ExternalOptions, start: Policy | None
    ) -> None:
        self.envs, self.job, self.options, self.name = environments, job, options, ""

    def advance(self) -> None:
        job, repeat = self.job, self.options.action_repeat
        steps = ceil(job.steps / repeat)
        step_limit = repeat * max(ceil(1.1 * steps), ceil(steps / USUAL_ROLLOUT) * USUAL_ROLLOUT)
        env = GymAdapter(self.envs, job.own_observation, step_limit)
        files = trainer_sources(job.learner).files()
        try:
            with _loaded(job.learner) as train, trainer_faults(job.learner, files, env):
                policy = train(env, steps, job.seed, **self.options.arguments)
        except StepLimitReached:
            raise SetupError(
                f"The trainer {job.learner} overran its steps: it was given {steps:,}, and was stopped after "
                f"{step_limit // repeat:,}. Count every call of env.step against `steps`, evaluation's too."
            ) from None
        if not callable(policy):
            raise SetupError(
                f"The trainer {job.learner} returned {policy!r:.80}, which is no policy. End `train` by returning "
                "a function from one observation to one action."
            )
        # The trial in `check`, on the reference reward, may be shorter than one of the trainer's rollouts.
        if not self.envs.env_steps and job.reward != REFERENCE:
            raise SetupError(
                f"The trainer {job.learner} took none of its {steps:,} steps, so it made no update. If it needs "
                "whole rollouts, raise train.steps or shorten them."
            )
        try:
            # Its modules are unloaded by now, so their code is stored too, and a later edit cannot change it.
            self.name = function.keep(policy, learner_digest(job.learner))
        except (TypeError, ValueError, RuntimeError, AttributeError, PickleError) as error:
            raise SetupError(
                f"The policy that the trainer {job.learner} returned cannot be stored: {error_line(error)}. Return a "
                "function that refers only to the network and to arrays."
            ) from error
        if env.largest_reward > LARGE_REWARD:  # Its last update may have diverged, after its last action.
            with trainer_faults(job.learner, files, env):
                function.flat_action(policy(env.observation()), self.envs.action)

    def policy(self) -> Policy:
        about = {"kind": "function", "function": self.name, "trainer": self.job.learner}
        return Policy({}, about | {"hold": self.options.action_repeat, "own_observation": self.job.own_observation})


@contextmanager
def _loaded(name: str) -> Iterator[Callable[..., Any]]:
    """The file's `train`. The file is run afresh each time, so that no training inherits another's globals."""
    found = trainer_sources(name)
    importer = SourceImporter(found.modules)
    importer.install()
    try:
        with trainer_faults(name, found.files()):
            train: Any = getattr(import_module(found.main), "train", None)
        try:
            inspect.signature(train).bind_partial("env", "steps", "seed")
        except TypeError:
            raise InputError(f"The trainer {name} must define the function train(env, steps, seed).") from None
        yield train
    finally:
        importer.uninstall()
