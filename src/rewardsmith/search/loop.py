"""One search without DVC: the same stages on the same files."""

import hashlib
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rewardsmith.config.settings import CapSettings, Settings
from rewardsmith.errors import InputError, SetupError
from rewardsmith.pipeline.caps import no_tighter
from rewardsmith.pipeline.stages import Stages, inputs
from rewardsmith.records.base import Stored, digest
from rewardsmith.search.configure import configure
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.layout import STAGES
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.catalog import task_ref
from rewardsmith.tasks.suite_python import name_interpreter

log = logging.getLogger(__name__)

_OURS = ("settings", "rounds", "winner", "summary.json", "index.html", "metrics.json", "curves.csv")


class Stamps(Stored):
    """What `dvc.lock` is to DVC: for each finished stage, a digest of its inputs and outputs."""

    stages: dict[str, str] = {}
    caps: CapSettings = CapSettings()
    """Those under which they finished."""


def run_rounds(settings: Settings, files: Workspace) -> None:
    """Runs every stage whose files have changed since it last ran."""
    stamps_file = files.root / "stamps.json"
    stamps = {}
    with suppress(DamagedFile):
        held = read_record(stamps_file, Stamps)
        stamps = held.stages if no_tighter(settings.caps, held.caps) else {}
    configure(settings, files)
    stages = Stages(files)
    for round in range(1, settings.search.rounds + 1):
        for stage in STAGES:
            name = f"{stage}@{round}"
            if name in stamps and stamps[name] == _stamp(stage, round, files):
                continue
            # The summary would describe rounds that are no longer there.
            files.summary_file.unlink(missing_ok=True)
            shutil.rmtree(files.folder(stage, round), ignore_errors=True)
            stages.run(stage, round)
            # A stop gets no stamp, so that a raised cap takes up the work there.
            if not files.stop_in(files.record_file(stage, round)):
                stamps[name] = _stamp(stage, round, files)
                write_record(stamps_file, Stamps(stages=stamps, caps=settings.caps))
        if files.stop_in(files.record_file("select", round)):
            return


def _stamp(stage: str, round: int, files: Workspace) -> str:
    read = [path for path in inputs(stage, round, files) if path != files.caps_file]
    written = sorted(files.folder(stage, round).glob("[!.]*"))
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in (*read, *written)])


@contextmanager
def claimed(folder: Path, settings: Settings) -> Iterator[Workspace]:
    """The folder as a workspace, unless a search there would overwrite something else."""
    files, lock = Workspace.of_run(folder), folder / ".rewardsmith.lock"
    name_interpreter(settings.suite_python)
    wanted = (task_ref(settings.task).name, settings.method, settings.seed)
    if not lock.exists() and not files.runtime_file.exists():
        for name in (name for name in _OURS if (folder / name).exists()):
            raise InputError(f"{folder / name} exists, and a search would overwrite it. Choose another --out.")
    with suppress(DamagedFile):
        held = files.report_plan().settings
        if (held.task, held.method, held.seed) != wanted and (files.root / "stamps.json").exists():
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
