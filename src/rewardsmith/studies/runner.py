"""Runs a study's searches, each in its own folder and several at once if asked, and logs the study to MLflow."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import pandas as pd
from loky.process_executor import ShutdownExecutorError

from rewardsmith.errors import InputError, NoWinner, SetupError, WaitingForReplies
from rewardsmith.progress import subscribed
from rewardsmith.records.base import digest
from rewardsmith.records.summary import Summary
from rewardsmith.search.execution.resources import HALT
from rewardsmith.search.loop import run
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.analysis import mean_score
from rewardsmith.studies.arms import (
    Arm,
    SearchSpec,
    lock_study_folder,
    restore_search_inputs,
    search_grid,
)
from rewardsmith.studies.grading import graded_summary, graded_tasks
from rewardsmith.studies.report import R, StudyReport, publish
from rewardsmith.studies.results import StudyPlan, StudyResult, StudyRows, count_failures, task_scales
from rewardsmith.studies.spec import Study
from rewardsmith.tasks.loading.catalog import task_files
from rewardsmith.tracking.mirror import mirror
from rewardsmith.tracking.runs import group_run

log = logging.getLogger(__name__)

ON_A_CLUSTER = 64
_VERBOSE_LOGGERS = ("rewardsmith.search", "rewardsmith.train", "rewardsmith.methods")
_ARTIFACT_SUFFIXES = (".json", ".html", ".csv", ".svg", ".yaml")


def run_study(
    kind: type[R],
    study: Study,
    plan: StudyPlan,
    arms: Sequence[Arm],
    describe: Callable[[StudyRows], StudyReport],
    out: Path,
    track: bool,
) -> R:
    """Runs a study whose arms are known in advance, writes its files to `out`, and returns its result.

    `describe` turns the finished searches into the report of this kind of study.
    """
    restore_search_inputs(out)
    searches, seen = search_grid(arms, study), StudyRows()
    log.info("%s", plan.describe())
    with lock_study_folder(out, kind.model_fields["study"].default):
        for search, summary in run_searches(searches, out, study):
            seen.add(search.arm.name, summary, search.folder)
        report = describe(seen)
        result = publish(kind, report, study, plan, arms, seen, out)
        scores = report.tables["searches"]
        key = digest(result.study, study.decisive(), scores["arm"].tolist(), scores["folder"].tolist())
        tracker = StudyTracker(result.study, key, out, track)
        tracker.log_arms(arms, scores)
        tracker.finish(result)
    return result


def parallel_searches(study: Study) -> int:
    """How many searches the study may run at once."""
    return study.parallel or (ON_A_CLUSTER if study.settings.get("cluster") else 1)


def run_searches(searches: Sequence[SearchSpec], out: Path, study: Study) -> Iterator[tuple[SearchSpec, Summary]]:
    """Runs or resumes them, as many at once as the study allows, and then yields each one's summary in the order given.

    A search without a winner is a result. A fault of the machine is raised.
    """
    distinct: dict[Path, SearchSpec] = {}
    for search in searches:
        distinct.setdefault(search.folder, search)
    left = [search for folder, search in distinct.items() if not _is_finished(Workspace.of_run(out / folder))]
    numbers, waiting = count(len(distinct) - len(left) + 1), []
    width, graded = parallel_searches(study), graded_tasks(study, {search.task for search in searches})

    def summary_of(search: SearchSpec) -> Summary:
        files = Workspace.of_run(out / search.folder)
        return graded_summary(files) if search.task in graded else files.summary()

    def run_in_order(queue: Iterable[SearchSpec]) -> None:
        for search in queue:
            if HALT.is_set():
                return
            try:
                _run_search(search, Workspace.of_run(out / search.folder))
            except WaitingForReplies as error:
                # The other searches write their requests too, so that the user can answer them all at once.
                waiting.append(error)
            except ShutdownExecutorError:
                return  # Another search has failed and stopped the workers. Its error is the one to show.
            else:
                place = f" [{next(numbers)}/{len(distinct)}]" if len(distinct) > 1 else ""
                score = _score_text(summary_of(search))
                log.info("  %s on %s, seed %d: %s%s", search.arm.name, search.task, search.seed, score, place)

    with _quiet():
        if width == 1:
            run_in_order(left)
        else:
            for queues in _parallel_groups(left):
                # Simulators redirect stdout for a moment, and threads may restore it in the wrong order.
                with redirect_stdout(sys.stdout), _threads(width) as threads:
                    for done in as_completed([threads.submit(run_in_order, queue) for queue in queues]):
                        done.result()
    if waiting:
        raise waiting[-1]
    return ((search, summary_of(search)) for search in searches)


def _parallel_groups(searches: Iterable[SearchSpec]) -> list[list[list[SearchSpec]]]:
    """Groups that run one after another. A group's queues run in parallel, and a queue's searches in order.

    The searches of one task and seed share replies and trainings, so they form one queue and nothing is paid for twice.
    Each task file has its own group, since another task's modules may have the same names.
    """
    groups: dict[str, dict[tuple[str, int], list[SearchSpec]]] = defaultdict(lambda: defaultdict(list))
    for search in searches:
        groups[search.task if task_files(search.task) else ""][search.task, search.seed].append(search)
    return [list(queues.values()) for queues in groups.values()]


@contextmanager
def _threads(width: int) -> Iterator[ThreadPoolExecutor]:
    """A thread pool in which Ctrl-C, or an error in one thread, stops all threads."""
    threads = ThreadPoolExecutor(width)
    try:
        yield threads
    except BaseException:
        HALT.set()
        raise
    finally:
        try:
            threads.shutdown(cancel_futures=True)
        finally:
            HALT.clear()


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences the searches' own logs and bars, which would bury the study's. Their summaries hold their warnings."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _VERBOSE_LOGGERS)}
    for logger, level in levels.items():
        logger.setLevel(level or logging.ERROR)
    try:
        with subscribed(lambda event: None, alone=True):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _is_finished(place: Workspace) -> bool:
    try:
        place.summary()
    except DamagedFile:
        return False
    return True


def _run_search(search: SearchSpec, place: Workspace) -> None:
    if (held := place.stored_plan()) and held.settings.method != search.arm.settings.method:
        place.stamps_file.unlink(missing_ok=True)  # Begun under the name of a method that is the same search here.
    values = search.arm.values | {"task": search.task, "seed": search.seed}
    with suppress(NoWinner):
        try:
            run(place.root, values, report=False, track=False)
        except SystemError:
            # Early releases of Python 3.11 can raise this when two threads parse source at once (CPython's gh-106905).
            run(place.root, values, report=False, track=False)
    if replace(search).folder != search.folder:
        place.summary_file.unlink()
        raise InputError("A file in search.start_from or search.after changed during the study. Run the command again.")


def _score_text(summary: Summary) -> str:
    confirmed = summary.winner.confirmed if summary.winner else None
    return f"{confirmed.mean:.2f}" if confirmed else "failed"


@dataclass
class StudyTracker:
    """Logs a study to MLflow: one run for the study, one under it per arm or trial, and their searches under those."""

    name: str
    key: str
    out: Path
    enabled: bool

    def log_arms(self, arms: Sequence[Arm], scores: pd.DataFrame) -> None:
        """Logs each arm with its rows of `scores`, and the interval of its mean."""
        if not self.enabled:
            return
        scales = task_scales(scores)
        for arm in arms:
            rows = scores[scores["arm"] == arm.name]
            _, low, high = mean_score(rows, "pooled", scales)
            self.log_arm(arm, rows, {"low": low, "high": high})

    def log_arm(
        self, arm: Arm, scores: pd.DataFrame, metrics: Mapping[str, float], findings: Sequence[str] = ()
    ) -> None:
        """Logs one arm and its searches, which are the rows of `scores`."""
        if not self.enabled:
            return
        figures = {"score": scores["pooled"].mean(), "failed_searches": count_failures(scores), **metrics}
        with self._ignoring_mlflow_errors():
            decisive = arm.settings.decisive()
            params = {key: value for key, value in arm.values.items() if key in decisive}
            root = group_run(self.name, self.key, {}, {})
            run = group_run(
                arm.name, digest(self.key, arm.name, arm.identity), params, figures, root, findings=findings
            )
            for folder in scores["folder"]:
                try:
                    mirror(Workspace.of_run(self.out / folder), run)
                except DamagedFile as error:
                    log.warning("Left %s out of MLflow: %s", folder, error)

    def finish(self, result: StudyResult, figures: Mapping[str, float] = {}) -> None:
        """Logs the study's totals, its files and any further `figures`."""
        if not self.enabled:
            return
        files = [path for path in sorted(self.out.iterdir()) if path.suffix in _ARTIFACT_SUFFIXES]
        metrics = {"searches": result.cost.searches, "failed_searches": result.failed_searches, **figures}
        with self._ignoring_mlflow_errors():
            group_run(self.name, self.key, result.spec, metrics, artifacts=files, findings=result.findings)

    @contextmanager
    def _ignoring_mlflow_errors(self) -> Iterator[None]:
        try:
            yield
        except SetupError as error:
            log.warning("%s The study goes on without MLflow; run it again to log it.", error)
            self.enabled = False
