"""Runs one stage of one round on a workspace's files. DVC and `run` both come through here.

Stage modules are imported late, so that each DVC stage loads only what it uses.
"""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from rewardsmith.pipeline.caps import CapReached, Meter, binds
from rewardsmith.records import plans
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.caps import Spending
from rewardsmith.records.state import SearchState, Selection
from rewardsmith.store.files import read_json, read_record, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

if TYPE_CHECKING:
    from rewardsmith.pipeline.resources import Resources

log = logging.getLogger(__name__)


def inputs(stage: str, round: int, workspace: Workspace) -> list[Path]:
    """The files whose change makes the stage run again. `dvc.yaml` lists the same."""
    caps = [] if stage == "select" else [workspace.caps_file]
    earlier = [workspace.record_file(name, round) for name in STAGES[: STAGES.index(stage)]]
    return [workspace.plan_file(stage, round), *caps, workspace.record_file("select", round - 1), *earlier]


class Stages:
    """Run them in order. What earlier rounds left is read once, so a late stage costs what an early one does."""

    def __init__(self, files: Workspace) -> None:
        self._files, self._state = files, SearchState()
        self._spending: list[Spending] = []

    def run(self, stage: str, round: int) -> None:
        files = self._files
        record: Stored | None
        if read_json(files.plan_file(stage, round)).get("skipped"):
            record = plans.Skipped()
        elif (record := files.stop_in(inputs(stage, round, files)[-1])) is None:
            while self._state.round < round - 1:
                self._state = self._state.after(files.selection(self._state.round + 1))
            record = _select(round, files, self._state) if stage == "select" else self._within_caps(stage, round)
        write_record(files.record_file(stage, round), record)

    @cached_property
    def _resources(self) -> "Resources":
        from rewardsmith.pipeline.resources import Resources

        return Resources.of(self._files)

    def _within_caps(self, stage: str, round: int) -> Stored:
        files = self._files
        caps = read_record(files.caps_file, plans.CapsPlan).caps
        if binds(caps):
            for place in range(len(self._spending), (round - 1) * len(STAGES) + STAGES.index(stage)):
                rounds_over, step = divmod(place, len(STAGES))
                self._spending.append(files.spending(STAGES[step], rounds_over + 1))
        meter = Meter(caps, self._spending)
        record: Stored
        try:
            record = _work(stage, round, files, self._state, replace(self._resources, meter=meter))
        except CapReached as reached:
            log.info("Round %d: stopping at caps.%s", round, reached.cap)
            record = meter.stopped(reached.cap, round)
        if meter.added != Spending():
            write_record(files.spending_file(stage, round), meter.added)
        return record


def closing_meter(files: Workspace) -> Meter:
    """For model calls after the last round. Steps are not capped there."""
    caps, stop = read_record(files.caps_file, plans.CapsPlan).caps, files.stop()
    rounds = range(1, stop.round + 1) if stop else files.finished_rounds()
    spending = (files.spending(stage, round) for round in rounds for stage in STAGES)
    return Meter(caps.model_copy(update={"env_steps": None}), spending)


def _select(round: int, files: Workspace, state: SearchState) -> Selection:
    from rewardsmith.pipeline.select import select

    records = files.proposals(round), files.verdicts(round), files.trainings(round), files.evaluations(round)
    selection = select(read_record(files.plan_file("select", round), plans.SelectPlan), *records, state)
    return selection.model_copy(update={"previous": digest(files.selection(round - 1))})


def _work(stage: str, round: int, files: Workspace, state: SearchState, resources: "Resources") -> Stored:
    plan_file, meter = files.plan_file(stage, round), resources.meter
    record: Stored
    blobs: list[str | None] = []
    if stage == "generate":
        from rewardsmith.pipeline.generate import generate

        meter.before_round()
        record = generate(read_record(plan_file, plans.GeneratePlan), state, resources)
        blobs += _images(record.calls)
    elif stage == "verify":
        from rewardsmith.pipeline.verify import verify

        record = verify(read_record(plan_file, plans.VerifyPlan), files.proposals(round), state, resources)
    elif stage == "train":
        from rewardsmith.pipeline.train import train

        plan = read_record(plan_file, plans.TrainPlan)
        record = train(plan, files.proposals(round), files.verdicts(round), state, resources)
        if probes := sum(result.extra_steps for result in record.results.values()):
            meter.trained(f"probes of round {round}", probes)
        blobs += list({blob for r in record.results.values() for blob in (r.policy, r.replay)})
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
