"""A study's arms (configurations fitted to its budget of simulator steps), their searches, and what they cost."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from rewardsmith.config.files import read_text
from rewardsmith.config.methods import load_preset
from rewardsmith.config.resolve import combine, possible_learners
from rewardsmith.config.rules import inactive
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import defaults
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.search.setup.preflight import estimate, fitted, refuse_unfit
from rewardsmith.search.setup.resume import code_digests, earlier_files
from rewardsmith.store.cache import Store
from rewardsmith.store.files import (
    DamagedFile,
    adopt,
    digest_files,
    first_occupied,
    is_unedited,
    lock,
    read_json,
    refuse_edited,
)
from rewardsmith.store.layout import Layout
from rewardsmith.studies.results import StudyCost
from rewardsmith.studies.spec import Study, TasksAndSeeds
from rewardsmith.tasks.loading.catalog import load_task, task_files, task_ref, task_sources
from rewardsmith.tasks.loading.stored import restore_inputs
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.keys import learner_digest

ROUNDS, CANDIDATES = "search.rounds", "search.candidates"
ROUNDING = 1.001
_MAX_SIZE = 1000
MAX_SEARCHES = 100_000


@dataclass(frozen=True)
class Arm:
    """One configuration of a study. It is searched once on each task and seed."""

    name: str
    values: dict[str, Any]
    """What `run` is given, besides a task and a seed."""
    settings: Settings
    inactive: dict[str, str]
    """Settings that have no effect in this configuration, each with the reason."""
    identity: str
    """A digest of the settings that decide its results. The preset's name is not among them."""

    @cached_property
    def code(self) -> str:
        """A digest of the code and prompts that it runs."""
        learners = [learner_digest(each.train.learner) for each in possible_learners(self.settings)]
        return digest(code_digests(self.settings), *learners)


def make_arm(study: Study, name: str, method: str, changes: Mapping[str, Any] | None = None) -> Arm:
    """The preset `method`, then the study's settings, then `changes`, with a size that fills the study's budget.

    The settings may not go together: `why_unrunnable` checks that.
    """
    chosen = {"task": study.tasks[0], "method": method, **study.settings, **(changes or {})}
    preset = load_preset(method).choices
    shape = {ROUNDS: study.rounds, CANDIDATES: study.candidates}
    if "train.steps" not in preset:  # Setting it also keeps a preset's budget from following the task.
        shape["train.steps"] = defaults()["train.steps"]
    values = {key: size for key, size in shape.items() if key not in preset} | chosen
    settings = combine(values, name)
    if settings.search.budget == "published":
        values, settings = chosen, combine(chosen, name)
    elif study.match_budgets and estimate(settings).env_steps != step_budget(study):
        free = [key for key in (CANDIDATES, ROUNDS) if key not in chosen and key not in preset]
        # A chain can grow longer and remain the same method. A single shot cannot.
        if ROUNDS not in chosen and settings.search.rounds > 1:
            free.append(ROUNDS)
        for key in free:
            # Where a round shares one training, no number of candidates fills the budget.
            if (size := _most_within(step_budget(study), key, settings)) < _MAX_SIZE:
                values = values | {key: size}
                settings = combine(values, name)
                break
    del values["task"]
    effective, unused = _without_inactive(study, settings)
    decisive = effective.decisive() | {"generate.proposer": effective.proposer}
    return Arm(name, values, settings, unused, digest(decisive | dict.fromkeys(("task", "seed", "method"))))


def _most_within(steps: int, key: str, settings: Settings) -> int:
    """The largest value of `key` that fits in `steps`, and at least 1. Races and probes make cost non-linear."""

    def planned(size: int) -> int:
        search = settings.search.model_copy(update={key.removeprefix("search."): size})
        return estimate(settings.model_copy(update={"search": search})).env_steps

    # A share of `train.steps` is rounded, which must not cost a whole candidate.
    return max(1, bisect_right(range(1, _MAX_SIZE + 1), steps * ROUNDING, key=planned))


def why_unrunnable(arm: Arm, tasks: Iterable[str]) -> str | None:
    """Why the arm cannot run on all of `tasks`, or None if it can."""
    described = [describe(task, Store.default()) for task in tasks]
    try:
        possible_learners(arm.settings)
        for task in described:
            refuse_unfit(fitted(arm.settings, task, Store.default())[0], task)
    except InputError as error:
        return str(error)
    return None


def step_budget(study: Study) -> int:
    """The simulator steps for which one search may train."""
    return study.rounds * study.candidates * study.settings.get("train.steps", defaults()["train.steps"])


