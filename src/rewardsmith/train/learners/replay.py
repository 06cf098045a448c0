"""A replay buffer whose memory is bounded."""

from collections.abc import Mapping

import numpy as np

from rewardsmith.records.arrays import Array

MAX_BYTES = 128 * 2**20


class Replay:
    """Named columns with a row per agent step. When they would outgrow `max_bytes`, new rows replace the oldest."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self.max_bytes, self.added, self.capacity = max_bytes, 0, 1
        self._columns: dict[str, Array] = {}

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Mapping[str, Array]) -> None:
        if not self._columns:
            self.capacity = max(1, self.max_bytes // sum(column[:1].nbytes for column in rows.values()))
            # Pages of zeros take no memory until they are written.
            self._columns = {name: np.zeros((self.capacity, *c.shape[1:]), c.dtype) for name, c in rows.items()}
        count = len(next(iter(rows.values())))
        places = (self.added + np.arange(count))[-self.capacity :] % self.capacity
        for name, column in self._columns.items():
            column[places] = rows[name][-self.capacity :]
        self.added += count

    def take(self, rows: Array, *names: str) -> dict[str, Array]:
        """The named columns, or all, at these row numbers. Row 0 is the oldest."""
        places = (self.added - len(self) + rows) % self.capacity
        return {name: self._columns[name][places] for name in names or self._columns}

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Random row numbers, never of a row that the column `skipped` marks."""
        rows = rng.integers(len(self), size=count)
        while (skipped := self.take(rows, "skipped")["skipped"]).any():
            rows[skipped] = rng.integers(len(self), size=skipped.sum())
        return rows

    def contents(self) -> dict[str, Array]:
        """Every row, oldest first. Adding them to an empty buffer makes an equal one."""
        return self.take(np.arange(len(self)))
