"""Trains with the `train(env, steps, seed)` of a user's file."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from math import ceil
from pathlib import Path
from pickle import PickleError
from typing import Any

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.policies import function
from rewardsmith.records.base import digest
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.faults import brief
from rewardsmith.tasks.importer import SourceImporter
from rewardsmith.tasks.loading import sources, steady
from rewardsmith.tasks.loading.fingerprint import package_version
from rewardsmith.train.environments import Environments
from rewardsmith.train.learners.external.options import Passed, refuse_unknown
from rewardsmith.train.learners.external.view import Overrun, View, trainer_faults

USUAL_ROLLOUT = 2048
"""A trainer may finish its last rollout: up to the next multiple of this, or a tenth more steps. All are counted."""


class TrainerFile:
    Options = Passed

    @staticmethod
    def files(name: str) -> list[Path]:
        """Its own, and the modules beside it that it imports."""
        return [Path(path) for path, _ in _sources(name).files()]

    @staticmethod
    def identity(name: str) -> str:
        found = _sources(name)
        versions = {module: package_version(module) for module in found.external - sys.stdlib_module_names}
        return digest([text for _, text in found.files()], versions)

    @staticmethod
    def check(settings: Settings, task: TaskInfo) -> None:
        name = settings.train.learner
        with _loaded(name) as train:
            refuse_unknown(settings.train.options, name, train, *list(inspect.signature(train).parameters)[:3])

    def __init__(self, environments: Environments, job: TrainJob, options: Passed, start: Policy | None) -> None:
        self.envs, self.job, self.options, self.name = environments, job, options, ""

    def advance(self) -> None:
        job, repeat = self.job, self.options.action_repeat
        steps = ceil(job.steps / repeat)
        allowance = repeat * max(ceil(1.1 * steps), ceil(steps / USUAL_ROLLOUT) * USUAL_ROLLOUT)
        view = View(self.envs, job.own_observation, allowance)
        try:
            with _loaded(job.learner) as train, trainer_faults(job.learner, _sources(job.learner).files()):
                policy = train(view, steps, job.seed, **self.options.arguments)
        except Overrun:
            raise SetupError(
                f"The trainer {job.learner} overran its steps: it was given {steps:,}, and was stopped after "
                f"{allowance // repeat:,}. Count every call of env.step against `steps`, evaluation's too."
            ) from None
        if not callable(policy):
            raise SetupError(
                f"The trainer {job.learner} returned {policy!r:.80}, which is no policy. End `train` by returning "
                "a function from one observation to one action."
            )
        self.envs.finished = True
        self.name = digest(self.identity(job.learner), job, view.history.hexdigest())
        try:
            # Its modules are unloaded by now, so their code is stored too, and a later edit cannot change it.
            function.keep(policy, self.name)
        except (TypeError, ValueError, RuntimeError, AttributeError, PickleError) as error:
            raise SetupError(
                f"The policy that the trainer {job.learner} returned cannot be stored: {brief(error)}. Return a "
                "function that refers only to the network and to arrays."
            ) from error

    def policy(self) -> Policy:
        about = {"kind": "function", "function": self.name, "trainer": self.job.learner}
        return Policy({}, about | {"hold": self.options.action_repeat, "own_observation": self.job.own_observation})


def _sources(name: str) -> sources.TaskSources:
    """Read once in a command, so that an edit during a search cannot be filed under the old text."""
    return steady.once(steady.SOURCES, f"trainer {name}", lambda: sources.of_file(Path(name).expanduser(), "_trainer"))


@contextmanager
def _loaded(name: str) -> Iterator[Callable[..., Any]]:
    """The file's `train`. The file is run afresh each time, so that no training inherits another's globals."""
    found = _sources(name)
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
