"""The options of an external trainer, which are passed to it as keyword arguments, and the checks on them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from math import ceil
from typing import Any, Self

from pydantic.dataclasses import dataclass

from rewardsmith.config.settings import Settings
from rewardsmith.errors import InputError, nearest
from rewardsmith.train.learners.options import TYPED, LearnerOptions

_ENVIRONMENT_OPTIONS = ("action_repeat", "episode_steps", "num_envs")


@dataclass(frozen=True, config=TYPED)
class ExternalOptions(LearnerOptions):
    arguments: dict[str, Any] = field(default_factory=dict)
    """For the trainer: all of `train.options` but those that shape its environment, such as `action_repeat`."""

    @classmethod
    def check(cls, given: Mapping[str, Any], learner: str) -> None:
        LearnerOptions.check({name: given[name] for name in (*_ENVIRONMENT_OPTIONS, "gamma") if name in given}, learner)
        if given.get("num_envs", 1) != 1:
            raise InputError(f"{learner} is handed one environment. Unset train.options.num_envs.")

    def changed(self, given: Mapping[str, Any]) -> Self:
        arguments = self.arguments | {name: value for name, value in given.items() if name not in _ENVIRONMENT_OPTIONS}
        return super().changed({**given, "arguments": arguments})


def refuse_unknown(given: Mapping[str, Any], learner: str, function: Callable[..., Any], *supplied: str) -> None:
    """Raises InputError for an option that `function` does not take, or one of those `supplied` by rewardsmith."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    known = [name for name in (*parameters, *_ENVIRONMENT_OPTIONS) if name not in supplied]
    for name in given:
        if name in supplied or not (takes_any or name in known):
            raise InputError(f"train.options.{name}: `{learner}` has no such option. {nearest(name, known)}")


def shortest_training(settings: Settings) -> tuple[int, str]:
    """The fewest simulator steps that the settings give a training from scratch, and the setting that says so."""
    train = settings.train
    steps, setting = train.steps, "train.steps"
    if train.probe_share < 1:
        steps, setting = max(1, round(steps * train.probe_share)), "train.steps times train.probe_share"
    if settings.report.steps and settings.report.steps < steps:
        return settings.report.steps, "report.steps"
    return steps, setting


def refuse_too_short(settings: Settings, action_repeat: int, first_update: int, options: str) -> None:
    """Raises InputError if a training would end before agent step `first_update`, which `options` decide."""
    steps, setting = shortest_training(settings)
    if ceil(steps / action_repeat) >= first_update:
        return
    repeat = f" at action_repeat={action_repeat}" if action_repeat > 1 else ""
    raise InputError(
        f"{settings.train.learner} would make no update: with {options}, its first comes after "
        f"{first_update * action_repeat:,} simulator steps{repeat}, but {setting} is {steps:,}. "
        "Train for several times that many steps, or lower those train.options."
    )
