"""Reads and writes records as JSON files. Writes are atomic: a file is whole or absent, never half written."""

import hashlib
import json
import uuid
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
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
        return upgraded(data) if data["format"] < FORMAT else data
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
