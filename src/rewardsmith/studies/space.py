"""The design choices of a climb or an ablation. Each is one setting, or a group that changes together."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rewardsmith.config.resolve import combine
from rewardsmith.config.settings import RUNTIME
from rewardsmith.config.values import flatten
from rewardsmith.errors import InputError
from rewardsmith.studies.spec import SMALL_BUDGET, Study

# A choice among these would change the yardstick, or nothing.
_NOT_CHOICES = (
    *("task", "method", "seed", "search.budget", "search.guidance", "report.", "requests.", "caps."),
    *RUNTIME,
    *SMALL_BUDGET,
)


@dataclass(frozen=True)
class Choice:
    name: str
    options: dict[str, dict[str, Any]]
    """The settings of each option, by its label."""

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(key for option in self.options.values() for key in option))

    def label(self, option: Mapping[str, Any]) -> str:
        if list(option) == [self.name]:
            return shown(option[self.name])
        return ", ".join(f"{key}={shown(value)}" for key, value in option.items()) or "unchanged"


def shown(value: Any) -> str:
    """A setting's value as it would be typed."""
    return value if isinstance(value, str) else json.dumps(value)


def read_choices(study: Study, written: Mapping[str, list[Any]]) -> tuple[list[Choice], list[str]]:
    """The choices that the study's fixed settings leave open, and a note on each of the others."""
    choices: list[Choice] = []
    notes = []
    for name, options in written.items():
        source = f"choice {name!r}"
        if None in options:
            raise InputError(f"{source}: null is not a value. Write out the value that you mean.")
        if not any(isinstance(option, Mapping) for option in options):
            name = next(iter(flatten({name: ""}, source)))
            options = [{name: option} for option in options]
        elif not all(isinstance(option, Mapping) for option in options):
            raise InputError(f"{source}: give only values, or only groups such as {{search.rounds: 2}}.")
        choice = Choice(name, {})
        for option in options:
            given = {key: entry.value for key, entry in flatten(option, source).items()}
            for key in given:
                if key.startswith(_NOT_CHOICES):
                    raise InputError(f"{source}: {key} must be the same in every search. Put it in `settings`.")
            clean = combine(given, source).flat()
            settings = {key: clean[key] for key in given}
            choice.options[choice.label(settings)] = settings
        for other in choices:
            for key in sorted(set(choice.keys) & set(other.keys)):
                raise InputError(f"{source}: {key} is also in choice {other.name!r}. Make them one group.")
        if fixed := [key for key in choice.keys if key in study.settings]:
            notes.append(f"{name} is left out: {fixed[0]} is fixed for every search.")
        else:
            choices.append(choice)
    return choices, notes
