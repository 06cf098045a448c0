"""Videos of recorded episodes, each filmed once."""

import logging
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from rewardsmith.errors import SetupError
from rewardsmith.records.summary import Confirmation
from rewardsmith.records.task import TaskRef
from rewardsmith.store.cache import Store
from rewardsmith.store.keys import result_key

logger = logging.getLogger(__name__)

_camera = threading.Lock()


@dataclass(frozen=True)
class Clip:
    video: bytes = b""
    absence: str = ""
    """Why there is no video."""
    failed: bool = False
    score: float | None = None
    final: float | None = None
    """The episode's own, as in `Benchmark`."""


def winner_clip(task: TaskRef, confirmation: Confirmation, store: Store) -> Clip:
    """A typical episode of the first retraining: its first with the median score, however bad that is."""
    retrainings = confirmation.rewards.get("winner", ())
    if not (retrainings and (rollouts := retrainings[0].rollouts)):
        return Clip(absence="The first retraining left no policy to film.")
    benchmark, recorded = rollouts.benchmark, len(store.get_episodes(rollouts.episodes))
    at = benchmark.scores.index(median_low(benchmark.scores[:recorded])) if benchmark else 0
    try:
        video = filmed(task, rollouts.episodes, at, store, original=True).read_bytes()
    except SetupError as error:
        return Clip(absence=str(error), failed=True)
    final = benchmark.final[at] if benchmark and benchmark.final else None
    return Clip(video, score=benchmark.scores[at] if benchmark else None, final=final)


def filmed(task: TaskRef, episodes: str, index: int, store: Store, original: bool = False) -> Path:
    """One episode of a blob as an mp4 in the cache. Raises SetupError if it cannot be filmed."""
    from rewardsmith.tasks.video import film

    key = result_key(task, episodes, index)
    with nullcontext() if store.recall_blob("videos", key) else _camera:
        if (blob := store.recall_blob("videos", key)) is None:
            logger.info("Filming an episode")
            video = film.video(task.name, store.get_episodes(episodes)[index], original=original)
            blob = store.remember_blob("videos", key, store.put(video, ".mp4"))
    return store.path(blob)
