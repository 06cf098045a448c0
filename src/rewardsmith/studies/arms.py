"""An arm is one configuration of a study, fitted to the study's budget of simulator steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rewardsmith.config.methods import load_preset
from rewardsmith.config.resolve import combine
from rewardsmith.config.rules import inactive
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import defaults
from rewardsmith.records.base import digest
from rewardsmith.search.estimate import estimate
from rewardsmith.studies.spec import Study
from rewardsmith.tasks.catalog import load_task

ROUNDS, CANDIDATES = "search.rounds", "search.candidates"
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


def make_arm(study: Study, name: str, method: str, changes: Mapping[str, Any] | None = None) -> Arm:
    """The preset, then the study's settings, then `changes`. Whether they go together is not asked."""
    chosen = {"task": study.tasks[0], "method": method, **study.settings, **(changes or {})}
    preset = load_preset(method).choices
    shape = {ROUNDS: study.rounds, CANDIDATES: study.candidates}
    values = {key: size for key, size in shape.items() if key not in preset} | chosen
    settings = combine(values, name)
    if settings.search.budget == "published":
        values, settings = chosen, combine(chosen, name)
    elif study.match_budgets and (planned := estimate(settings).env_steps) != budget(study):
        free = [key for key in (CANDIDATES, ROUNDS) if key not in chosen and key not in preset]
        # A chain can grow longer and remain the same method. A single shot cannot.
        if not free and ROUNDS not in chosen and settings.search.rounds > 1:
            free = [ROUNDS]
        if free and planned:
            size = settings.flat()[free[0]] * budget(study) / planned
            values = values | {free[0]: min(_MOST, max(1, int(size + 1e-3)))}
            settings = combine(values, name)
    del values["task"]
    effective, idle = _without_idle(study, settings)
    decisive = effective.decisive() | {"generate.proposer": effective.proposer}
    return Arm(name, values, settings, idle, digest(decisive | dict.fromkeys(("task", "seed", "method"))))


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
