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
from rewardsmith.store.own import adopt, in_the_way, is_own, refuse_edited
from rewardsmith.studies.arms import Arm, objection
from rewardsmith.studies.results import StudyCost
from rewardsmith.studies.spec import Cells
from rewardsmith.tasks.loading.catalog import load_task, task_files, task_ref, task_sources

MOST_SEARCHES = 100_000


@dataclass(frozen=True)
class Search:
    arm: Arm
    task: str
    seed: int

    @cached_property
    def folder(self) -> Path:
        """Relative to the study, and named by all that decides the result: equal searches are one."""
        sources = task_sources(self.task) if task_files(self.task) else None
        rewards = [read_text(Path(name).expanduser()) for name in self.arm.settings.search.start_from]
        key = digest(
            self.arm.identity,
            task_ref(self.task),
            [text for _, text in sources.files()] if sources else [],
            rewards,
            version("rewardsmith"),
            self.arm.code,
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
    published = [
        path for pattern in ("index.html", "best.yaml", "*.csv", "*.svg") for path in sorted(out.glob(pattern))
    ]
    begun = any(out.glob("searches/*/*/settings/runtime.json")) or (out / ".lock").exists()
    try:
        summary = read_json(out / "summary.json") if out.is_dir() else {}
    except DamagedFile:
        summary = {"study": kind} if begun and any(map(is_own, published)) else {}
    if summary.get("study") != kind:
        records = [out / "summary.json", *([] if begun else [out / "optuna.db"])]
        if file := in_the_way([*records, *(path for path in published if not is_own(path))]):
            raise InputError(f"{file} is not from a `{kind}`, which might overwrite it. Give another --out.")
    elif summary.get("format") == 1:
        adopt(published)
    refuse_edited(out)
