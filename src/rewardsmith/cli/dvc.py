"""The stages of `dvc.yaml`."""

import hashlib
import os
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.store.files import adopt, read_json, refuse_edited
from rewardsmith.store.previous import drop_previous, keep_previous, restoring_on_failure
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.pinning import pin_task_sources
from rewardsmith.tasks.suite_python import set_suite_python


@pin_task_sources()
def run(name: str) -> None:
    """Runs one stage in the working folder. Its round, or the number of rounds in dvc.yaml, is on the command line."""
    if "DVC_ROOT" in os.environ:
        _end_with_dvc()
    files = Workspace.of_project(Path())
    _adopt_checked_out(files)
    with restoring_on_failure(files):
        if name == "configure":
            _configure(files, rounds_held=int(sys.argv[1]))
        else:
            _require_unchanged(name, files)
            _stage(name, files)


def _adopt_checked_out(files: Workspace) -> None:
    """A report that `dvc.lock` names was pulled or checked out, and may be replaced. Any other change is an edit."""
    lock = Path("dvc.lock").read_text(errors="replace") if Path("dvc.lock").exists() else ""
    for path in (files.reports / output for output in ("index.html", "metrics.json", "curves.csv")):
        if path.is_file() and hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() in lock:
            adopt([path], anew=True)


def _configure(files: Workspace, rounds_held: int) -> None:
    """DVC cannot see variables, packages or the files that a task opens, so it runs this stage every time.

    Their digests go into the plans, and DVC runs again only the stages whose plans have changed.
    """
    from rewardsmith.config.files import read_yaml
    from rewardsmith.config.resolve import resolve
    from rewardsmith.project.scaffold import upgrade_pipeline
    from rewardsmith.search.setup.configure import configure
    from rewardsmith.tasks.loading.fingerprint import track_plugins
    from rewardsmith.tasks.loading.stored import restore_inputs

    if not (values := read_yaml(Path("params.yaml"))):
        raise InputError(
            "params.yaml is empty. Name at least a `task`, or delete the file and `rewardsmith init .` writes it anew."
        )
    refuse_edited(files.reports)
    track_plugins()
    restore_inputs(files)
    configure(resolve(values, "params.yaml"), files, rounds_held)
    if upgrade_pipeline(Path()):
        for output in ("inputs", "code"):  # This run of DVC still expects them.
            with suppress(FileExistsError):
                (files.root / output).mkdir()


def _require_unchanged(name: str, files: Workspace) -> None:
    """An input may be edited after `configure`, and put back before DVC looks again."""
    from rewardsmith.search.setup.resume import stage_code
    from rewardsmith.tasks.loading.catalog import TaskChanged, require
    from rewardsmith.tasks.loading.stored import pin_inputs

    set_suite_python(files.suite_python())
    pin_inputs(files)
    plan = files.report_plan()
    require(plan.task.ref)
    planned = read_json(files.report_plan_file if name == "report" else files.plan_file(name, int(sys.argv[1])))
    if not planned.get("code", "").startswith(stage_code(plan.settings)[name]):
        raise TaskChanged(f"The code or prompts of `{name}` changed while the search was under way. Run it again.")


def _stage(name: str, files: Workspace) -> None:
    from rewardsmith.progress import subscribed
    from rewardsmith.search.live import LiveUpdater
    from rewardsmith.search.loop import History, run_report, run_stage

    with subscribed(LiveUpdater(files, one_stage=True)):
        if name == "report":
            from rewardsmith.cli.console import print_outcome

            keep_previous(files)
            summary = run_report(files)
            drop_previous(files)
            print_outcome(summary, files)
        else:
            run_stage(name, int(sys.argv[1]), History(files))


def _end_with_dvc() -> None:
    """A stage that outlived a killed DVC would go on spending, and write beside the next `dvc repro`."""
    import psutil

    me = psutil.Process()
    line = [me, *me.parents()[:1]]
    # DVC starts a shell, which either becomes the stage or stays between the two.
    if any(sys.argv[0] in word for word in line[-1].cmdline()[-1:]):
        line += line[-1].parents()[:1]

    def follow() -> None:
        with suppress(psutil.Error):
            while all(child.ppid() == parent.pid for child, parent in pairwise(line)):
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
