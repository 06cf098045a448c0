"""Tells `run` what it can skip: the stages whose files are unchanged, or the whole of a finished search."""

import os
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rewardsmith.config.model_settings import CapSettings
from rewardsmith.config.settings import Settings
from rewardsmith.records.base import Stored, digest
from rewardsmith.search.execution.caps import no_tighter
from rewardsmith.search.setup.inputs import code_digests, user_files
from rewardsmith.store.cache import Store, project_root
from rewardsmith.store.files import DamagedFile, digest_files, read_record, write_record
from rewardsmith.store.previous import has_previous
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_ref

_VARIABLES = ("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "OPENAI_BASE_URL", "DISPLAY", "MUJOCO_GL")
# These change when a package or a system library is installed, which may bring a video that was missing.
_INSTALLED = (Path(sysconfig.get_path("purelib")), Path("/etc/ld.so.cache"))


class _Stamped(Stored):
    stages: dict[str, str] = {}
    """For each finished stage, a digest of its inputs and outputs."""
    caps: CapSettings = CapSettings()
    """Those under which they finished."""


class Stamps:
    """What `dvc.lock` is to DVC: says whether a stage's input and output files are as they were when it last ran."""

    def __init__(self, files: Workspace, caps: CapSettings) -> None:
        self._files, self._caps = files, caps
        self._stages: dict[str, str] = {}
        with suppress(DamagedFile):
            held = read_record(files.stamps_file, _Stamped)
            self._stages = held.stages if no_tighter(caps, held.caps) else {}

    def up_to_date(self, stage: str, round: int) -> bool:
        held = self._stages.get(f"{stage}@{round}")
        return held is not None and held == self._stamp(stage, round)

    @contextmanager
    def renewing(self, stage: str, round: int) -> Iterator[None]:
        """Clears the stage's old output, and stamps the new."""
        files = self._files
        if not has_previous(files):
            files.summary_file.unlink(missing_ok=True)  # It would describe rounds that are no longer there.
        for path in files.outputs(stage, round):
            path.unlink()
        yield
        # A stop gets no stamp, so that a raised cap takes up the work there.
        if not files.stop_in(files.record_file(stage, round)):
            self._stages[f"{stage}@{round}"] = self._stamp(stage, round)
            write_record(files.stamps_file, _Stamped(stages=self._stages, caps=self._caps))

    def _stamp(self, stage: str, round: int) -> str:
        read = [path for path in self._files.inputs(stage, round) if path != self._files.caps_file]
        return digest_files([*read, *self._files.outputs(stage, round)])


class Finished:
    """True if the search finished before and nothing has changed since. It loads no learner, plot or MLflow.

    `note` marks the search as finished. The mark lies in the cache, because it holds for this machine alone.
    """

    def __init__(self, files: Workspace, settings: Settings, *wanted: bool) -> None:
        self._files, self._store = files, Store.default()
        self._asked = digest(
            str(files.root.resolve()),
            settings,
            wanted,
            task_ref(settings.task),
            digest_files(user_files(settings)),
            code_digests(settings),
            {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
            [path.stat().st_mtime_ns for path in _INSTALLED if path.exists()],
        )

    def __bool__(self) -> bool:
        return self._files.summary_file.exists() and bool(self._store.get_record("finished", self._key(), Stored))

    def note(self) -> None:
        self._store.put_record("finished", self._key(), Stored())

    def _key(self) -> str:
        paths = sorted(path for place in self._files.places() for path in (place, *place.glob("**/[!.]*")))
        paths.remove(self._files.inputs_file)  # It is brought up to date after the note is made.
        database = project_root() / "mlflow.db"
        return digest(self._asked, digest_files(paths), database.exists() and database.stat().st_ino)
