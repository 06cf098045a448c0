"""The winner's video, filmed once."""

import logging
from dataclasses import dataclass
from statistics import median_low

from rewardsmith.errors import SetupError
from rewardsmith.records.base import Stored, digest
from rewardsmith.report.evidence import Evidence
from rewardsmith.store.cache import Store

logger = logging.getLogger(__name__)


class _Filmed(Stored):
    video: str
    """A blob's name."""


@dataclass(frozen=True)
class Clip:
    video: bytes = b""
    absence: str = ""
    """Why there is no video."""
    score: float | None = None
    final: float | None = None
    """The episode's own, as in `Benchmark`."""


def winner_clip(evidence: Evidence, store: Store) -> Clip:
    """A typical episode of the first retraining: its first with the median score, however bad that is."""
    retrainings = evidence.confirmation.rewards.get("winner", ())
    if not (retrainings and (rollouts := retrainings[0].rollouts)):
        return Clip(absence="The first retraining left no policy to film.")
    task = evidence.task.ref
    episodes, benchmark = store.get_episodes(rollouts.episodes), rollouts.benchmark
    at = benchmark.scores.index(median_low(benchmark.scores[: len(episodes)])) if benchmark else 0
    key = digest(task, rollouts.episodes, at)
    filmed = store.recall("videos", key, _Filmed)
    if filmed is None or not store.has(filmed.video):
        from rewardsmith.tasks import film

        logger.info("Filming the winner")
        try:
            video = film.video(task.name, episodes[at], original=True)
        except SetupError as error:
            logger.warning("No video: %s", error)
            return Clip(absence=str(error))
        filmed = _Filmed(video=store.put(video, ".mp4"))
        store.remember("videos", key, filmed)
    return Clip(
        store.get(filmed.video),
        score=benchmark.scores[at] if benchmark else None,
        final=benchmark.final[at] if benchmark and benchmark.final else None,
    )
