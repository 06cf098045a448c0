"""Runs one stage of one round on a workspace's files. DVC and `run` both come through here.

Stage modules are imported late, so that a round past `search.rounds` costs next to nothing.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from rewardsmith.records import plans
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall
from rewardsmith.store.files import read_record, write_record
from rewardsmith.store.workspace import STAGES, Workspace


def inputs(stage: str, round: int, workspace: Workspace) -> list[Path]:
    """The files whose change makes the stage run again. `dvc.yaml` lists the same."""
    earlier = [workspace.record_file(name, round) for name in STAGES[: STAGES.index(stage)]]
    return [workspace.plan_file(stage, round), workspace.record_file("select", round - 1), *earlier]


def run_stage(stage: str, round: int, workspace: Workspace) -> None:
    plan_file = workspace.plan_file(stage, round)
    skipped = json.loads(plan_file.read_bytes()).get("skipped")
    write_record(workspace.record_file(stage, round), plans.Skipped() if skipped else _run(stage, round, workspace))


def _run(stage: str, round: int, files: Workspace) -> Stored:
    plan_file, state = files.plan_file(stage, round), files.state(round - 1)
    if stage == "select":
        from rewardsmith.pipeline.select import select

        records = (
            files.proposals(round),
            files.verdicts(round),
            files.trainings(round),
            files.evaluations(round),
        )
        selection = select(read_record(plan_file, plans.SelectPlan), *records, state)
        return selection.model_copy(update={"previous": digest(files.selection(round - 1))})

    from rewardsmith.pipeline.resources import Resources

    resources = Resources.of(files)
    record: Stored
    blobs: list[str | None] = []
    if stage == "generate":
        from rewardsmith.pipeline.generate import generate

        record = generate(read_record(plan_file, plans.GeneratePlan), state, resources)
        blobs += _images(record.calls)
    elif stage == "verify":
        from rewardsmith.pipeline.verify import verify

        record = verify(read_record(plan_file, plans.VerifyPlan), files.proposals(round), state, resources)
    elif stage == "train":
        from rewardsmith.pipeline.train import train

        plan = read_record(plan_file, plans.TrainPlan)
        record = train(plan, files.proposals(round), files.verdicts(round), state, resources)
        blobs += [result.policy for result in record.results.values()]
    else:
        from rewardsmith.pipeline.evaluate import evaluate

        record, measurements = evaluate(
            read_record(plan_file, plans.EvaluatePlan),
            files.verdicts(round),
            files.trainings(round),
            state,
            resources,
        )
        write_record(files.measurements_file(round), measurements)
        blobs += [rollouts.episodes for rollouts in measurements.rollouts.values()] + _images(record.calls)
    files.keep_blobs(files.folder(stage, round), blobs, resources.store)
    return record


def _images(calls: Iterable[ModelCall]) -> list[str | None]:
    return list({image for call in calls for message in call.request.messages for image in message.images})
