"""Writes files atomically, and reads and writes records as JSON.

A file that users may edit, such as a reward or a report, is listed with its hash in its folder's `.written.json`, and
is replaced or deleted only while it matches.
"""

import hashlib
import json
import threading
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import FORMAT, Stored, digest
from rewardsmith.store.migration import upgraded

S = TypeVar("S", bound=Stored)


class DamagedFile(InputError):
    """A stored file is missing or cannot be read."""


def write_bytes(path: Path, data: bytes) -> None:
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(data)
        scratch.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def lock(path: Path, refusal: str | None = None) -> AbstractContextManager[Any]:
    """A lock between processes. If it is held, this waits or, given a `refusal`, raises InputError with that text."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path).acquire(timeout=0 if refusal else -1)
    except Timeout:
        raise InputError(refusal) from None
    except OSError as error:
        raise cannot_write(path.parent, error) from None


def cannot_write(path: Path, error: OSError) -> SetupError:
    return SetupError(f"Cannot write {path}: {error.strerror}. Fix that and run the command again.")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_record(path: Path, record: Stored) -> None:
    write_bytes(path, _encoded(record))


def holds(path: Path, record: Stored) -> bool:
    """Whether writing the record there would change nothing."""
    return path.is_file() and path.read_bytes() == _encoded(record)


def _encoded(record: Stored) -> bytes:
    return (json.dumps(record.model_dump(mode="json"), indent=1, ensure_ascii=False) + "\n").encode(errors="replace")


def digest_files(paths: Iterable[Path]) -> str:
    """One digest of the files' contents, in order. Missing files are skipped."""
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths if path.is_file()])


def refuse_newer(path: Path, format: int) -> None:
    if format > FORMAT:
        raise InputError(f"{path} has format {format}, and this release reads {FORMAT}. Upgrade rewardsmith.")


def damaged(path: Path) -> DamagedFile:
    return DamagedFile(f"{path} is damaged. Delete it and run the search again.")


def read_json(path: Path) -> dict[str, Any]:
    """A record's JSON, translated to today's format. Raises DamagedFile, or InputError for a newer format."""
    try:
        data = json.loads(path.read_bytes())
        refuse_newer(path, data["format"])
        return upgraded(data)
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing. Run the search again to rebuild it.") from None
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Fix that and run the command again.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise damaged(path) from None


def read_record(path: Path, kind: type[S]) -> S:
    try:
        return kind.model_validate(read_json(path))
    except ValueError:
        raise damaged(path) from None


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
