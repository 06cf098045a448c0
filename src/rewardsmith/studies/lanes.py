"""Runs a study's searches, each in a folder of its own, and several at once if asked."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from rewardsmith.errors import InputError, NoWinner, WaitingForReplies
from rewardsmith.records.summary import Summary
from rewardsmith.search.execution.resources import HALT
from rewardsmith.search.loop import run
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.searches import Search
from rewardsmith.studies.spec import Study
from rewardsmith.tasks.loading.catalog import task_files

log = logging.getLogger(__name__)

ON_A_CLUSTER = 64
_CHATTY = ("rewardsmith.search", "rewardsmith.train")


def at_once(study: Study) -> int:
    return study.parallel or (ON_A_CLUSTER if study.settings.get("cluster") else 1)


def finish_all(searches: Sequence[Search], out: Path, width: int = 1) -> Iterator[tuple[Search, Summary]]:
    """Runs or resumes them, `width` at a time, and then yields each one's summary in the order given.

    A search without a winner is a result. A fault of the machine is raised.
    """
    distinct: dict[Path, Search] = {}
    for search in searches:
        distinct.setdefault(search.folder, search)
    left = [search for folder, search in distinct.items() if not _is_finished(Workspace.of_run(out / folder))]
    numbers, waiting = count(len(distinct) - len(left) + 1), []

    def work_through(lane: Iterable[Search]) -> None:
        for search in lane:
            if HALT.is_set():
                return
            try:
                news = _news(_finish(search, Workspace.of_run(out / search.folder)))
            except WaitingForReplies as error:
                # The other searches can put their questions too, so that all are answered in one sitting.
                waiting.append(error)
            else:
                place = f" [{next(numbers)}/{len(distinct)}]" if len(distinct) > 1 else ""
                log.info("  %s on %s, seed %d: %s%s", search.arm.name, search.task, search.seed, news, place)

    with _quiet():
        if width == 1:
            work_through(left)
        else:
            for lanes in _waves(left):
                # Simulators redirect stdout for a moment, and threads may restore it in the wrong order.
                with redirect_stdout(sys.stdout), _threads(width) as threads:
                    for done in as_completed([threads.submit(work_through, lane) for lane in lanes]):
                        done.result()
    if waiting:
        raise waiting[-1]
    return ((search, Workspace.of_run(out / search.folder).summary()) for search in searches)


def _waves(searches: Iterable[Search]) -> list[list[list[Search]]]:
    """Lanes that may run together.

    The searches of one task and seed share replies and trainings, so they take turns in one lane and nothing is
    paid for twice. A task file's lanes run apart from other tasks', whose modules may have the same names.
    """
    waves: dict[str, dict[tuple[str, int], list[Search]]] = defaultdict(lambda: defaultdict(list))
    for search in searches:
        waves[search.task if task_files(search.task) else ""][search.task, search.seed].append(search)
    return [list(lanes.values()) for lanes in waves.values()]


@contextmanager
def _threads(width: int) -> Iterator[ThreadPoolExecutor]:
    """Ctrl-C, or a fault in one thread, ends them all."""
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
    """A search's own progress would bury the study's, and its warnings are in its summary."""
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY)}
    for logger, level in levels.items():
        logger.setLevel(level or logging.ERROR)
    try:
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


def _finish(search: Search, place: Workspace) -> Summary:
    if (held := place.held_plan()) and held.settings.method != search.arm.settings.method:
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
        raise InputError("A file in search.start_from was edited during the study. Run the command again.")
    return place.summary()


def _news(summary: Summary) -> str:
    confirmed = summary.winner.confirmed if summary.winner else None
    return f"{confirmed.mean:.2f}" if confirmed else "failed"
