"""Saves and loads a search's ratings: one file for each rater and episode, or pair of episodes."""

import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.ratings import Clip, Rating
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.workspace import Workspace


def rater_name(typed: str) -> str:
    """A name in one spelling, however its owner spaces or capitalises it.

    >>> rater_name("  Ada   L. ")
    'ada l.'
    """
    return " ".join(unicodedata.normalize("NFC", typed).lower().split())


def episode_id(files: Workspace, clip: Clip) -> str:
    """A digest of the clip's seed, states and actions. Policies that played the same episode share it.

    A clip whose file is gone gets its own key instead.
    """
    held = files.root.glob(f"rounds/*/evaluate/{Path(clip.episodes).name}")
    try:
        return _episode_digest(next(held, Store.default().path(clip.episodes)).absolute(), clip.index)
    except (DamagedFile, LookupError):
        return clip.key


@lru_cache(maxsize=4096)  # A file of episodes is named after its contents, so it never changes.
def _episode_digest(path: Path, index: int) -> str:
    arrays, about = read_arrays(path)
    return digest(about["seeds"][index], *(arrays[f"{part}.{index}"].tolist() for part in ("states", "actions")))


@dataclass(frozen=True)
class Ledger:
    """The ratings of one search. They belong to episodes, so they outlast a rerun that plays the same ones."""

    files: Workspace

    @staticmethod
    def of(files: Workspace) -> "Ledger":
        return Ledger(files)

    @property
    def folder(self) -> Path:
        return self.files.reports / "ratings"

    def save(self, rating: Rating) -> None:
        """Replaces the same rater's earlier rating of the same episodes, and no other."""
        rating = self._identified(rating)
        write_record(self._path(rating), rating)

    def ratings(self) -> list[Rating]:
        """Every rating, with `shown` filled in."""
        stored = {path: self._identified(_read(path)) for path in sorted(self.folder.glob("[!.]*.json"))}
        # Formats 1 and 2 named the file after the clips. Such a rating counts until its rater corrects it.
        return [
            rating for path, rating in stored.items() if path == self._path(rating) or self._path(rating) not in stored
        ]

    def holds(self, rating: Rating) -> bool:
        """Whether the search still has the episodes that were rated."""
        names = [path.name for path in self.files.root.glob("rounds/*/evaluate/*.safetensors")]
        return all(
            any(episode_id(self.files, Clip(episodes=name, index=clip.index)) == shown for name in names)
            for clip, shown in zip(rating.clips, rating.shown, strict=True)
        )

    def _path(self, rating: Rating) -> Path:
        return self.folder / f"{digest(rating.rater, rating.subject)}.json"

    def _identified(self, rating: Rating) -> Rating:
        ids = (shown or episode_id(self.files, clip) for clip, shown in zip_longest(rating.clips, rating.shown))
        return rating.model_copy(update={"shown": tuple(ids)})


def _read(path: Path) -> Rating:
    try:
        return read_record(path, Rating)
    except DamagedFile:
        raise InputError(f"{path} is not a rating. Fix it, or move it out of that folder.") from None
