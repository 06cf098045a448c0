"""Claims a search's folder, and tells which of its stages are still up to date.

Besides the settings and the task, that depends on our code, on plug-ins, and on the files that the settings name.
"""

import os
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rewardsmith import plugins
from rewardsmith.config.methods import load_preset
from rewardsmith.config.model_settings import CapSettings
from rewardsmith.config.settings import PARTS, Settings
from rewardsmith.errors import InputError
from rewardsmith.models.command import command_files, file_digest
from rewardsmith.records.base import FORMAT, Stored, digest
from rewardsmith.search.execution.caps import no_tighter
from rewardsmith.store.cache import Store, code_digest, project_root, simulation_code
from rewardsmith.store.files import (
    LIST,
    DamagedFile,
    digest_files,
    first_occupied,
    lock,
    read_record,
    refuse_edited,
    write_record,
)
from rewardsmith.store.previous import has_previous
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_files, task_ref
from rewardsmith.tasks.loading.fingerprint import part_inputs
from rewardsmith.tasks.loading.pinning import Inputs
from rewardsmith.tasks.loading.stored import restore_inputs
from rewardsmith.tasks.suite_python import set_suite_python

_ALWAYS_IN_USE: tuple[plugins.Group, ...] = ("checks", "policies")


def code_digests(settings: Settings) -> dict[str, str]:
    """For each stage, a digest of the code that it runs: ours, the chosen parts' and that of `model.command`."""
    programs = {
        section: [file_digest(path) for path in command_files(getattr(settings, section), Store.default())]
        for section in ("model", "judge")
    }
    asks_a_model = ("generate", "verify", "evaluate", "report")
    return {
        stage: f"{code}-{digest(programs)}" if stage in asks_a_model and any(programs.values()) else code
        for stage, code in stage_code(settings).items()
    }


def stage_code(settings: Settings) -> dict[str, str]:
    """A digest for each stage of the code that it runs: ours, and that of installed parts, but not `model.command`."""
    search, parts = code_digest("search"), parts_inputs(settings)

    def with_parts(code: str, *groups: str) -> str:
        return digest(code, [part.fingerprint for key, part in parts.items() if key.partition(":")[0] in groups])

    return {
        "generate": with_parts(search, "proposers", "strategies"),
        "verify": with_parts(search, "proposers", "checks"),
        "train": with_parts(simulation_code(), "learners", "planners", "policies"),
        "evaluate": with_parts(search, "evaluators", "policies"),
        "select": with_parts(search, "strategies"),
        "report": with_parts(code_digest("report"), "learners", "policies"),
    }


def parts_inputs(settings: Settings) -> dict[str, Inputs]:
    """What each installed part in use has read, by `group:name`. All installed checks and policy kinds count."""
    chosen = [(group, settings.part(key)) for key, group in PARTS.items()]
    chosen += [(group, name) for group in _ALWAYS_IN_USE for name in plugins.names(group)]
    return {f"{group}:{name}": inputs for group, name in chosen if (inputs := part_inputs(group, name))}


def user_files(settings: Settings) -> list[Path]:
    """The user's files that the settings name."""
    rewards = [Path(path).expanduser() for path in settings.search.start_from]
    return [*task_files(settings.task), *load_preset(settings.method).files, *rewards, *earlier_files(settings)]


def earlier_search(folder: str) -> Workspace:
    try:
        return Workspace.finished(Path(folder).expanduser())
    except InputError as error:
        raise InputError(f"search.after: {error}") from None


def earlier_files(settings: Settings) -> list[Path]:
    """The winning reward and policy of `search.after`, if it is set."""
    if not settings.search.after:
        return []
    files = earlier_search(settings.search.after)
    if not (winner := files.summary().winner):
        raise InputError(f"search.after: the search in {settings.search.after} has no winner to start from.")
    return [files.reports / winner.reward_file, files.reports / winner.policy_file]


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


@contextmanager
def claimed(folder: Path, settings: Settings) -> Iterator[tuple[Workspace, Settings]]:
    """The folder as a workspace, unless a search there would overwrite something else.

    The settings come back with the task spelt as it was when the search began.
    """
    files = Workspace.of_run(folder)
    set_suite_python(settings.suite_python)
    restore_inputs(files)
    task = task_ref(settings.task).name
    if not files.runtime_file.exists() and (path := first_occupied(files.places())):
        raise InputError(f"{path} exists, and a search would overwrite it. Choose another --out.")
    if (plan := files.stored_plan()) and files.stamps_file.exists():
        held = plan.settings
        if Path(held.task).expanduser().resolve() in task_files(task)[:1]:
            task = held.task
        if (held.task, held.method, held.seed) != (task, settings.method, settings.seed):
            raise InputError(
                f"{folder} holds another search (task {held.task}, method {held.method}, seed {held.seed}). Choose "
                "another --out; whatever the two have in common comes from the cache."
            )
    with lock(
        folder / ".rewardsmith.lock", f"Another search is running in {folder}. Wait for it, or choose another --out."
    ):
        if plan and plan.format < FORMAT and not (files.winner_folder / LIST).exists():
            from rewardsmith.search.setup.earlier_formats import adopt_report

            adopt_report(files)
        refuse_edited(folder)
        yield files, settings.model_copy(update={"task": task})
