"""One search without DVC: the same stages on the same files."""

import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.pipeline.stages import inputs, run_stage
from rewardsmith.records.base import Stored, digest
from rewardsmith.search.configure import configure
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.workspace import STAGES, Workspace
from rewardsmith.tasks.catalog import task_ref

log = logging.getLogger(__name__)

_OURS = ("settings", "rounds", "winner", "summary.json", "index.html", "metrics.json", "curves.csv")


class Stamps(Stored):
    """What `dvc.lock` is to DVC: for each finished stage, a digest of its inputs and outputs."""

    stages: dict[str, str] = {}


def run_rounds(settings: Settings, files: Workspace) -> None:
    """Runs every stage whose files have changed since it last ran."""
    stamps_file = files.root / "stamps.json"
    try:
        stamps = read_record(stamps_file, Stamps).stages
    except DamagedFile:
        stamps = {}
    configure(settings, files)
    for round in range(1, settings.search.rounds + 1):
        for stage in STAGES:
            name, folder = f"{stage}@{round}", files.folder(stage, round)
            if stamps.get(name) == _stamp(inputs(stage, round, files), folder):
                continue
            # The summary would describe rounds that are no longer there.
            files.summary_file.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            run_stage(stage, round, files)
            stamps[name] = _stamp(inputs(stage, round, files), folder)
            write_record(stamps_file, Stamps(stages=stamps))


def _stamp(read: Iterable[Path], folder: Path) -> str:
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in (*read, *sorted(folder.glob("[!.]*")))])


@contextmanager
def claimed(folder: Path, settings: Settings) -> Iterator[Workspace]:
    """The folder as a workspace, unless a search there would overwrite something else."""
    files, lock = Workspace.of_run(folder), folder / ".rewardsmith.lock"
    wanted = (task_ref(settings.task).name, settings.method, settings.seed)
    if not lock.exists() and not files.runtime_file.exists():
        for name in (name for name in _OURS if (folder / name).exists()):
            raise InputError(f"{folder / name} exists, and a search would overwrite it. Choose another --out.")
    if (files.root / "stamps.json").exists() and files.report_plan_file.exists():
        held = files.report_plan().settings
        if (held.task, held.method, held.seed) != wanted:
            raise InputError(
                f"{folder} holds another search ({held.method} on {held.task}, seed {held.seed}). Choose another "
                "--out; whatever the two have in common comes from the cache."
            )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        guard = FileLock(lock, timeout=0).acquire()
    except Timeout:
        raise InputError(f"Another search is running in {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise SetupError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    with guard:
        yield files
