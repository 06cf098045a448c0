"""Locks the folder of `run --out` for one search, and refuses one that holds other files or another search."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.records.base import FORMAT
from rewardsmith.store.files import DamagedFile, lock
from rewardsmith.store.manifest import LIST, adopt, first_occupied, refuse_edited
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import task_files, task_ref
from rewardsmith.tasks.loading.stored import restore_inputs
from rewardsmith.tasks.suite_python import set_suite_python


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
                f"{folder} holds another search ({held.method} on {held.task}, seed {held.seed}). Choose another "
                "--out; whatever the two have in common comes from the cache."
            )
    with lock(
        folder / ".rewardsmith.lock", f"Another search is running in {folder}. Wait for it, or choose another --out."
    ):
        if plan and plan.format < FORMAT and not (files.winner_folder / LIST).exists():
            _adopt_report(files)
        refuse_edited(folder)
        yield files, settings.model_copy(update={"task": task})


def _adopt_report(files: Workspace) -> None:
    """Lists the files of an older search that has no list. The reward, which people edit, is checked first."""
    with suppress(DamagedFile):
        rewards = [run.job.reward.encode() for run in files.confirmation().rewards.get("winner", ())]
        winner = [files.winner_folder / name for name in ("policy.safetensors", "video.mp4")]
        winner += files.winner_folder.glob("randomised_*.safetensors")
        winner += [path for path in files.winner_folder.glob("reward.py") if path.read_bytes() in rewards]
        adopt([*winner, *(files.reports / name for name in files.REPORTS if name != files.summary_file.name)])
