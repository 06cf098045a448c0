"""Follows a search's progress events, and keeps its live page and its MLflow runs up to date."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from rewardsmith import plugins
from rewardsmith.errors import RewardsmithError
from rewardsmith.progress import Event, StageEnded, StageStarted, TrainingUpdate, polling
from rewardsmith.records.base import Stored
from rewardsmith.report.live import LiveView, LiveViewReader, elapsed, live_page, save_elapsed, timing_key
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_unless_edited
from rewardsmith.store.workspace import Workspace

if TYPE_CHECKING:
    from rewardsmith.tracking.mirror import LiveMirror

log = logging.getLogger(__name__)

PAGE_EVERY_S = 2.0
MIRROR_EVERY_S = 4.0
"""Also how long a stage runs before MLflow is first imported for it."""
PATIENCE_S = 5.0
"""How long a process waits for MLflow's last update before it ends."""
_UNFINISHED = ("waiting", "training")


class _Timing(Stored):
    """What the estimate of the time left rests on. It is cached, because each DVC stage is a process of its own."""

    seconds: float = 0.0
    env_steps: int = 0
    """Trained in that time, without cached trainings."""
    start: tuple[float, int] | None = None
    """`seconds` and `env_steps` when the first step was seen, so that start-up does not count towards the speed."""
    planned: tuple[int, int] | None = None
    """The steps of the candidates' trainings, and of the retrainings, at most."""


