"""Resumes a search that an earlier release began: it keeps its finished stages, and the defaults that it began with.

`store.migration` translates such a search's records as they are read.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rewardsmith import plugins
from rewardsmith.config.model_settings import ModelSettings
from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import AUTO, PARTS, Settings
from rewardsmith.models.model import with_address
from rewardsmith.records.base import FORMAT, Stored
from rewardsmith.records.plans import GeneratePlan, ReportPlan
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.store.files import DamagedFile, adopt, read_json, read_record, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import inputs_of, task_ref
from rewardsmith.tasks.loading.inputs import LateInputs

log = logging.getLogger(__name__)

_CHANGED_DEFAULTS = {
    2: ("generate.reflection", "generate.redescribe", "judge.components", "feedback.components", "train.checkpoint"),
    3: ("report.confirm_seeds", "evaluate.fitness"),
}
"""By the format in which a default, or some preset's choice, changed."""
Planning = Callable[[Settings, TaskInfo, int, dict[str, str], str | None], Mapping[str, Stored]]


class Beginning(Stored):
    """Marks a search that began in an earlier format, for when all its files have been written anew."""

    task: str
    first_format: int = 1
    choices: dict[str, Any] = {}
    """What it had for each default that has changed since."""


def earlier_beginning(settings: Settings, files: Workspace) -> Beginning | None:
    """None unless the folder holds a search on this task that an earlier release began."""
    if not files.began_file.exists() and (found := _find_beginning(files)):
        write_record(files.began_file, found)
    began = read_record(files.began_file, Beginning) if files.began_file.exists() else None
    if began and began.format < FORMAT and (plan := files.stored_plan()) and plan.format == began.format:
        # It has been resumed once before, by the release of format 2.
        choices = {key: plan.settings.flat()[key] for key in _CHANGED_DEFAULTS[3]} | began.choices
        write_record(files.began_file, began := Beginning(task=began.task, choices=choices))
    return began if began and began.task == task_ref(settings.task).name else None


def _find_beginning(files: Workspace) -> Beginning | None:
    if plan := files.stored_plan():
        keys = [key for format, keys in _CHANGED_DEFAULTS.items() if format > plan.format for key in keys]
        choices = {key: plan.settings.flat()[key] for key in keys}
        return Beginning(task=plan.settings.task, first_format=plan.format, choices=choices) if keys else None
    with suppress(DamagedFile):  # The dvc.yaml of those releases deletes the plans before this runs.
        trainings = files.trainings(1)
        if trainings.format < FORMAT and trainings.jobs:
            return Beginning(task=next(iter(trainings.jobs.values())).task.name, first_format=trainings.format)
    return None


def with_earlier_defaults(settings: Settings, began: Beginning | None) -> Settings:
    """A search goes on as it began. One of format 1 also keeps PPO as its default learner, and its fixed budget."""
    if began is None:
        return settings
    preset, asked = combine({"method": settings.method}).flat(), settings.flat()
    for key, value in began.choices.items():
        removed = key not in asked or (key in PARTS and value not in plugins.names(PARTS[key]))
        if not removed and asked[key] == preset[key] != value:
            log.info("This search began with %s=%s, and keeps it. For today's, start in a new folder.", key, value)
            section, name = key.split(".")
            settings = settings.model_copy(
                update={section: getattr(settings, section).model_copy(update={name: value})}
            )
    if began.first_format > 1:
        return settings
    if settings.train.learner == AUTO:
        log.info("This search began with train.learner=ppo, and keeps it. Set another, or start in a new folder.")
        settings = settings.with_train(learner="ppo")
    later = {"search": "stop_when_solved", "feedback": "findings"}
    without = {section: getattr(settings, section).model_copy(update={name: False}) for section, name in later.items()}
    return settings.with_train(max_steps=None).model_copy(update=without)


def adopt_report(files: Workspace) -> None:
    """Lists the files of an older search that has no list. The reward, which people edit, is checked first."""
    with suppress(DamagedFile):
        rewards = [run.job.reward.encode() for run in files.confirmation().rewards.get("winner", ())]
        winner = [files.winner_folder / name for name in ("policy.safetensors", "video.mp4")]
        winner += files.winner_folder.glob("randomised_*.safetensors")
        winner += [path for path in files.winner_folder.glob("reward.py") if path.read_bytes() in rewards]
        adopt([*winner, *(files.reports / name for name in files.REPORTS if name != files.summary_file.name)])


def kept_stages(
    files: Workspace,
    settings: Settings,
    shares: Mapping[int, Mapping[str, Stored]],
    task: TaskInfo,
    plan: Planning,
    finished: Callable[[str, int], bool],
) -> Iterator[tuple[str, int]]:
    """The finished stages of an earlier format, for as long as the stored settings give them today's `shares`.

    Today's plans say more than theirs did, so their bytes cannot be compared.
    """
    held = files.stored_plan()
    if held is None or _wording(held.task) != _wording(task) or not _same_task(held, task.ref):
        return
    models = {key: _respelt(getattr(held.settings, key), getattr(settings, key)) for key in ("model", "judge")}
    before = held.settings.model_copy(update=models)
    for round, share in shares.items():
        for stage in STAGES:
            if not finished(stage, round) or read_json(files.plan_file(stage, round))["format"] == FORMAT:
                return
            given = read_record(files.plan_file("generate", 1), GeneratePlan).given
            if plan(before, task, round, given, held.start_policy)[stage] != share[stage]:
                return
            yield stage, round


def _same_task(held: ReportPlan, ref: TaskRef) -> bool:
    if held.format == FORMAT:
        return held.task.ref == ref
    # Earlier formats did not record what a task read, so only one that reads nothing is known to be the same.
    inputs = inputs_of(ref.name)
    reads_data = any(
        not name.startswith("package:") for name in (*inputs.values, *LateInputs.load(inputs.base).inputs())
    )
    return not reads_data and (held.task.ref.source, held.task.ref.success_at) == (ref.source, ref.success_at)


def _respelt(held: ModelSettings, now: ModelSettings) -> ModelSettings:
    """Format 1 left the server's address unwritten, and had no `auto` for the name of the limit."""
    if held.max_tokens_name == "max_tokens" and now.max_tokens_name == AUTO:
        held = held.model_copy(update={"max_tokens_name": AUTO})
    return with_address(held) if now.base_url else held


def _wording(task: TaskInfo) -> object:
    return task.goal, task.action.doc, [(field.name, field.doc) for field in task.fields]
