"""The saved ratings of one search: a file for each, so that raters never overwrite each other."""

import unicodedata
from dataclasses import dataclass
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.ratings import Rating, subject
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.workspace import Workspace


def rater_name(typed: str) -> str:
    """The same person, however they space or capitalise it.

    >>> rater_name("  Ada   L. ")
    'ada l.'
    """
    return " ".join(unicodedata.normalize("NFC", typed).lower().split())


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @staticmethod
    def of(files: Workspace) -> "Ledger":
        return Ledger(files.reports / "ratings")

    def save(self, rating: Rating) -> None:
        """Replaces the same rater's earlier rating of the same clips."""
        write_record(self.folder / f"{digest(rating.rater, subject(rating.clips))}.json", rating)

    def ratings(self) -> list[Rating]:
        return [_read(path) for path in sorted(self.folder.glob("[!.]*.json"))]


def _read(path: Path) -> Rating:
    try:
        return read_record(path, Rating)
    except DamagedFile:
        raise InputError(f"{path} is not a rating. Mend it, or move it out of that folder.") from None
