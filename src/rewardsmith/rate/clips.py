"""Renders recorded episodes as videos for the rating and watch pages."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rewardsmith.records.ratings import Clip
from rewardsmith.records.task import TaskRef
from rewardsmith.report.video import filmed
from rewardsmith.store.cache import Store


class Videos:
    """Renders each clip once, where possible before the rater gets to it."""

    def __init__(self, task: TaskRef, store: Store) -> None:
        self._task, self._store = task, store
        self._ahead = ThreadPoolExecutor(1)

    def file(self, clip: Clip) -> Path:
        """Raises SetupError if it cannot be rendered."""
        return filmed(self._task, clip.episodes, clip.index, self._store)

    def prepare(self, clips: Iterable[Clip]) -> None:
        """Renders in the background. A failure shows when the clip is asked for."""
        for clip in clips:
            self._ahead.submit(self.file, clip)

    def close(self) -> None:
        self._ahead.shutdown(cancel_futures=True)
