"""Updates the live page and MLflow while a search runs. An error here is logged, and the search goes on."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from rewardsmith.errors import RewardsmithError
from rewardsmith.records.base import Stored, digest
from rewardsmith.records.training import TrainResult
from rewardsmith.report.live import LiveView, LiveViewReader, live_page
from rewardsmith.search.execution.monitor import Listener
from rewardsmith.store.cache import Store
from rewardsmith.store.manifest import write_unless_edited
from rewardsmith.store.workspace import Workspace
from rewardsmith.train.status import TrainingStatus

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


class Live(Listener):
    """Hears a search's stages and trainings. With `alone`, the process ends after one stage, as under DVC."""

    def __init__(self, files: Workspace, page: bool = True, track: bool = True, alone: bool = False) -> None:
        self._files, self._store, self._page, self._track, self._alone = files, Store.default(), page, track, alone
        self._reader = LiveViewReader(files)
        self._now: LiveView | None = None
        self._mirror: threading.Thread | None = None
        self._runs: LiveMirror | None = None
        self._imported = threading.Event()
        self._counted_at = self._paged_at = self._mirrored_at = time.monotonic()

    @contextmanager
    def stage(self, name: str, round: int) -> Iterator[None]:
        if not self._mirror:  # A process that would not import MLflow anyway waits twice as long.
            delay = MIRROR_EVERY_S if self._alone and name != "report" else 0
            self._mirrored_at = time.monotonic() + delay
        with self._errors_as_warnings():
            self._enter(name, round)
        try:
            yield
        except BaseException as error:
            why = str(error) if isinstance(error, RewardsmithError) else "It was interrupted. The same command resumes."
            with self._errors_as_warnings():
                self._now = self._now and replace(self._now, halted=why)
                self._show(last=True)
            raise
        with self._errors_as_warnings():
            if name == "report":
                self._store.put_record("pace", self._key, _Timing())
                self._wait_for_mirror()
            elif self._alone:
                if name == "train" and not self._files.stop_in(self._files.record_file(name, round)):
                    self._enter("evaluate", round)
                self._show(last=True)
            elif self._mirror:
                self._imported.wait()  # Two threads that import at once can hand each other half a module.

    def trainings(self, underway: Mapping[str, TrainingStatus]) -> None:
        if self._now is None:
            return
        with self._errors_as_warnings():
            known, fresh = dict(self._now.trainings), 0
            for label, each in underway.items():
                before = known.get(label, replace(each, result=TrainResult()))
                if "training" in (before.state, each.state):
                    fresh += max(each.result.env_steps - before.result.env_steps, 0)
                known[label] = replace(each, result=before.result) if each.state == "waiting" else each
            self._now = replace(self._now, trainings=known)
            self._pace = self._pace.model_copy(update={"env_steps": self._pace.env_steps + fresh})
            if time.monotonic() - self._paged_at > PAGE_EVERY_S:
                self._show()

    def _enter(self, name: str, round: int) -> None:
        if not (self._page or self._track):
            return
        self._now = self._reader.at(name, round)
        if round or not self._files.summary_file.exists():  # A finished search keeps its report, unless it must train.
            self._show()

    def _show(self, last: bool = False) -> None:
        """Writes the page, and updates MLflow if that is due. A process's `last` call waits for the update."""
        if self._now is None:
            return
        now = self._timed(self._now)
        if self._page:
            write_unless_edited(self._files.reports / "index.html", live_page(now))
        if last and self._mirror:
            self._wait_for_mirror()
            self._start_mirror(now)
            self._wait_for_mirror()
        elif not last and now.trainings and time.monotonic() - self._mirrored_at > MIRROR_EVERY_S:
            self._start_mirror(now)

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
        from rewardsmith.search.setup.estimate import estimate

        settings, report = now.plan.settings, now.plan.settings.report
        retrainings = report.confirm_seeds * (3 if report.baselines else 1) + report.audit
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
        return digest(str(self._files.root.resolve()), self._files.report_plan().settings.decisive())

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
