"""Polls the progress of the trainings in the workers, and passes it to the log and to a listener."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rewardsmith.records.training import TrainJob, TrainResult
from rewardsmith.store.cache import Store
from rewardsmith.train.status import NAMESPACE, TrainingStatus, forget, polling

log = logging.getLogger(__name__)

LINE_EVERY_S = 15.0


class Listener:
    """Receives a search's progress. This base class ignores it."""

    def stage(self, name: str, round: int) -> AbstractContextManager[None]:
        """Surrounds a stage's work. The last is `report`, in round 0."""
        return nullcontext()

    def trainings(self, underway: Mapping[str, TrainingStatus]) -> None:
        """Receives each training's status by label, possibly from another thread."""


@contextmanager
def monitor_trainings(
    jobs: Mapping[str, TrainJob], keys: Mapping[str, str], store: Store, listener: Listener
) -> Iterator[Callable[[str, TrainResult], None]]:
    """Polls within the block, and yields a function to call with each finished training's label and result.

    Each status is logged with the attribute `underway`: at DEBUG level, and now and then at INFO.
    """
    seen = {label: TrainingStatus(job.until or job.steps, TrainResult(), "waiting") for label, job in jobs.items()}
    ended: dict[str, TrainingStatus] = {}
    said_at = time.monotonic()

    def look() -> None:
        nonlocal said_at
        for label in jobs.keys() - ended.copy().keys():
            if result := store.get_record(NAMESPACE, keys[label], TrainResult):
                seen[label] = TrainingStatus(seen[label].steps, result, "training")
        listener.trainings(underway := seen | ended)
        running = [f"{label} {each.share:.0%}" for label, each in underway.items() if each.state == "training"]
        if due := running and time.monotonic() - said_at > LINE_EVERY_S:
            said_at = time.monotonic()
        log.log(
            logging.INFO if due else logging.DEBUG, "  training: %s", ", ".join(running), extra={"underway": underway}
        )

    def end(label: str, result: TrainResult) -> None:
        paused = seen[label].steps < jobs[label].steps
        ended[label] = TrainingStatus.ended(seen[label].steps, result, "paused" if paused else "trained")

    for key in keys.values():
        forget(store, key)  # A killed worker may have left its status behind.
    try:
        with polling(look):
            yield end
        listener.trainings(ended)
    finally:
        log.debug("  no training is running", extra={"underway": {}})