class LiveUpdater:
    """A subscriber to one search's events. An error here is logged, and the search goes on.

    With `one_stage`, the process ends after its stage, as under DVC.
    """

    def __init__(self, files: Workspace, page: bool = True, track: bool = True, one_stage: bool = False) -> None:
        self._files, self._store, self._reader = files, Store.default(), LiveViewReader(files)
        self._page, self._track, self._one_stage = page, track, one_stage
        self._now: LiveView | None = None
        self._shown = False
        self._lock = threading.Lock()
        self._clock = ExitStack()
        """During a stage, it holds the thread that refreshes the page while no event comes."""
        self._mirror: threading.Thread | None = None
        self._runs: LiveMirror | None = None
        self._imported = threading.Event()
        self._counted_at = self._paged_at = self._mirrored_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, StageEnded):
            self._clock.close()
        with self._lock, self._errors_as_warnings():
            if isinstance(event, StageStarted):
                self._start_stage(event.name, event.round)
            elif isinstance(event, StageEnded):
                self._end_stage(event)
            elif self._now:
                self._update(self._now, event)

    def _start_stage(self, name: str, round: int) -> None:
        if not (self._page or self._track):
            return
        if not self._mirror:  # A process that would not import MLflow anyway waits twice as long.
            delay = MIRROR_EVERY_S if self._one_stage and name != "report" else 0
            self._mirrored_at = time.monotonic() + delay
        self._now, self._shown = self._reader.at(name, round), False
        if round or not self._files.summary_file.exists():  # A finished search keeps its report, unless it must train.
            self._show()
            self._mirror_if_due()
        self._clock.enter_context(polling(self._tick))

    def _end_stage(self, ended: StageEnded) -> None:
        if error := ended.error:
            why = str(error) if isinstance(error, RewardsmithError) else "It was interrupted. The same command resumes."
            self._now = self._now and replace(self._now, halted=why)
            self._show(last=True)
        elif ended.name == "report":
            # Running a finished search again trains nothing, and must not replace its time.
            if self._now and (self._pace.env_steps or elapsed(self._files) is None):
                save_elapsed(self._files, self._timed(self._now).seconds)
            self._store.put_record("pace", self._key, _Timing())
            self._now = None  # Nothing may overwrite the report.
            self._wait_for_mirror()
        elif self._one_stage:
            trained = ended.name == "train" and not self._files.stop_in(self._files.record_file("train", ended.round))
            if self._now and trained:
                self._now = self._reader.at("evaluate", ended.round)
            self._show(last=True)
        elif self._mirror:
            self._imported.wait()  # Two threads that import at once can hand each other half a module.

    def _update(self, before: LiveView, event: Event) -> None:
        self._now = now = before.after(event)
        if not isinstance(event, TrainingUpdate):
            return
        fresh = 0
        for label in event.statuses:
            old, new = before.trainings.get(label), now.trainings[label]
            if new.state == "training" or (old and old.state == "training"):
                fresh += new.result.env_steps - (old.result.env_steps if old else 0)
        self._pace = self._pace.model_copy(update={"env_steps": self._pace.env_steps + fresh})
        if time.monotonic() - self._paged_at > PAGE_EVERY_S:
            self._show()
        self._mirror_if_due()

    def _tick(self) -> None:
        with self._lock, self._errors_as_warnings():
            if self._shown and time.monotonic() - self._paged_at > PAGE_EVERY_S:
                self._show()

    def _show(self, last: bool = False) -> None:
        """Writes the page. A process's `last` call also updates MLflow, and waits for that."""
        if self._now is None:
            return
        self._now, self._shown = self._timed(self._now), True
        if self._page:
            write_unless_edited(self._files.reports / "index.html", live_page(self._now))
        if last and self._mirror:
            self._wait_for_mirror()
            self._start_mirror(self._now)
            self._wait_for_mirror()

    def _mirror_if_due(self) -> None:
        if self._now and self._now.trainings and time.monotonic() - self._mirrored_at > MIRROR_EVERY_S:
            self._start_mirror(self._now)

    def _start_mirror(self, now: LiveView) -> None:
        if self._track and not (self._mirror and self._mirror.is_alive()):
            self._mirror = threading.Thread(target=self._update_mlflow, args=[now], daemon=True)
            self._mirror.start()
            self._mirrored_at = time.monotonic()

    def _timed(self, now: LiveView) -> LiveView:
        """With what has been spent, and how long the rest takes at the pace so far."""
        self._paged_at, pace = time.monotonic(), self._pace
        seconds, self._counted_at = pace.seconds + self._paged_at - self._counted_at, self._paged_at
        current = sum(each.result.env_steps for each in now.trainings.values())
        spent = sum(view.row.env_steps for view in now.candidates.values()) + current
        start, planned, left = pace.start or ((seconds, pace.env_steps) if pace.env_steps else None), pace.planned, None
        if start and pace.env_steps > start[1]:
            planned = planned or self._planned(now)
            used = sum(
                each.result.env_steps if each.state in _UNFINISHED else each.steps for each in now.trainings.values()
            )
            steps = max(planned[0] - spent, 0) + planned[1] if now.round else max(planned[1] - used, 0)
            left = max(steps * (seconds - start[0]) / (pace.env_steps - start[1]), PAGE_EVERY_S)
        self._pace = _Timing(seconds=seconds, env_steps=pace.env_steps, start=start, planned=planned)
        self._store.put_record("pace", self._key, self._pace)
        return replace(now, env_steps=spent, seconds=seconds, seconds_left=left)

    def _planned(self, now: LiveView) -> tuple[int, int]:
        from rewardsmith.search.setup.preflight import estimate

        settings, report = now.plan.settings, now.plan.settings.report
        retrainings = report.confirm_seeds * (3 if report.baselines else 1) + report.audit
        for count in plugins.hook_functions(settings.hooks, "retrainings"):
            retrainings += count(settings, now.plan.task)
        return estimate(settings, now.plan.task).env_steps, retrainings * (report.steps or settings.train.steps)

    def _update_mlflow(self, now: LiveView) -> None:
        try:
            try:
                from rewardsmith.tracking.connection import load_mlflow
                from rewardsmith.tracking.mirror import LiveMirror

                load_mlflow()
            finally:
                self._imported.set()
            self._runs = self._runs or LiveMirror(self._files)
            self._runs.update(now)
        except Exception as error:
            self._track = False
            log.warning("The search goes on, but MLflow will not show it live. %s", error)

    def _wait_for_mirror(self) -> None:
        if self._mirror:
            self._imported.wait()
            self._mirror.join(PATIENCE_S)

    @cached_property
    def _key(self) -> str:
        return timing_key(self._files)

    @cached_property
    def _pace(self) -> _Timing:
        return self._store.get_record("pace", self._key, _Timing) or _Timing()

    @contextmanager
    def _errors_as_warnings(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._page, self._track, self._now = False, False, None
            log.warning("The search goes on without its live view. %s", error)
