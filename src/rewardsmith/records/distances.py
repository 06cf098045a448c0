"""EPIC distances between rewards: how a search stores them, and the table from which any pair is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from rewardsmith.records.arrays import Array
from rewardsmith.records.base import Record, Stored

DISTANCES_FILE = "distances.json"
"""In a finished search's `winner/` folder."""
DECIMALS = 4


class SearchDistances(Stored):
    """Every reward of a search in canonical form. That takes one row a reward, and gives every pair's distance."""

    names: tuple[str, ...]
    """The candidates' ids, and `reference`. A reward whose distances are undefined is left out."""
    vectors: str
    """A blob's name. Its array `vectors` has a row for each of `names`."""
    discount: float
    """The learner's, per simulator step."""
    reference: Literal["known", "constant", "unknown"]
    """`unknown` if it holds shaping that cannot be removed, so that no distance to it is defined."""
    env_steps: int
    """Taken to collect the transitions on which the rewards were compared."""

    def blobs(self) -> list[str | None]:
        return [self.vectors]


class RoundDistances(Record):
    """One round's distances in formats 1 and 2, measured on mostly random actions with episode ends ignored."""

    coverage: str
    discount: float
    terminals: str = "ignored"
    to_reference: dict[str, float | None] = {}
    between: dict[str, dict[str, float | None]] = {}
    """From each candidate to earlier ones."""


@dataclass(frozen=True)
class DistanceTable:
    """The distance of any two rewards, from 0 (equivalent) to 1 (opposed)."""

    names: tuple[str, ...] = ()
    """The rewards that have distances."""
    vectors: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """Their canonical forms, of shape (len(names), transitions)."""
    record: SearchDistances | None = None
    pairs: Mapping[frozenset[str], float] | None = None
    """In place of `vectors` and `record`, for a search of format 1 or 2."""

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def between(self, first: str, second: str) -> float | None:
        """None if it is undefined."""
        if first not in self or second not in self:
            return None
        value = self.matrix([first], [second]).item()
        return None if np.isnan(value) else value

    def matrix(self, rows: Sequence[str], columns: Sequence[str] | None = None) -> Array:
        """Of shape (rows, columns), where the columns are all `names` unless given. NaN was not measured."""
        if self.pairs is not None:
            columns = self.names if columns is None else columns
            listed = [[0 if a == b else self.pairs.get(frozenset((a, b)), np.nan) for b in columns] for a in rows]
            return np.array(listed, np.float64).reshape(len(rows), len(columns))
        others = self._unit if columns is None else self._unit[[self._rows[name] for name in columns]]
        correlation = self._unit[[self._rows[name] for name in rows]] @ others.T
        return np.sqrt(np.clip((1 - correlation) / 2, 0, 1)).round(DECIMALS)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.names)}

    @cached_property
    def _unit(self) -> Array:
        vectors = self.vectors.astype(np.float64)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors
