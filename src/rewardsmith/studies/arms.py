"""An arm is one configuration of a study, fitted to the study's budget of simulator steps."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.config.resolve import combine, possible_learners
from rewardsmith.config.rules import inactive
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import defaults
from rewardsmith.errors import InputError
from rewardsmith.records.base import digest
from rewardsmith.search.setup.estimate import estimate
from rewardsmith.search.setup.fit import fitted
from rewardsmith.search.setup.inputs import code_digests
from rewardsmith.search.setup.preflight import refuse_unfit
from rewardsmith.store.cache import Store
from rewardsmith.studies.spec import Study
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.train.keys import learner_digest

ROUNDS, CANDIDATES = "search.rounds", "search.candidates"
ROUNDING = 1.001
_MOST = 1000


@dataclass(frozen=True)
class Arm:
    name: str
    values: dict[str, Any]
    """What `run` is given, besides a task and a seed."""
    settings: Settings
    idle: dict[str, str]
    """Settings that cannot matter here, with the reason."""
    identity: str
    """A digest of the settings that decide its results. The preset's name is not among them."""

    @cached_property
    def code(self) -> str:
        """A digest of the code and prompts that it runs."""
        learners = [learner_digest(each.train.learner) for each in possible_learners(self.settings)]
        return digest(code_digests(self.settings), *learners)


def make_arm(study: Study, name: str, method: str, changes: Mapping[str, Any] | None = None) -> Arm:
    """The preset, then the study's settings, then `changes`. Whether they go together is not asked."""
    chosen = {"task": study.tasks[0], "method": method, **study.settings, **(changes or {})}
    preset = load_preset(method).choices
    shape = {ROUNDS: study.rounds, CANDIDATES: study.candidates}
    if "train.steps" not in preset:  # Setting it also keeps a preset's budget from following the task.
        shape["train.steps"] = defaults()["train.steps"]
    values = {key: size for key, size in shape.items() if key not in preset} | chosen
    settings = combine(values, name)
    if settings.search.budget == "published":
        values, settings = chosen, combine(chosen, name)
    elif study.match_budgets and estimate(settings).env_steps != budget(study):
        free = [key for key in (CANDIDATES, ROUNDS) if key not in chosen and key not in preset]
        # A chain can grow longer and remain the same method. A single shot cannot.
        if ROUNDS not in chosen and settings.search.rounds > 1:
            free.append(ROUNDS)
        for key in free:
            # Where a round shares one training, no number of candidates fills the budget.
            if (size := _most_within(budget(study), key, settings)) < _MOST:
                values = values | {key: size}
                settings = combine(values, name)
                break
    del values["task"]
    effective, idle = _without_idle(study, settings)
    decisive = effective.decisive() | {"generate.proposer": effective.proposer}
    return Arm(name, values, settings, idle, digest(decisive | dict.fromkeys(("task", "seed", "method"))))


def _most_within(steps: int, key: str, settings: Settings) -> int:
    """The largest `key` that `steps` pay for, and at least 1. With races and probes, cost is not in proportion."""

    def planned(size: int) -> int:
        search = settings.search.model_copy(update={key.removeprefix("search."): size})
        return estimate(settings.model_copy(update={"search": search})).env_steps

    # A share of `train.steps` is rounded, which must not cost a whole candidate.
    return max(1, bisect_right(range(1, _MOST + 1), steps * ROUNDING, key=planned))


def objection(arm: Arm, tasks: Iterable[str]) -> str | None:
    """Why it cannot run on all of `tasks`, if it cannot."""
    described = [describe(task, Store.default()) for task in tasks]
    try:
        possible_learners(arm.settings)
        for task in described:
            refuse_unfit(fitted(arm.settings, task, Store.default())[0], task)
    except InputError as error:
        return str(error)
    return None


def budget(study: Study) -> int:
    """The simulator steps for which one search may train."""
    return study.rounds * study.candidates * study.settings.get("train.steps", defaults()["train.steps"])


def _without_idle(study: Study, settings: Settings) -> tuple[Settings, dict[str, str]]:
    """Puts what cannot matter back to its default. That can make more idle: a tree's horizon goes with the tree."""
    idle: dict[str, str] = {}
    if all(load_task(task).measure != "success" for task in study.tasks):
        keys = ["train.gate_share", *(["verify.screen"] if settings.verify.screen != "alignment" else [])]
        idle = dict.fromkeys(keys, "no task has a success test")
    while True:
        idle = inactive(settings) | idle
        values = settings.flat()
        stray = [key for key in idle if values[key] != defaults()[key]]
        if not stray:
            return settings, idle
        tree = settings.model_dump()
        for section, name in (key.split(".") for key in stray):
            del tree[section][name]
        settings = Settings.model_validate(tree)
