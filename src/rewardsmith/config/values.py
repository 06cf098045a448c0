"""Turns what a user wrote, in a file or after -S, into values by dotted key."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rewardsmith.config.files import place
from rewardsmith.config.settings import FREE, OPTIONS, Settings
from rewardsmith.errors import InputError, nearest

GUIDANCE = "search.guidance"
_TEXT = ("task", "method", "model.name", "judge.name", "requests.folder")
_COMMANDS = ("model.command", "judge.command")
_WITHIN_FREE = tuple(f"{group}." for group in FREE)
USUAL_FREE = {OPTIONS: ("learning_rate", "gamma", "action_repeat")} | dict.fromkeys(FREE[:2], ("reasoning_effort",))


class Given(NamedTuple):
    value: Any
    source: str


@cache
def defaults() -> dict[str, Any]:
    return Settings().flat()


def _known() -> list[str]:
    return [*defaults(), *(f"{group}.{name}" for group, names in USUAL_FREE.items() for name in names)]


def flatten(mapping: Mapping[Any, Any], source: str, prefix: str = "") -> dict[str, Given]:
    """Nested or dotted keys as dotted ones. A null means "inherit", and is left out."""
    found: dict[str, Given] = {}
    for written, value in mapping.items():
        key = prefix + str(written).strip().lower().replace("-", "_")
        where = place(source, mapping, written)
        is_section = key in FREE or any(known.startswith(f"{key}.") for known in defaults())
        if not (is_section or key in defaults() or key.rpartition(".")[0] == GUIDANCE or key.startswith(_WITHIN_FREE)):
            hint = nearest(key, [known for known in _known() if known.endswith("." + key.split(".")[-1])] or _known())
            raise InputError(f"{where}: there is no setting {key!r}. {hint}")
        if value is None:
            continue
        if not (is_section or key == GUIDANCE):
            entries = {key: Given(value, where)}
        elif isinstance(value, Mapping):
            entries = flatten(value, source, f"{key}.")
        elif key == GUIDANCE:
            raise InputError(f"{where}: say from which round the guidance holds, as in {GUIDANCE}.3=...")
        else:
            example = next(known for known in _known() if known.startswith(f"{key}."))
            raise InputError(f"{where}: {key!r} is a group of settings. Set one of them, such as {example}.")
        for twice in entries.keys() & found.keys():
            raise InputError(f"{where}: {twice} is already set ({found[twice].source}). Keep one.")
        found |= entries
    return found


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` words as a mapping. Values are read as YAML, so that numbers and lists work.

    >>> parse_assignments(["train.steps=1e5", "model.name=llama3:8b"])
    {'train.steps': 100000.0, 'model.name': 'llama3:8b'}
    """
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"-S {assignment}: write it as key=value, such as -S search.rounds=2.")
        # YAML would cut sentences, names and paths at ": " or " #", and read the name 3.10 as 3.1.
        is_text = key.lower().startswith(f"{GUIDANCE}.") or key.lower() in _TEXT
        is_text |= key.lower() in _COMMANDS and not text.startswith("[")
        try:
            values[key] = text if is_text and text not in ("null", "") else YAML(typ="safe").load(text)
        except (YAMLError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            values[key] = text
    return values
