"""Lets a search begun in format 1 keep its finished stages. Today's plans say more, so their bytes cannot match."""

from collections.abc import Callable, Iterator, Mapping

from rewardsmith.config.settings import Settings
from rewardsmith.records.base import Stored
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.files import read_json, read_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

Planning = Callable[[Settings, TaskInfo, int, dict[str, str], str | None], Mapping[str, Stored]]


def kept_stages(
    files: Workspace,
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
    for round, share in shares.items():
        for stage in STAGES:
            if not finished(stage, round) or read_json(files.plan_file(stage, round))["format"] > 1:
                return
            given = read_record(files.plan_file("generate", 1), GeneratePlan).given
            if plan(held.settings, task, round, given, held.start_policy)[stage] != share[stage]:
                return
            yield stage, round


def _wording(task: TaskInfo) -> object:
    return task.goal, task.action.doc, [(field.name, field.doc) for field in task.fields]
