"""The stages of `dvc.yaml`."""

import os
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rewardsmith.config.settings import PARTS
from rewardsmith.errors import InputError
from rewardsmith.store.files import digest_files, read_json
from rewardsmith.store.own import adopt
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.steady import steady
from rewardsmith.tasks.suite_python import name_interpreter


@steady()
def run(name: str) -> None:
    if "DVC_ROOT" in os.environ:
        _end_with_dvc()
    files = Workspace.of_project(Path())
    if name == "configure":
        _configure(files, rounds_held=int(sys.argv[1]))
        return
    from rewardsmith.tasks.loading.catalog import TaskChanged, require

    try:
        name_interpreter(files.suite_python())
        require(files.report_plan().task.ref)
        _require_code(name, files)
        _stage(name, files)
    except TaskChanged:
        _unlink_inputs(files)  # So that DVC runs `configure` again, even if what changed is no file.
        raise


def _require_code(name: str, files: Workspace) -> None:
    """A trainer or a prompt may be edited after `configure`, and put back before DVC looks again."""
    from rewardsmith.search.setup.inputs import code_files
    from rewardsmith.tasks.loading.catalog import TaskChanged

    planned = read_json(files.report_plan_file if name == "report" else files.plan_file(name, int(sys.argv[1])))
    if planned.get("code") not in (None, digest_files(code_files(name, files.report_plan().settings))):
        raise TaskChanged(f"The code or prompts of `{name}` changed while the search was under way. Run it again.")


def _stage(name: str, files: Workspace) -> None:
    from rewardsmith.search.live import Live

    adopt([files.reports / "index.html"], anew=True)  # It is DVC's to pull, check out and replace.
    live = Live(files, alone=True)
    if name == "report":
        from rewardsmith.cli.console import print_outcome
        from rewardsmith.search.finish.finish import finish

        print_outcome(finish(files, live), files)
    else:
        from rewardsmith.search.execution.history import History
        from rewardsmith.search.loop import run_stage

        run_stage(name, int(sys.argv[1]), History(files, live))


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


def _configure(files: Workspace, rounds_held: int) -> None:
    from rewardsmith.config.files import read_yaml
    from rewardsmith.config.resolve import resolve
    from rewardsmith.search.setup.configure import configure
    from rewardsmith.search.setup.inputs import PACKAGE, own_files, part_files
    from rewardsmith.tasks.loading.catalog import watched_files

    if not (values := read_yaml(Path("params.yaml"))):
        raise InputError(
            "params.yaml is empty. Name at least a `task`, or delete the file and `rewardsmith init .` writes it anew."
        )
    settings, began = resolve(values, "params.yaml"), time.time()
    configure(settings, files, rounds_held)
    # dvc.yaml cannot list the files that the settings name, nor our installed code. DVC follows these links
    # instead, finds this stage's output changed when a file is edited, and runs the stage again.
    parts = (path for key in PARTS for path in part_files(key, settings))
    read = (path for path in watched_files(settings.task) if path.stat().st_mtime < began)  # Others are its logs.
    watched = dict.fromkeys(path.resolve() for path in (*own_files(settings), *read, *parts))
    _unlink_inputs(files)
    (links := files.root / "inputs").mkdir(exist_ok=True)
    for i, path in enumerate(watched):
        _link(links / f"{i}-{path.name}", path)
    # One link for all our code, because DVC fails on a folder of links if an upgrade removes a file.
    if (code := files.root / "code").is_symlink():
        code.unlink()
    if not code.exists():
        _link(code, PACKAGE.resolve())


def _link(link: Path, target: Path) -> None:
    """The project can then move."""
    link.symlink_to(os.path.relpath(target, link.parent.resolve()) if target.is_relative_to(Path.cwd()) else target)


def _unlink_inputs(files: Workspace) -> None:
    for link in filter(Path.is_symlink, (files.root / "inputs").glob("*")):
        link.unlink()
