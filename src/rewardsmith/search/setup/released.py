"""Lets a search begun in format 1 keep its finished stages. Today's plans say more, so their bytes cannot match."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rewardsmith.config.model_settings import ModelSettings
from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import AUTO, Settings
from rewardsmith.models.endpoint import with_address
from rewardsmith.records.base import Stored
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.files import DamagedFile, read_json, read_record, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_ref

log = logging.getLogger(__name__)

_REVISED = (
    *("generate.reflection", "generate.redescribe", "judge.components", "feedback.components"),
    *("train.checkpoint", "train.skip_within"),
)
"""Choices that some preset has made otherwise since."""
Planning = Callable[[Settings, TaskInfo, int, dict[str, str], str | None], Mapping[str, Stored]]


class _Began(Stored):
    """Marks a search that began in format 1, for when all its files have been written anew."""

    task: str
    choices: dict[str, Any] = {}
    """What it had for each of `_REVISED`."""


def with_first_defaults(settings: Settings, files: Workspace) -> Settings:
    """A search goes on as it began: one of format 1 with PPO as its default learner, and on its fixed budget."""
    with suppress(DamagedFile):
        if (plan := files.held_plan()) and plan.format == 1:
            choices = {key: plan.settings.flat()[key] for key in _REVISED}
            write_record(files.began_file, _Began(task=plan.settings.task, choices=choices))
        elif not files.began_file.exists() and read_json(files.record_file("train", 1))["format"] == 1:
            # DVC has removed the plans by now.
            for job in list(files.trainings(1).jobs.values())[:1]:
                write_record(files.began_file, _Began(task=job.task.name))
    began = read_record(files.began_file, _Began) if files.began_file.exists() else None
    if not (began and began.task == task_ref(settings.task).name):
        return settings
    preset, asked = combine({"method": settings.method}).flat(), settings.flat()
    for key, value in began.choices.items():
        if asked[key] == preset[key] != value:
            log.info("This search began with %s=%s, and keeps it. For the preset's, start in a new folder.", key, value)
            section, name = key.split(".")
            settings = settings.model_copy(
                update={section: getattr(settings, section).model_copy(update={name: value})}
            )
    if settings.train.learner == AUTO:
        log.info("This search began with train.learner=ppo, and keeps it. Set another, or start in a new folder.")
        settings = settings.with_train(learner="ppo")
    later = {"search": "stop_when_solved", "feedback": "findings", "generate": "tune_weights"}
    without = {section: getattr(settings, section).model_copy(update={name: False}) for section, name in later.items()}
    return settings.with_train(max_steps=None).model_copy(update=without)


def kept_stages(
    files: Workspace,
    settings: Settings,
    shares: Mapping[int, Mapping[str, Stored]],
    task: TaskInfo,
    plan: Planning,
    finished: Callable[[str, int], bool],
) -> Iterator[tuple[str, int]]:
    """The first stages, for as long as the stored settings would give them the `shares` that they are due now."""
    held = files.held_plan()
    if held is None or _wording(held.task) != _wording(task):
        return
    if held.task.ref.fingerprint != (task.ref.source if held.format == 1 else task.ref.fingerprint):
        return
    models = {key: _respelt(getattr(held.settings, key), getattr(settings, key)) for key in ("model", "judge")}
    before = held.settings.model_copy(update=models)
    for round, share in shares.items():
        for stage in STAGES:
            if not finished(stage, round) or read_json(files.plan_file(stage, round))["format"] > 1:
                return
            given = read_record(files.plan_file("generate", 1), GeneratePlan).given
            if plan(before, task, round, given, held.start_policy)[stage] != share[stage]:
                return
            yield stage, round


def _respelt(held: ModelSettings, now: ModelSettings) -> ModelSettings:
    """Format 1 left the server's address unwritten, and had no `auto` for the name of the limit."""
    if held.max_tokens_name == "max_tokens" and now.max_tokens_name == AUTO:
        held = held.model_copy(update={"max_tokens_name": AUTO})
    return with_address(held) if now.base_url else held


def _wording(task: TaskInfo) -> object:
    return task.goal, task.action.doc, [(field.name, field.doc) for field in task.fields]
