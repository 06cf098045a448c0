"""Gives each stage the search's state so far, and a budget meter that counts what earlier stages spent."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from rewardsmith.records.calls import Spending
from rewardsmith.records.state import SearchState
from rewardsmith.search.execution.caps import CapReached, Meter, any_cap_set, fewest_round_steps
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.files import write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace

log = logging.getLogger(__name__)


class History:
    """Call it in the order of the stages. It reads each file once, so late stages are as quick as early ones."""

    def __init__(self, files: Workspace) -> None:
        self.files, self._state = files, SearchState()
        self._rounds, self._spending = 0, list[Spending]()

    def state_before(self, round: int) -> SearchState:
        """The state after the earlier rounds, counted from the latest restart."""
        while self._rounds < round - 1:
            self._rounds += 1
            self._state = self._state.after(selection := self.files.selection(self._rounds))
            if selection.restarts:
                self._state = self._state.afresh()
        return self._state

    @contextmanager
    def capped(self, stage: str, round: int) -> Iterator[Resources]:
        """Resources that refuse work past a cap. The stop then stands in place of the stage's record."""
        files, caps = self.files, self.files.caps()
        if any_cap_set(caps):
            for place in range(len(self._spending), (round - 1) * len(STAGES) + STAGES.index(stage)):
                rounds_over, step = divmod(place, len(STAGES))
                self._spending.append(files.spending(STAGES[step], rounds_over + 1))
        round_steps = fewest_round_steps(files, round) if stage == "generate" and caps.env_steps else 0
        meter = Meter(caps, self._spending, round_steps)
        try:
            yield replace(self._resources, meter=meter)
        except CapReached as reached:
            log.info("Round %d: stopping at caps.%s", round, reached.cap)
            write_record(files.record_file(stage, round), meter.stopped(reached.cap, round))
        if meter.added != Spending():
            write_record(files.spending_file(stage, round), meter.added)

    @cached_property
    def _resources(self) -> Resources:
        return Resources.of(self.files)


def closing_meter(files: Workspace) -> Meter:
    """The meter for the report stage, which caps model calls but not environment steps."""
    stop = files.stop()
    rounds = range(1, stop.round + 1) if stop else files.finished_rounds()
    spending = (files.spending(stage, round) for round in rounds for stage in STAGES)
    return Meter(files.caps().model_copy(update={"env_steps": None}), spending)
