"""Keeps a finished search's results until those of a new run have replaced them.

A run changes a search's files stage by stage. So they are copied first, and put back if the run fails. After a kill,
or while the run waits for replies, `Workspace.finished` reads the copy.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rewardsmith.errors import NoWinner, RewardsmithError, WaitingForReplies
from rewardsmith.store.files import LIST, cannot_write, is_unedited, read_json, write_bytes
from rewardsmith.store.layout import BLOB, STAGES, Layout

log = logging.getLogger(__name__)


def has_previous(files: Layout) -> bool:
    """Whether a whole copy exists, and no other summary has taken the place of its own."""
    kept, current = files.previous.summary_file, files.summary_file
    return kept.exists() and (not current.exists() or current.read_bytes() == kept.read_bytes())


def keep_previous(files: Layout) -> None:
    """Copies the finished search, if there is one and it has not been copied already."""
    if has_previous(files):
        return
    drop_previous(files)
    if not (files.summary_file.exists() and files.report_plan_file.exists()):
        return
    copy = files.previous.root
    # The summary comes last, and so marks a whole copy.
    for name, path in sorted(_stored_files(files).items(), key=lambda item: item[1] == files.summary_file):
        try:
            write_bytes(copy / name, path.read_bytes())
        except OSError as error:
            raise cannot_write(copy / name, error) from None


def drop_previous(files: Layout) -> None:
    files.previous.summary_file.unlink(missing_ok=True)
    shutil.rmtree(files.previous.root, ignore_errors=True)


@contextmanager
def restoring_on_failure(files: Layout) -> Iterator[None]:
    """Puts the copy back if the work fails. What the work paid for stays in the cache and in `replies/`."""
    if not has_previous(files):
        drop_previous(files)  # Newer results have arrived since, as through `dvc checkout`.
    try:
        yield
    except WaitingForReplies:
        raise
    except BaseException as error:
        with suppress(RewardsmithError, OSError):  # The copy then stays, and the first error is the one to show.
            if isinstance(error, NoWinner) and not read_json(files.previous.summary_file).get("winner"):
                drop_previous(files)
            elif files.previous.summary_file.exists():
                _restore(files)
        raise


def _restore(files: Layout) -> None:
    copy, current = files.previous.root, _stored_files(files)
    kept = {path.relative_to(copy): path for path in copy.rglob("*") if path.is_file()}
    added = [current[name] for name in current.keys() - kept.keys()]
    places = {name: (files.reports if name.parts[0] in (*files.REPORTS, LIST) else files.root) / name for name in kept}
    # A file that lies in its place, and is not among ours, has been edited by the user.
    lost = [
        name
        for name, path in places.items()
        if not path.exists() or (name in current and path.read_bytes() != kept[name].read_bytes())
    ]
    if added or lost:
        # Without a summary of its own, the folder is read through the copy until it is whole again.
        summary = Path(files.summary_file.name)
        files.summary_file.unlink(missing_ok=True)
        for path in added:
            path.unlink()
        for name in [*(name for name in lost if name != summary), summary]:
            write_bytes(places[name], kept[name].read_bytes())
        log.warning("The results of the last finished run are kept in %s.", files.reports)
    drop_previous(files)


def _stored_files(files: Layout) -> dict[Path, Path]:
    """All that the search wrote and the user has not edited, except its replies. Keyed by their path in the copy."""
    rounds = [int(folder.name) for folder in files.root.glob("rounds/*") if folder.name.isdecimal()]
    records = [files.stamps_file, files.inputs_file, *files.root.glob("settings/**/*.json")]
    records += [path for round in rounds for stage in STAGES for path in files.outputs(stage, round)]
    shown = [*(files.reports / name for name in files.REPORTS), *files.winner_folder.glob("*")]
    reports = [files.reports / LIST]
    reports += [path for path in shown if path.suffix == ".json" or BLOB.fullmatch(path.name) or is_unedited(path)]
    found = {path.relative_to(files.root): path for path in records}
    found |= {path.relative_to(files.reports): path for path in reports}
    return {name: path for name, path in found.items() if path.is_file()}