def _without_inactive(study: Study, settings: Settings) -> tuple[Settings, dict[str, str]]:
    """Resets settings that have no effect to their defaults, and returns the reason for each.

    It repeats, because resetting one setting can leave another without effect.
    """
    unused: dict[str, str] = {}
    if all(load_task(task).measure != "success" for task in study.tasks):
        keys = ["train.gate_share", *(["verify.screen"] if settings.verify.screen != "alignment" else [])]
        unused = dict.fromkeys(keys, "no task has a success test")
    if not any(load_task(task).requirements for task in study.tasks):
        unused |= dict.fromkeys(["train.steer", "train.max_steps_with_requirements"], "no task has requirements")
    while True:
        unused = inactive(settings) | unused
        values = settings.flat()
        stray = [key for key in unused if values[key] != defaults()[key]]
        if not stray:
            return settings, unused
        tree = settings.model_dump()
        for section, name in (key.split(".") for key in stray):
            del tree[section][name]
        settings = Settings.model_validate(tree)


@dataclass(frozen=True)
class SearchSpec:
    """One search of a study: an arm on one task and seed."""

    arm: Arm
    task: str
    seed: int

    @cached_property
    def folder(self) -> Path:
        """Relative to the study. Its name is a hash of all that decides the result, so equal searches run once."""
        sources = task_sources(self.task) if task_files(self.task) else None
        rewards = [read_text(Path(name).expanduser()) for name in self.arm.settings.search.start_from]
        key = digest(
            self.arm.identity,
            task_ref(self.task),
            [text for _, text in sources.files()] if sources else [],
            rewards,
            digest_files(earlier_files(self.arm.settings)),
            self.arm.code,
        )
        return Path("searches", re.sub(r"\W+", "-", Path(self.task).stem), f"{key[:12]}-seed{self.seed}")


def search_grid(arms: Sequence[Arm], cells: TasksAndSeeds) -> list[SearchSpec]:
    """One search for each arm, seed and task. Raises InputError if any cannot run.

    Tasks vary fastest, so that an arm's first few searches cover all of them.
    """
    if (count := len(arms) * len(cells.tasks) * len(cells.seeds)) > MAX_SEARCHES:
        raise InputError(f"The study has {count:,} searches, and the limit is {MAX_SEARCHES:,}. Split it.")
    for task in cells.tasks:
        if load_task(task).measure is None:
            raise InputError(f"{task} has nothing to compare searches by. Give it `success` or `score`.")
    for arm in arms:
        if reason := why_unrunnable(arm, cells.tasks):
            raise InputError(reason)
    return [SearchSpec(arm, task, seed) for arm in arms for seed in cells.seeds for task in cells.tasks]


def cost_per_seed(arms: Sequence[Arm], tasks: Sequence[str]) -> StudyCost:
    """An upper estimate, as if nothing were cached, for one search of each arm on each task.

    Raises InputError if any cannot run.
    """
    cost = StudyCost(minutes=0)
    for search in search_grid(arms, TasksAndSeeds(tasks=tuple(tasks), seeds=(0,))):
        figures = asdict(estimate(search.arm.settings.model_copy(update={"task": search.task})))
        del figures["if_easy"]
        cost += StudyCost(searches=1, **figures)
    return cost


def restore_search_inputs(out: Path) -> None:
    """Tells the cache which files the study's earlier searches read. Call it before any `SearchSpec.folder`.

    Otherwise a study whose cache was deleted would not notice that one of those files has changed.
    """
    for folder in sorted(out.glob("searches/*/*")):
        restore_inputs(Layout.of_run(folder))


@contextmanager
def lock_study_folder(out: Path, kind: str) -> Iterator[None]:
    """Locks `out` for one study. Raises InputError if it is in use, or holds files that would be overwritten."""
    _refuse_to_overwrite(out, kind)
    with lock(out / ".lock", f"Another study is running in {out}. Wait for it, or give another --out."):
        (out / "searches").mkdir(exist_ok=True)
        yield


def _refuse_to_overwrite(out: Path, kind: str) -> None:
    preset_or_study = "climb.yaml" if kind == "ablate" else "best.yaml"
    published = [
        path for pattern in ("index.html", preset_or_study, "*.csv", "*.svg") for path in sorted(out.glob(pattern))
    ]
    begun = any(out.glob("searches/*/*/settings/runtime.json")) or (out / ".lock").exists()
    try:
        summary = read_json(out / "summary.json") if out.is_dir() else {}
    except DamagedFile:
        summary = {"study": kind} if begun and any(map(is_unedited, published)) else {}
    if summary.get("study") != kind:
        records = [out / "summary.json", *([] if begun else [out / "optuna.db"])]
        if file := first_occupied([*records, *(path for path in published if not is_unedited(path))]):
            raise InputError(f"{file} is not from a `{kind}`, which might overwrite it. Give another --out.")
    elif summary.get("format") == 1:
        adopt(published)
    refuse_edited(out)
