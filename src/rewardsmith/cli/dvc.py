"""The stages of `dvc.yaml`."""

import os
import shutil
import sys
from pathlib import Path

from rewardsmith.store.workspace import Workspace


def run(name: str) -> None:
    files = Workspace.of_project(Path())
    if name == "configure":
        _configure(files, rounds_held=int(sys.argv[1]))
    elif name == "report":
        from rewardsmith.api import finish
        from rewardsmith.cli.console import print_outcome

        print_outcome(finish(files), files)
    else:
        from rewardsmith.pipeline.stages import run_stage

        run_stage(name, int(sys.argv[1]), files)


def _configure(files: Workspace, rounds_held: int) -> None:
    from rewardsmith.config.files import read_yaml
    from rewardsmith.config.resolve import resolve
    from rewardsmith.search.configure import configure, own_files

    settings = resolve(read_yaml(Path("params.yaml")), "params.yaml")
    configure(settings, files, rounds_held)
    # `task` may be a name or a path, so dvc.yaml cannot list it as a dependency. DVC follows these links
    # instead, finds this stage's output changed when a file is edited, and runs the stage again.
    links = files.root / "inputs"
    shutil.rmtree(links, ignore_errors=True)
    links.mkdir()
    for i, path in enumerate(own_files(settings)):
        (links / f"{i}-{path.name}").symlink_to(os.path.relpath(path.resolve(), links.resolve()))
