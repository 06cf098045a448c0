"""Messages between parent and child: two lengths, a JSON header, then raw float64 values."""

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

HISTORY = ("prev_action", "step", "terminated")
"""What every state has beside its fields and `start`."""
FILE_NAME = "<reward>"
MODULE_NAME = "reward"
MAX_ROWS = 4096
"""Rows in one call of a program, so that its limits mean the same for every caller."""
MAX_COMPONENTS = 256
MAX_NAME_CHARS = 200
MAX_OBSERVATION = 512
MAX_HEADER_BYTES = 1_000_000

_LENGTHS = struct.Struct("<QQ")


def pack(header: dict[str, Any], *arrays: Any) -> bytes:
    text = json.dumps(header).encode()
    body = b"".join(np.asarray(array, dtype=np.float64).tobytes() for array in arrays)
    return _LENGTHS.pack(len(text), len(body)) + text + body


def unpack(read: Callable[[int], bytes], max_values: int | None = None) -> tuple[dict[str, Any], Any]:
    """A header and a flat, read-only array. Raises ValueError for a malformed or oversized message."""
    text_bytes, body_bytes = _LENGTHS.unpack(read(_LENGTHS.size))
    if max_values is not None and (text_bytes > MAX_HEADER_BYTES or body_bytes > 8 * max_values):
        raise ValueError("oversized message")
    data = read(text_bytes + body_bytes)
    header = json.loads(data[:text_bytes])
    if not isinstance(header, dict):
        raise ValueError("malformed header")
    return header, np.frombuffer(data[text_bytes:], dtype=np.float64)
