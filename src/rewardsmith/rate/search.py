"""Reads a finished or running search for the rating and watch pages, and renders its episodes as videos."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError
from rewardsmith.rate.ledger import episode_id
from rewardsmith.records.evaluation import Preference
from rewardsmith.records.ratings import Clip
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.report.video import episode_video
from rewardsmith.store.cache import Store
from rewardsmith.store.consistency import consistent_round
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace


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
