"""A training's resolved learner options, and its cache key."""

from dataclasses import asdict

from rewardsmith import plugins
from rewardsmith.errors import InputError
from rewardsmith.policies.function import folder_mark
from rewardsmith.records.base import digest
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import result_key
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.fingerprint import part_inputs
from rewardsmith.train.learners.options import LearnerOptions


def options_of(job: TrainJob, info: TaskInfo) -> LearnerOptions:
    """The learner's defaults for this task and profile, changed by the job's own."""
    task = load_task(job.task.name)
    defaults = plugins.options_class(job.learner).for_task(task, info, job.profile)
    alone = info.alone and not task.is_batched  # A vector environment's copies are all within one.
    if alone and job.options.get("num_envs", 1) != 1:
        raise InputError(
            f"{job.task.name} allows one environment at a time: {info.alone}. Unset train.options.num_envs."
        )
    return defaults.changed({"num_envs": 1} if alone else {}).changed(job.options)


def training_key(job: TrainJob, info: TaskInfo) -> str:
    """The same for every part of one training, wherever it pauses.

    A task file may move, and a limit only matters to a job that broke it, which is never cached.
    """
    asked = job.model_dump(exclude={"task", "limits", "until"})
    return result_key(
        learner_digest(job.learner), job.task.fingerprint, job.task.success_at, asked, asdict(options_of(job, info))
    )


def learner_digest(learner: str) -> str:
    """Covers the code of a learner that is not ours, and what it reads. Its `identity`, if it has one, adds to that."""
    inputs = part_inputs("learners", learner)
    identity = getattr(plugins.load("learners", learner), "identity", lambda _: "")(learner)
    return digest(inputs and inputs.fingerprint, identity, plugins.traits("learners", learner).opaque and folder_mark())
