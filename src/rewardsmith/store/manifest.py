"""Writes the files that users may edit, such as a reward or a report, without ever overwriting an edit.

Each folder has a manifest, `.written.json`, with the size and hash of each such file as we wrote it. A file is
replaced or deleted only while it matches. Records are not listed, because their folders are ours as a whole.
"""

import hashlib
import threading
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.records.base import Stored
from rewardsmith.store.files import DamagedFile, read_record, write_bytes, write_record

LIST = ".written.json"
_Mark = tuple[int, str]
_listing = threading.Lock()
"""The live page is written from a thread of its own."""


class _Written(Stored):
    files: dict[str, tuple[_Mark, ...]] = {}
    """Size and digest by name: two while a file is being replaced, so that a kill leaves it ours."""


def write_unless_edited(path: Path, content: bytes | str) -> None:
    """Raises InputError if the file exists and is not as we wrote it. A truncated copy of `content` is replaced."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if path.exists() and not is_unedited(path) and not (path.is_file() and data.startswith(path.read_bytes())):
        raise _not_ours(path)
    _list(path, *_listed(path.parent).get(path.name, ()), _mark(data))
    write_bytes(path, data)
    _list(path, _mark(data))


def remove_unless_edited(path: Path) -> None:
    """Deletes the file if it is as we wrote it, and otherwise leaves it."""
    if is_unedited(path):
        path.unlink()
        _list(path)


def is_unedited(path: Path) -> bool:
    marks = _listed(path.parent).get(path.name)
    return marks is not None and path.is_file() and _mark(path.read_bytes()) in marks


def refuse_edited(folder: Path) -> None:
    """Raises InputError if a listed file has been edited. Call it before work whose result could not be written."""
    for name, marks in _listed(folder).items():
        if (path := folder / name).exists() and path.stat().st_size >= marks[-1][0] and not is_unedited(path):
            raise _not_ours(path)


def first_occupied(places: Iterable[Path]) -> Path | None:
    """The first of `places` that is or contains a file, and that a new search or study would therefore overwrite."""
    for place in places:
        if any(path.suffix != ".tmp" and path.is_file() for path in chain([place], place.rglob("*"))):
            return place
    return None


def remove_all_unedited(folder: Path) -> None:
    for name in _listed(folder):
        remove_unless_edited(folder / Path(name).name)


def adopt(paths: Iterable[Path], *, anew: bool = False) -> None:
    """Adds files to the manifest as they are, such as those that DVC pulled. With `anew`, listed ones are updated."""
    for path in paths:
        if path.is_file() and (anew or path.name not in _listed(path.parent)):
            _list(path, _mark(path.read_bytes()))


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"{path} is not as rewardsmith wrote it, and would be overwritten. Move or delete it, and try again."
    )


def _mark(data: bytes) -> _Mark:
    return len(data), hashlib.sha256(data).hexdigest()[:32]


def _listed(folder: Path) -> dict[str, tuple[_Mark, ...]]:
    try:
        return read_record(folder / LIST, _Written).files
    except DamagedFile:
        return {}


def _list(path: Path, *marks: _Mark) -> None:
    with _listing:
        files = _listed(path.parent) | {path.name: marks}
        write_record(path.parent / LIST, _Written(files={name: files[name] for name in sorted(files) if files[name]}))
