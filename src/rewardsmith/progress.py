"""The one channel for progress: a search publishes typed events, and the terminal, live page and MLflow subscribe.

    with subscribed(print):
        api.run("out")

Events change no result. A worker cannot publish, so it writes a status file, which the waiting process polls.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rewardsmith.errors import RewardsmithError
from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.store.cache import Store

NAMESPACE = "underway"
"""The cache's folder for status files."""
POLL_EVERY_S = 0.5


@dataclass(frozen=True)
class TrainingStatus:
    steps: int
    """The training's whole budget, wherever it pauses."""
    result: TrainResult
    """So far."""
    state: Literal["waiting", "training", "paused", "trained", "solved", "stopped", "failed"]

    @property
    def share(self) -> float:
        return min(self.result.env_steps / self.steps, 1.0)

    @staticmethod
    def of_result(job: TrainJob, result: TrainResult) -> "TrainingStatus":
        """The status of a training that has ended or paused."""
        if result.cause or result.solved:
            return TrainingStatus(job.steps, result, "failed" if result.cause else "solved")
        if result.stop_reason in ("dropped", "gate"):
            return TrainingStatus(job.steps, result, "stopped")
        return TrainingStatus(job.steps, result, "paused" if job.until and job.until < job.steps else "trained")


@dataclass(frozen=True)
class StageStarted:
    name: str
    round: int
    """0 for the last stage, `report`."""


@dataclass(frozen=True)
class StageEnded:
    name: str
    round: int
    error: BaseException | None = None


@dataclass(frozen=True)
class TrainingUpdate:
    """How far a batch of trainings has come. It is published twice a second, and when the batch ends."""

    statuses: Mapping[str, TrainingStatus]
    """By label, such as a candidate's id."""


@dataclass(frozen=True)
class TrainingsDropped:
    """Paused trainings that the scheduler has not resumed."""

    labels: frozenset[str]


@dataclass(frozen=True)
class ScoringUpdate:
    """How many policies of a batch have been scored. It is published twice a second."""

    done: int
    total: int


@dataclass(frozen=True)
class BatchEnded:
    """No training or scoring is running any more."""


Event = StageStarted | StageEnded | TrainingUpdate | TrainingsDropped | ScoringUpdate | BatchEnded
Subscriber = Callable[[Event], None]
_subscribers: ContextVar[tuple[Subscriber, ...]] = ContextVar("subscribers", default=())
"""Each thread has its own, so that searches that run side by side do not hear each other."""


@contextmanager
def subscribed(subscriber: Subscriber, *, alone: bool = False) -> Iterator[None]:
    """Hands it the events of the work in the block, some from another thread. `alone` mutes earlier subscribers."""
    token = _subscribers.set((subscriber,) if alone else (*_subscribers.get(), subscriber))
    try:
        yield
    finally:
        _subscribers.reset(token)


def publish(event: Event) -> None:
    for subscriber in _subscribers.get():
        subscriber(event)


@contextmanager
def stage(name: str, round: int) -> Iterator[None]:
    """Publishes the start and the end of the block."""
    publish(StageStarted(name, round))
    try:
        yield
    except BaseException as error:
        publish(StageEnded(name, round, error))
        raise
    publish(StageEnded(name, round))


@contextmanager
def batch(update: Callable[[], TrainingUpdate | ScoringUpdate]) -> Iterator[None]:
    """Publishes `update()` for as long as the block waits for workers."""
    try:
        with polling(lambda: publish(update())):
            yield
    finally:
        publish(BatchEnded())


@contextmanager
def training_batch(
    jobs: Mapping[str, TrainJob], keys: Mapping[str, str], store: Store
) -> Iterator[Callable[[str, TrainResult], None]]:
    """A `batch` of trainings, whose workers report under `keys`. Call what it yields with each label and result."""
    running = {label: TrainingStatus(job.steps, TrainResult(), "waiting") for label, job in jobs.items()}
    ended: dict[str, TrainingStatus] = {}

    def update() -> TrainingUpdate:
        for label, job in jobs.items():
            if label not in ended and (result := store.get_record(NAMESPACE, keys[label], TrainResult)):
                running[label] = TrainingStatus(job.steps, result, "training")
        return TrainingUpdate(running | ended)

    def end(label: str, result: TrainResult) -> None:
        ended[label] = TrainingStatus.of_result(jobs[label], result)

    for key in keys.values():
        _delete_status(store, key)  # A killed worker may have left one behind.
    with batch(update):
        yield end
    publish(TrainingUpdate(ended))


@contextmanager
def report_progress(store: Store, key: str, so_far: Callable[[], TrainResult]) -> Iterator[None]:
    """In a worker, writes the status file. It uses a thread, since a user's trainer takes all its steps in one call."""
    try:
        with polling(lambda: store.put_record(NAMESPACE, key, so_far())):
            yield
    finally:
        _delete_status(store, key)


def _delete_status(store: Store, key: str) -> None:
    with suppress(OSError):
        Path(store.root, NAMESPACE, f"{key}.json").unlink()


@contextmanager
def polling(poll: Callable[[], object]) -> Iterator[None]:
    """Calls `poll` from a thread, twice a second. Short work is over before the first call."""
    over = threading.Event()

    def keep_polling() -> None:
        while not over.wait(POLL_EVERY_S):
            # A full disk, or curves caught half written, must cost one update and no more.
            with suppress(RewardsmithError, ValueError, RuntimeError):
                poll()

    thread = threading.Thread(target=copy_context().run, args=[keep_polling], daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
