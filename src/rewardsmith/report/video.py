"""The winner's video, filmed once."""

import logging
from dataclasses import dataclass
from statistics import median_low

from rewardsmith.errors import SetupError
from rewardsmith.records.base import digest
from rewardsmith.records.summary import Confirmation
from rewardsmith.records.task import TaskRef
from rewardsmith.store.cache import Store

logger = logging.getLogger(__name__)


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
    episodes, benchmark = store.get_episodes(rollouts.episodes), rollouts.benchmark
    at = benchmark.scores.index(median_low(benchmark.scores[: len(episodes)])) if benchmark else 0
    key = digest(task, rollouts.episodes, at)
    if (blob := store.recall_blob("videos", key)) is None:
        from rewardsmith.tasks.video import film

        logger.info("Filming the winner")
        try:
            video = film.video(task.name, episodes[at], original=True)
        except SetupError as error:
            return Clip(absence=str(error), failed=True)
        blob = store.remember_blob("videos", key, store.put(video, ".mp4"))
    return Clip(
        store.get(blob),
        score=benchmark.scores[at] if benchmark else None,
        final=benchmark.final[at] if benchmark and benchmark.final else None,
    )
