"""One search, from its settings to its report.

`run` is the whole loop. DVC calls the same `configure`, `run_stage` and `run_report`, with `dvc.lock` in place of the
stamps. Imports lie inside the functions, so that each DVC stage loads only what it uses.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from rewardsmith.config.settings import Settings
from rewardsmith.progress import stage, subscribed
from rewardsmith.records.calls import Spending
from rewardsmith.records.state import SearchState
from rewardsmith.records.summary import Summary
from rewardsmith.search.execution.caps import CapReached, Meter, any_cap_set, fewest_round_steps
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.files import write_record
from rewardsmith.store.previous import drop_previous, keep_previous, restoring_on_failure
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import require
from rewardsmith.tasks.loading.fingerprint import track_plugins
from rewardsmith.tasks.loading.pinning import pin_task_sources
from rewardsmith.tasks.loading.stored import save_inputs

log = logging.getLogger(__name__)


class History:
    """Gives each stage the search's state so far, and a budget meter that counts what earlier stages spent.

    Call it in the order of the stages. It reads each file once, so late stages are as quick as early ones.
    """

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
    def capped(self, name: str, round: int) -> Iterator[Resources]:
        """Resources that refuse work past a cap. The stop then stands in place of the stage's record."""
        files, caps = self.files, self.files.caps()
        if any_cap_set(caps):
            for place in range(len(self._spending), (round - 1) * len(STAGES) + list(STAGES).index(name)):
                rounds_over, step = divmod(place, len(STAGES))
                self._spending.append(files.spending(list(STAGES)[step], rounds_over + 1))
        round_steps = fewest_round_steps(files, round) if name == "generate" and caps.env_steps else 0
        meter = Meter(caps, self._spending, round_steps)
        try:
            yield replace(self._resources, meter=meter)
        except CapReached as reached:
            log.info("Round %d: stopping at caps.%s", round, reached.cap)
            write_record(files.record_file(name, round), meter.stopped(reached.cap, round))
        if meter.added != Spending():
            # Sorted, because replies and trainings finish in any order.
            calls, steps = (dict(sorted(each.items())) for each in (meter.added.calls, meter.added.env_steps))
            write_record(files.spending_file(name, round), Spending(calls=calls, env_steps=steps))

    @cached_property
    def _resources(self) -> Resources:
        return Resources.of(self.files)


STAGES = {  # Each is the function of that name in `search/stages/`, with the round's earlier records that it reads.
    "generate": [],
    "verify": ["generate"],
    "train": ["generate", "verify"],
    "evaluate": ["verify", "train"],
    "select": ["generate", "verify", "train", "evaluate"],
}


def run(
    out: Path | str, values: Mapping[str, Any] | None = None, *, report: bool = True, track: bool = True
) -> Summary:
    """Runs or resumes the search in the folder `out`. If it fails, the last finished results stay there."""
    from rewardsmith.config.resolve import resolve
    from rewardsmith.search.setup.resume import Finished, claimed

    with pin_task_sources():
        track_plugins()
        with claimed(Path(out), resolve(values)) as (files, settings):
            if finished := Finished(files, settings, report, track):
                return files.summary()
            keep_previous(files)
            with restoring_on_failure(files):
                summary = _search(files, settings, report, track, finished.note)
            drop_previous(files)
            return summary


def _search(files: Workspace, settings: Settings, report: bool, track: bool, complete: Callable[[], None]) -> Summary:
    from rewardsmith.search.live import LiveUpdater
    from rewardsmith.search.setup.configure import configure
    from rewardsmith.search.setup.resume import Stamps

    stamps, history = Stamps(files, settings.caps), History(files)
    configure(settings, files, finished=stamps.up_to_date)
    with subscribed(LiveUpdater(files, report, track)):
        for round in range(1, settings.search.rounds + 1):
            for name in STAGES:
                if not stamps.up_to_date(name, round):
                    with stamps.renewing(name, round):
                        run_stage(name, round, history)
            if files.ends_with(round):
                break
        return run_report(files, report=report, track=track, complete=complete)


def run_stage(name: str, round: int, history: History) -> None:
    """Turns the stage's plan, the round's earlier records and the search's state into the stage's own records."""
    files = history.files
    if files.pass_through(name, round):  # The search is over, or a cap has stopped it.
        return
    work = getattr(import_module(f"rewardsmith.search.stages.{name}"), name)
    earlier = [files.record(each, round) for each in STAGES[name]]
    with stage(name, round), history.capped(name, round) as resources:
        outputs = work(files.plan(name, round), *earlier, history.state_before(round), resources)
        require(files.report_plan().task.ref)
        save_inputs(files)
        files.write(name, round, outputs, resources.store)


def run_report(files: Workspace, **options: Any) -> Summary:
    """The last stage. `options` are those of `finish`."""
    from rewardsmith.search.finish.finish import finish

    try:
        return finish(files, **options)
    finally:
        save_inputs(files)
