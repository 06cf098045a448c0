"""One search, from its settings to its report.

`run` is the whole loop. DVC calls the same `configure`, `run_stage` and `run_report`, with `dvc.lock` in place of the
stamps. Imports lie inside the functions, so that each DVC stage loads only what it uses.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from rewardsmith.config.settings import Settings
from rewardsmith.records.summary import Summary
from rewardsmith.search.execution.history import History
from rewardsmith.store.previous import drop_previous, keep_previous, restoring_on_failure
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import require
from rewardsmith.tasks.loading.fingerprint import track_plugins
from rewardsmith.tasks.loading.pinning import pin_task_sources
from rewardsmith.tasks.loading.stored import save_inputs
from rewardsmith.train.status import stage, subscribed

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
    from rewardsmith.search.execution.folder import claimed
    from rewardsmith.search.setup.up_to_date import Finished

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
    from rewardsmith.search.setup.up_to_date import Stamps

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
