"""Knows a finished search to which nothing has happened since, without loading a learner, a plot or MLflow."""

import os
import sysconfig
from pathlib import Path

from rewardsmith.config.settings import Settings
from rewardsmith.records.base import Stored, digest
from rewardsmith.search.setup.inputs import code_digests, own_files
from rewardsmith.store.cache import Store, project_root
from rewardsmith.store.files import digest_files
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_ref

_VARIABLES = ("MLFLOW_TRACKING", "MLFLOW_EXPERIMENT", "OPENAI_BASE_URL", "DISPLAY", "MUJOCO_GL")
# These change when a package or a system library is installed, which may bring a video that was missing.
_INSTALLED = (Path(sysconfig.get_path("purelib")), Path("/etc/ld.so.cache"))


class Finished:
    """The note lies in the cache, because it holds for this machine alone."""

    def __init__(self, files: Workspace, settings: Settings, *wanted: bool) -> None:
        self._files, self._store = files, Store.default()
        self._asked = digest(
            str(files.root.resolve()),
            settings,
            wanted,
            task_ref(settings.task),
            digest_files(own_files(settings)),
            code_digests(settings),
            {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)},
            [path.stat().st_mtime_ns for path in _INSTALLED if path.exists()],
        )

    def __bool__(self) -> bool:
        return self._files.summary_file.exists() and bool(self._store.recall("finished", self._key(), Stored))

    def note(self) -> None:
        self._store.remember("finished", self._key(), Stored())

    def _key(self) -> str:
        paths = sorted(path for place in self._files.places() for path in (place, *place.glob("**/[!.]*")))
        paths.remove(self._files.inputs_file)  # It is brought up to date after the note is made.
        database = project_root() / "mlflow.db"
        return digest(self._asked, digest_files(paths), database.exists() and database.stat().st_ino)
