"""The options of a trainer that declares none: they are handed to it by name."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, Self

from pydantic.dataclasses import dataclass

from rewardsmith.errors import InputError, nearest
from rewardsmith.train.learners.options import TYPED, LearnerOptions

_OURS = ("action_repeat", "episode_steps", "num_envs")


@dataclass(frozen=True, config=TYPED)
class Passed(LearnerOptions):
    arguments: dict[str, Any] = field(default_factory=dict)
    """All but `action_repeat` and `episode_steps`, which shape its environment."""

    @classmethod
    def check(cls, given: Mapping[str, Any], learner: str) -> None:
        LearnerOptions.check({name: given[name] for name in (*_OURS, "gamma") if name in given}, learner)
        if given.get("num_envs", 1) != 1:
            raise InputError(f"{learner} is handed one environment. Unset train.options.num_envs.")

    def changed(self, given: Mapping[str, Any]) -> Self:
        arguments = self.arguments | {name: value for name, value in given.items() if name not in _OURS}
        return super().changed({**given, "arguments": arguments})


def refuse_unknown(given: Mapping[str, Any], learner: str, function: Callable[..., Any], *supplied: str) -> None:
    """Raises InputError for an option that `function` does not take, or that is `supplied` to it."""
    parameters = inspect.signature(function).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    known = [name for name in (*parameters, *_OURS) if name not in supplied]
    for name in given:
        if name in supplied or not (takes_any or name in known):
            raise InputError(f"train.options.{name}: `{learner}` has no such option. {nearest(name, known)}")
