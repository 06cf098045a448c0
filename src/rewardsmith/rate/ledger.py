"""The saved ratings of one search: a file for each, so that raters never overwrite each other."""

import unicodedata
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.ratings import Clip, Rating, subject
from rewardsmith.store.cache import Store, read_arrays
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
    files: Workspace

    @staticmethod
    def of(files: Workspace) -> "Ledger":
        return Ledger(files)

    @property
    def folder(self) -> Path:
        return self.files.reports / "ratings"

    def save(self, rating: Rating) -> None:
        """Replaces the same rater's earlier rating of the same clips."""
        name = f"{digest(rating.rater, subject(rating.clips))}.json"
        earlier = [path for path, each in self._followed().items() if _topic(each) == _topic(rating)]
        shown = tuple(map(self._shown, rating.clips))
        for path in earlier or [self.folder / name]:
            write_record(path, rating.model_copy(update={"shown": shown}))

    def ratings(self) -> list[Rating]:
        """With each clip under the name that its episode has in the search now."""
        return list({_topic(rating): rating for rating in self._followed().values()}.values())

    def holds(self, rating: Rating) -> bool:
        """Whether the search still has the episodes that were rated."""
        return {clip.episodes for clip in rating.clips} <= self._episode_files().keys()

    def _followed(self) -> dict[Path, Rating]:
        stored, held = {path: _read(path) for path in sorted(self.folder.glob("[!.]*.json"))}, self._episode_files()
        names: dict[Clip, Clip] = {}
        for rating in stored.values():
            for clip, shown in zip_longest(rating.clips, rating.shown):
                if clip.episodes not in held and clip not in names and (shown := shown or self._shown(clip)):
                    found = [name for name, path in held.items() if _episode(path, clip.index) == shown]
                    same = [Clip(episodes=name, index=clip.index) for name in found]
                    # Two policies may have played the same episode.
                    names[clip] = min(same, key=[*names.values()].count, default=clip)
        return {
            path: rating.model_copy(update={"clips": tuple(names.get(clip, clip) for clip in rating.clips)})
            for path, rating in stored.items()
        }

    def _episode_files(self) -> dict[str, Path]:
        return {path.name: path for path in sorted(self.files.root.glob("rounds/*/evaluate/*.safetensors"))}

    def _shown(self, clip: Clip) -> str | None:
        return _episode(self._episode_files().get(clip.episodes) or Store.default().path(clip.episodes), clip.index)


def _topic(rating: Rating) -> tuple[str, str]:
    return rating.rater, subject(rating.clips)


def _episode(path: Path, index: int) -> str | None:
    with suppress(DamagedFile, LookupError):
        arrays, about = read_arrays(path)
        return digest(about["seeds"][index], *(arrays[f"{part}.{index}"].tolist() for part in ("states", "actions")))
    return None


def _read(path: Path) -> Rating:
    try:
        return read_record(path, Rating)
    except DamagedFile:
        raise InputError(f"{path} is not a rating. Mend it, or move it out of that folder.") from None
