"""Runs a study's searches, each in a folder of its own, and says beforehand what they may cost."""

import logging
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from rewardsmith.config.files import read_text
from rewardsmith.config.rules import refuse_impossible
from rewardsmith.errors import InputError, NoWinner, SetupError, WaitingForReplies
from rewardsmith.records.base import digest
from rewardsmith.records.summary import Summary
from rewardsmith.search.estimate import estimate
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.arms import Arm
from rewardsmith.studies.results import StudyCost
from rewardsmith.studies.spec import Cells
from rewardsmith.tasks.catalog import load_task, task_files, task_ref
from rewardsmith.train.job import REVISION

log = logging.getLogger(__name__)

MOST_SEARCHES = 100_000


class Search(NamedTuple):
    arm: Arm
    task: str
    seed: int

    @property
    def folder(self) -> Path:
        """Relative to the study, and named by all that decides the result: equal searches are one."""
        files = [*task_files(self.task), *map(Path, self.arm.settings.search.start_from)]
        key = digest(
            self.arm.identity,
            task_ref(self.task),
            [read_text(file) for file in files],
            version("rewardsmith"),
            REVISION,
        )
        return Path("searches", re.sub(r"\W+", "-", Path(self.task).stem), f"{key[:12]}-seed{self.seed}")


def grid(arms: Sequence[Arm], cells: Cells) -> list[Search]:
    """Tasks alternate fastest, so that the first few searches of an arm meet all of them."""
    if (count := len(arms) * len(cells.tasks) * len(cells.seeds)) > MOST_SEARCHES:
        raise InputError(f"The study has {count:,} searches, and the limit is {MOST_SEARCHES:,}. Split it.")
    for task in cells.tasks:
        if load_task(task).measure is None:
            raise InputError(f"{task} has nothing to compare searches by. Give it `success` or `score`.")
    for arm in arms:
        refuse_impossible(arm.settings)
    return [Search(arm, task, seed) for arm in arms for seed in cells.seeds for task in cells.tasks]


def cost(searches: Sequence[Search], times: int = 1) -> StudyCost:
    """An upper estimate, as if nothing were cached, for each search made `times` times."""
    distinct = {(s.arm.identity, s.task, s.seed): s for s in searches}
    kinds = {key[:2]: search for key, search in distinct.items()}
    each = {key: estimate(s.arm.settings.model_copy(update={"task": s.task})) for key, s in kinds.items()}
    totals = {
        name: times * sum(getattr(each[key[:2]], name) for key in distinct)
        for name in ("env_steps", "total_steps", "model_calls", "tokens", "minutes")
    }
    return StudyCost(searches=times * len(distinct), **totals)


@contextmanager
def held(out: Path) -> Iterator[None]:
    """Keeps a second study out of the folder. A killed process lets go by itself."""
    if (out / "rounds").is_dir():
        raise InputError(f"{out} holds a search, whose summary would be replaced. Give another --out.")
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another study is running in {out}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise SetupError(f"Cannot write in {out}: {error.strerror}. Give another --out.") from None
    with lock:
        yield


def finish(search: Search, out: Path) -> Summary:
    """Runs or resumes it. A search without a winner is a result; a fault of the machine is raised."""
    from rewardsmith import api

    workspace = Workspace.of_run(out / search.folder)
    with suppress(DamagedFile):
        return workspace.summary()
    with suppress(DamagedFile):
        # Begun under the name of a method that is the same search here. What it paid for is in the cache.
        if workspace.report_plan().settings.method != search.arm.settings.method:
            shutil.rmtree(workspace.root)
    values = search.arm.values | {"task": search.task, "seed": search.seed}
    with suppress(NoWinner):
        api.run(workspace.root, values, report=False, track=False)
    return workspace.summary()


def finish_all(searches: Sequence[Search], out: Path) -> Iterator[tuple[Search, Summary]]:
    waiting = None
    for number, search in enumerate(searches, 1):
        log.info("Search %d of %d: %s on %s, seed %d", number, len(searches), search.arm.name, *search[1:])
        try:
            yield search, finish(search, out)
        except WaitingForReplies as error:
            # The other searches can put their questions too, so that all are answered in one sitting.
            waiting = error
    if waiting:
        raise waiting
