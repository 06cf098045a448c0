"""The stages of `dvc.yaml`."""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from rewardsmith.store.workspace import Workspace


def run(name: str) -> None:
    if "DVC_ROOT" in os.environ:
        _end_with_dvc()
    files = Workspace.of_project(Path())
    if name == "configure":
        _configure(files, rounds_held=int(sys.argv[1]))
    elif name == "report":
        from rewardsmith.cli.console import print_outcome
        from rewardsmith.search.finish.finish import finish

        print_outcome(finish(files), files)
    else:
        from rewardsmith.search.execution.history import History
        from rewardsmith.search.loop import run_stage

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


def _configure(files: Workspace, rounds_held: int) -> None:
    from rewardsmith.config.files import read_yaml
    from rewardsmith.config.resolve import resolve
    from rewardsmith.search.setup.configure import configure, own_files

    settings = resolve(read_yaml(Path("params.yaml")), "params.yaml")
    configure(settings, files, rounds_held)
    # `task` may be a name or a path, so dvc.yaml cannot list it as a dependency. DVC follows these links
    # instead, finds this stage's output changed when a file is edited, and runs the stage again.
    links = files.root / "inputs"
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for i, path in enumerate(own_files(settings)):
        (links / f"{i}-{path.name}").symlink_to(os.path.relpath(path.resolve(), links.resolve()))
