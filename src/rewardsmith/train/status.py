"""How far a training has come. Its worker leaves word in the cache, and whoever waits for it reads that."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rewardsmith.errors import RewardsmithError
from rewardsmith.records.training import TrainResult
from rewardsmith.store.cache import Store

NAMESPACE = "underway"
EVERY_S = 0.5


@dataclass(frozen=True)
class TrainingStatus:
    steps: int
    """Where it ends, or next pauses."""
    result: TrainResult
    """So far."""
    state: Literal["waiting", "training", "paused", "trained", "solved", "stopped", "failed"]

    @property
    def share(self) -> float:
        return min(self.result.env_steps / self.steps, 1.0)

    @staticmethod
    def ended(steps: int, result: TrainResult, otherwise: Literal["paused", "trained", "stopped"]) -> "TrainingStatus":
        return TrainingStatus(steps, result, "failed" if result.cause else "solved" if result.solved else otherwise)


@contextmanager
def polling(look: Callable[[], object]) -> Iterator[None]:
    """Calls `look` from a thread, twice a second. Short work is over before the first call."""
    over = threading.Event()

    def keep_looking() -> None:
        while not over.wait(EVERY_S):
            # A full disk, or curves caught half written, must cost a glimpse and no more.
            with suppress(RewardsmithError, ValueError, RuntimeError):
                look()

    thread = threading.Thread(target=keep_looking, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


@contextmanager
def report_progress(store: Store, key: str, so_far: Callable[[], TrainResult]) -> Iterator[None]:
    """From a thread, since a trainer of the user's may take all its steps in one call."""
    try:
        with polling(lambda: store.put_record(NAMESPACE, key, so_far())):
            yield
    finally:
        forget(store, key)


def forget(store: Store, key: str) -> None:
    with suppress(OSError):
        Path(store.root, NAMESPACE, f"{key}.json").unlink()
