"""Renders recorded episodes as videos, and caches them."""

import logging
import threading
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low

from rewardsmith.errors import SetupError
from rewardsmith.records.summary import Confirmation
from rewardsmith.records.task import TaskRef
from rewardsmith.store.cache import Store, result_key

logger = logging.getLogger(__name__)

_render_lock = threading.Lock()


@dataclass(frozen=True)
class WinnerVideo:
    """The video at the top of the report, or the reason why there is none."""

    video: bytes = b""
    why_missing: str = ""
    failed: bool = False
    """Whether rendering was tried and did not work."""
    score: float | None = None
    final: float | None = None
    """The episode's score, and whether its last step succeeded."""


def winner_video(task: TaskRef, confirmation: Confirmation, store: Store) -> WinnerVideo:
    """A typical episode of the first retraining: the first one with the median score, however bad that is."""
    retrainings = confirmation.rewards.get("winner", ())
    if not (retrainings and (rollouts := retrainings[0].rollouts)):
        return WinnerVideo(why_missing="The first retraining left no policy to show.")
    benchmark, recorded = rollouts.benchmark, len(store.get_episodes(rollouts.episodes))
    index = benchmark.scores.index(median_low(benchmark.scores[:recorded])) if benchmark else 0
    try:
        video = episode_video(task, rollouts.episodes, index, store, original=True).read_bytes()
    except SetupError as error:
        return WinnerVideo(why_missing=str(error), failed=True)
    final = benchmark.final[index] if benchmark and benchmark.final else None
    return WinnerVideo(video, score=benchmark.scores[index] if benchmark else None, final=final)


def episode_video(task: TaskRef, episodes: str, index: int, store: Store, original: bool = False) -> Path:
    """One episode of a blob as an mp4 in the cache. Raises SetupError if it cannot be rendered."""
    from rewardsmith.tasks.video import render

    key = result_key(task, episodes, index)
    # One video is rendered at a time, but a cached one need not wait.
    with nullcontext() if store.get_blob_name("videos", key) else _render_lock:
        if (blob := store.get_blob_name("videos", key)) is None:
            logger.info("Filming an episode")
            video = render.video(task.name, store.get_episodes(episodes)[index], original=original)
            blob = store.put_blob_name("videos", key, store.put(video, ".mp4"))
    return store.path(blob)
