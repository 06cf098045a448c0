"""A finished or running search as the rating and watch pages see it: its episodes, their videos and their ratings.

Ratings are saved as one file for each rater and episode, or pair of episodes.
"""

import unicodedata
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.records.evaluation import Preference
from rewardsmith.records.ratings import Clip, Rating
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.report.video import episode_video
from rewardsmith.store.cache import Store, read_arrays
from rewardsmith.store.files import DamagedFile, read_record, write_record
from rewardsmith.store.workspace import Workspace, consistent_round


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


@dataclass(frozen=True)
class RatedPolicy:
    """A trained candidate's episode and scores."""

    clip: Clip
    """Its first evaluation episode."""
    episode: str
    """That clip's `episode_id`."""
    benchmark_score: float | None
    judge_score: float | None
    """The mean over its subtasks."""


@dataclass(frozen=True)
class Search:
    """A search up to its last finished round."""

    files: Workspace
    task: TaskInfo
    settings: Settings
    played: dict[str, RatedPolicy]
    """By candidate, oldest first."""
    preferences: tuple[Preference, ...]
    best: str | None
    waits: bool
    """A person is its judge, and it has rounds left."""
    rounds: int
    """How many are over."""


def open_search(folder: Path) -> Search:
    """The search in a `run` folder or a DVC project. It need not be finished."""
    options = [Workspace.of_run(folder), Workspace.of_project(folder)]
    if folder.resolve().name == "reports":
        options.append(Workspace.of_project(folder.resolve().parent))
    files = next((option for option in options if option.report_plan_file.exists()), None)
    if files is None:
        raise InputError(f"{folder} holds no search. Give the folder of `run --out`, or a DVC project.")
    plan = files.report_plan()
    played, best, waits, rounds = {}, None, False, 0
    preferences: list[Preference] = []
    for round in range(1, plan.settings.search.rounds + 1):
        try:
            selection, rollouts = consistent_round(files, round), files.measurements(round).rollouts
        except DamagedFile:
            waits = plan.settings.judge.is_person  # Or a cap ended it here, or the round is being made again.
            break
        for member in selection.members:
            if member.status == "trained" and (own := rollouts.get(member.id)):
                scores = [each.score for each in member.evaluation.subtasks if each.score is not None]
                benchmark = own.benchmark.score if own.benchmark else None
                clip = Clip(episodes=own.episodes)
                played[member.id] = RatedPolicy(
                    clip, episode_id(files, clip), benchmark, fmean(scores) if scores else None
                )
        preferences += selection.preferences
        best, rounds = selection.best, round
    return Search(files, plan.task, plan.settings, played, tuple(preferences), best, waits, rounds)


class Videos:
    """Renders each clip once, where possible before the rater gets to it."""

    def __init__(self, task: TaskRef, store: Store) -> None:
        self._task, self._store = task, store
        self._ahead = ThreadPoolExecutor(1)

    def file(self, clip: Clip) -> Path:
        """Raises SetupError if it cannot be rendered."""
        return episode_video(self._task, clip.episodes, clip.index, self._store)

    def prepare(self, clips: Iterable[Clip]) -> None:
        """Renders in the background. A failure shows when the clip is asked for."""
        for clip in clips:
            self._ahead.submit(self.file, clip)

    def close(self) -> None:
        self._ahead.shutdown(cancel_futures=True)
