"""Which searches a study makes, where they lie and what they may cost."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.search.setup.estimate import estimate
from rewardsmith.store.files import DamagedFile, lock, read_json
from rewardsmith.studies.arms import Arm, objection
from rewardsmith.studies.results import StudyCost
from rewardsmith.studies.spec import Cells
from rewardsmith.tasks.loading.catalog import load_task, task_files, task_ref
from rewardsmith.train.keys import learner_digest

MOST_SEARCHES = 100_000


@dataclass(frozen=True)
class Search:
    arm: Arm
    task: str
    seed: int

    @cached_property
    def folder(self) -> Path:
        """Relative to the study, and named by all that decides the result: equal searches are one."""
        files = [*task_files(self.task), *(Path(name).expanduser() for name in self.arm.settings.search.start_from)]
        key = digest(
            self.arm.identity,
            task_ref(self.task),
            [read_text(file) for file in files],
            version("rewardsmith"),
            learner_digest(self.arm.settings.train.learner),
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
        if reason := objection(arm, cells.tasks):
            raise InputError(reason)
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
def held(out: Path, kind: str) -> Iterator[None]:
    """Keeps a second study out of the folder."""
    _refuse_to_overwrite(out, kind)
    with lock(out / ".lock", f"Another study is running in {out}. Wait for it, or give another --out."):
        (out / "searches").mkdir(exist_ok=True)
        yield


def _refuse_to_overwrite(out: Path, kind: str) -> None:
    try:
        is_ours = out.is_dir() and read_json(out / "summary.json").get("study") == kind
    except DamagedFile:
        is_ours = (out / "searches").is_dir()
    if not is_ours:
        for pattern in ("summary.json", "index.html", "best.yaml", "optuna.db", "*.csv", "*.svg"):
            for file in sorted(out.glob(pattern)):
                raise InputError(f"{file} is not from a `{kind}`, which might overwrite it. Give another --out.")
