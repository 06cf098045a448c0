"""Everything that decides a training's result, and the cache key made of it."""

import sys
from dataclasses import asdict
from functools import cache
from importlib.metadata import EntryPoint
from pathlib import Path

from rewardsmith import plugins
from rewardsmith.errors import InputError
from rewardsmith.policies.function import folder_mark
from rewardsmith.records.base import digest
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.sources import of_entry_point
from rewardsmith.train.learners.options import LearnerOptions


def options_of(job: TrainJob, info: TaskInfo) -> LearnerOptions:
    """The learner's defaults for this task and profile, changed by the job's own."""
    defaults = plugins.options_class(job.learner).for_task(load_task(job.task.name), info, job.profile)
    if info.alone and job.options.get("num_envs", 1) != 1:
        raise InputError(
            f"{job.task.name} allows one environment at a time: {info.alone}. Unset train.options.num_envs."
        )
    return defaults.changed({"num_envs": 1} if info.alone else {}).changed(job.options)


def training_key(job: TrainJob, info: TaskInfo) -> str:
    """The same for every part of one training, wherever it pauses.

    A task file may move, and a limit only matters to a job that broke it, which is never cached.
    """
    asked = job.model_dump(exclude={"task", "limits", "until"})
    return digest(
        learner_digest(job.learner), job.task.fingerprint, job.task.success_at, asked, asdict(options_of(job, info))
    )


def learner_digest(learner: str) -> str:
    """A learner with an `identity` stands for code that is not its own, which may change while we run."""
    identity = getattr(plugins.load("learners", learner), "identity", lambda _: "")(learner)
    return digest(_code_digest(learner), identity, plugins.traits("learners", learner).opaque and folder_mark())


@cache
def _code_digest(learner: str) -> str:
    """Of our training code and, for an installed learner, of its module and what that imports from its package."""
    part, ours = plugins.load("learners", learner), Path(__file__).parent
    texts = [path.read_text(encoding="utf-8") for path in sorted(ours.rglob("*.py"))]
    for module in dict.fromkeys(each.__module__ for each in getattr(part, "__mro__", [part])):
        if module.partition(".")[0] not in ("rewardsmith", *sys.stdlib_module_names):
            found = of_entry_point(EntryPoint(learner, module, "learners"))
            texts += [text for _, text in found.files()] if found else []
    return digest(texts)
