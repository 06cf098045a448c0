"""Videos of clips, each filmed once and, where possible, before the rater gets to it."""

import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rewardsmith.records.base import digest
from rewardsmith.records.ratings import Clip
from rewardsmith.records.task import TaskRef
from rewardsmith.store.cache import Store
from rewardsmith.tasks.video import film


class Videos:
    def __init__(self, task: TaskRef, store: Store) -> None:
        self._task, self._store = task, store
        self._camera = threading.Lock()
        self._ahead = ThreadPoolExecutor(1)

    def file(self, clip: Clip) -> Path:
        """Raises SetupError if it cannot be filmed."""
        if known := self._known(clip):
            return known
        with self._camera:
            return self._known(clip) or self._film(clip)

    def prepare(self, clips: Iterable[Clip]) -> None:
        """Films in the background. A failure shows when the clip is asked for."""
        for clip in clips:
            self._ahead.submit(self.file, clip)

    def close(self) -> None:
        self._ahead.shutdown(cancel_futures=True)

    def _known(self, clip: Clip) -> Path | None:
        blob = self._store.recall_blob("videos", digest(self._task, clip))
        return self._store.path(blob) if blob else None

    def _film(self, clip: Clip) -> Path:
        episode = self._store.get_episodes(clip.episodes)[clip.index]
        blob = self._store.put(film.video(self._task.name, episode), ".mp4")
        return self._store.path(self._store.remember_blob("videos", digest(self._task, clip), blob))
