"""What all records share: they are frozen, and those that are whole files carry a format version."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel, ConfigDict

FORMAT = 3


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Stored(Record):
    """A record that is a file of its own."""

    format: int = FORMAT

    def blobs(self) -> list[str | None]:
        """Those that must be kept beside it."""
        return []


def digest(*parts: Any) -> str:
    """A content hash of records and JSON values."""
    text = json.dumps(parts, sort_keys=True, default=lambda record: record.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def derive_seed(*parts: Any) -> int:
    """A 31-bit seed for one purpose, such as `derive_seed(seed, "train", round, slot)`."""
    return int(digest(*parts)[:8], 16) >> 1
