"""The messages between the two interpreters: JSON, float64 arrays and pixels. Nothing is pickled.

Both sides run this file, so it needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import os
import select
import socket
import struct
import time

# Requests. STEP holds float64 values, VECTOR what `vector_worker.pack` gives, and the others JSON.
LOAD, OPEN, RESET, STEP, RENDER, CLOSE, WRAPPERS, VECTOR = range(8)
# Replies. FAULT holds JSON, and DONE whatever was asked for.
DONE, FAULT = range(2)

TAIL = 5
"""A step's record is the observation, the `info` and `get` fields, and then this many values: the reward, the
success flag (-1 if `info` lacks it), terminated, truncated, and the number of the environment."""

_HEAD = struct.Struct("<BI")
_WATCH_S = 0.002


def send(link: socket.socket, kind: int, body: bytes) -> None:
    link.sendall(_HEAD.pack(kind, len(body)) + body)


def receive(link: socket.socket) -> tuple[int, bytes]:
    """The next message. The sides take turns, so nothing follows it. Raises EOFError if the other is gone."""
    _watch(link)
    data = _some(link)
    while len(data) < _HEAD.size:
        data += _some(link)
    kind, size = _HEAD.unpack_from(data)
    parts, missing = [data[_HEAD.size :]], size + _HEAD.size - len(data)
    while missing > 0:
        parts.append(_some(link))
        missing -= len(parts[-1])
    return kind, b"".join(parts)


def _watch(link: socket.socket) -> None:
    """Stays awake for a moment, since waking a sleeping core can take longer than a step. Other work goes first."""
    poller, until = select.poll(), time.perf_counter() + _WATCH_S
    poller.register(link, select.POLLIN)
    while not poller.poll(0) and time.perf_counter() < until:
        os.sched_yield()


def _some(link: socket.socket) -> bytes:
    data = link.recv(65536)
    if not data:
        raise EOFError
    return data
