"""Reads and writes records. A file is whole or absent, never half written."""

import json
import os
import uuid
from pathlib import Path
from typing import TypeVar

from rewardsmith.errors import InputError, SetupError
from rewardsmith.records.base import FORMAT, Stored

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
        if os.path.lexists(scratch):
            scratch.unlink()
        raise SetupError(f"Cannot write {path}: {error.strerror}. Mend that and run the command again.") from None


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))


def write_record(path: Path, record: Stored) -> None:
    write_text(path, json.dumps(record.model_dump(mode="json"), indent=1, ensure_ascii=False) + "\n")


def refuse_newer(path: Path, format: int) -> None:
    if format > FORMAT:
        raise InputError(f"{path} has format {format}, and this release reads {FORMAT}. Upgrade rewardsmith.")


def read_record(path: Path, kind: type[S]) -> S:
    try:
        data = json.loads(path.read_bytes())
        refuse_newer(path, data["format"])
        return kind.model_validate(data)
    except FileNotFoundError:
        raise DamagedFile(f"{path} is missing. Run the search again to rebuild it.") from None
    except (ValueError, KeyError, TypeError):
        raise DamagedFile(f"{path} is damaged. Delete it and run the search again.") from None
