"""Claims the folder of `run --out` for one search."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.store.files import DamagedFile, lock
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_ref
from rewardsmith.tasks.suite_python import name_interpreter

_OURS = ("settings", "rounds", "winner", "summary.json", "index.html", "metrics.json", "curves.csv")


@contextmanager
def claimed(folder: Path, settings: Settings) -> Iterator[Workspace]:
    """The folder as a workspace, unless a search there would overwrite something else."""
    files, guard = Workspace.of_run(folder), folder / ".rewardsmith.lock"
    name_interpreter(settings.suite_python)
    wanted = (task_ref(settings.task).name, settings.method, settings.seed)
    if not guard.exists() and not files.runtime_file.exists():
        for name in (name for name in _OURS if (folder / name).exists()):
            raise InputError(f"{folder / name} exists, and a search would overwrite it. Choose another --out.")
    with suppress(DamagedFile):
        held = files.report_plan().settings
        if (held.task, held.method, held.seed) != wanted and files.stamps_file.exists():
            raise InputError(
                f"{folder} holds another search ({held.method} on {held.task}, seed {held.seed}). Choose another "
                "--out; whatever the two have in common comes from the cache."
            )
    with lock(guard, f"Another search is running in {folder}. Wait for it, or choose another --out."):
        yield files
