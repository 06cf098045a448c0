"""The options of an external trainer, which are passed to it as keyword arguments, and the checks on them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Self

from pydantic.dataclasses import dataclass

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
