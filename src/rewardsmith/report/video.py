"""Renders recorded episodes as videos, and caches them."""

import logging
import threading
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

from rewardsmith.errors import SetupError
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.summary import Confirmation
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.report.views import SearchView
from rewardsmith.report.wording import BASELINE_TITLES, Conclusion, episode_result, rival_baseline
from rewardsmith.store.cache import Store, result_key

logger = logging.getLogger(__name__)

_render_lock = threading.Lock()


@dataclass(frozen=True)
class Video:
    """A video at the top of the report, or the reason why there is none."""

    video: bytes = b""
    why_missing: str = ""
    failed: bool = False
    """Whether rendering was tried and did not work."""
    result: Conclusion | None = None
    """How the episode went."""
    title: str = ""
    about: str = ""
    """For the video beside the winner's: whose policy it shows, and how that was trained."""


def winner_video(task: TaskInfo, confirmation: Confirmation, store: Store) -> Video:
    """A typical episode of the first retraining: the first one with the median score, however bad that is."""
    retrainings = confirmation.rewards.get("winner", ())
    if not (retrainings and (rollouts := retrainings[0].rollouts)):
        return Video(why_missing="The first retraining left no policy to show.")
    return _typical_episode(task, rollouts, store, original=True)


def comparison_video(search: SearchView, store: Store) -> Video | None:
    """On a task with requirements: a typical episode of a policy to compare the winner with, if there is one.

    That is the first reward that was trained. If steering had already set its weights, or if it is the winner, a
    baseline says more: the user's original reward, or the environment's own.
    """
    if not (search.task.requirements and search.winner):
        return None
    first = next(view for view in search.candidates.values() if view.row.status == "trained")
    baseline = rival_baseline(search.summary)
    if baseline and (first is search.winner or first.training.weights):
        run = search.confirmation.rewards[baseline][0]
        title, training, rollouts, original = BASELINE_TITLES[baseline], run.result, run.rollouts, True
    elif first is not search.winner:
        title, training, rollouts, original = f"The first reward, {first.row.id}", first.training, first.rollouts, False
    else:
        return None
    assert rollouts, "It has a score."
    weights = "its weights adjusted on the way" if training.weights else "fixed weights"
    about = f"Trained for {training.env_steps:,} steps, with {weights}."
    return replace(_typical_episode(search.task, rollouts, store, original), title=title, about=about)


def _typical_episode(task: TaskInfo, rollouts: Rollouts, store: Store, original: bool) -> Video:
    benchmark, recorded = rollouts.benchmark, len(store.get_episodes(rollouts.episodes))
    index = benchmark.scores.index(median_low(benchmark.scores[:recorded])) if benchmark else 0
    try:
        video = episode_video(task.ref, rollouts.episodes, index, store, original).read_bytes()
    except SetupError as error:
        return Video(why_missing=str(error), failed=True)
    return Video(video, result=episode_result(task, benchmark, index))


def episode_video(task: TaskRef, episodes: str, index: int, store: Store, original: bool = False) -> Path:
    """One episode of a blob as an mp4 in the cache. Raises SetupError if it cannot be rendered."""
    from rewardsmith.tasks.video import render

    key = result_key(task, episodes, index)
    # One video is rendered at a time, but a cached one need not wait.
    with nullcontext() if store.get_blob_name("videos", key) else _render_lock:
        if (blob := store.get_blob_name("videos", key)) is None:
            logger.info("Rendering a video")
            video = render.video(task.name, store.get_episodes(episodes)[index], original=original)
            blob = store.put_blob_name("videos", key, store.put(video, ".mp4"))
    return store.path(blob)
