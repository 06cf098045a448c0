"""Turns the settings that a user wrote, in `params.yaml` or after `-S`, into values by dotted key."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rewardsmith.config.credentials import JUDGE_KEY, MODEL_KEY, holds_key, mask_keys
from rewardsmith.config.files import place, read_text, read_yaml, refuse_oversized_yaml
from rewardsmith.config.settings import FREE, OPTIONS, Settings
from rewardsmith.errors import InputError, nearest

PARAMS_FILE = Path("params.yaml")
GUIDANCE = "search.guidance"
_TEXT = ("task", "method", "model.name", "judge.name", "requests.folder")
_COMMANDS = ("model.command", "judge.command")
_WITHIN_FREE = tuple(f"{group}." for group in FREE)
USUAL_FREE = {OPTIONS: ("learning_rate", "gamma", "action_repeat")} | dict.fromkeys(FREE[:2], ("reasoning_effort",))


class Given(NamedTuple):
    """A setting's value, and where it was written, for error messages."""

    value: Any
    source: str


@cache
def defaults() -> dict[str, Any]:
    """Every setting's default, by dotted key."""
    return Settings().flat()


def meaning(key: str) -> str:
    """What a setting does, as the manual describes it. Empty for a free key, such as a learner's option."""
    section: Any = Settings
    *groups, name = key.split(".")
    for group in groups:
        section = section.model_fields[group].annotation
        if not hasattr(section, "model_fields"):
            return ""
    field = section.model_fields.get(name)
    return " ".join(field.description.split()) if field and field.description else ""


def _known() -> list[str]:
    return [*defaults(), *(f"{group}.{name}" for group, names in USUAL_FREE.items() for name in names)]


def _spelt(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def flatten(mapping: Mapping[Any, Any], source: str, prefix: str = "") -> dict[str, Given]:
    """Nested or dotted settings by dotted key. A null means "inherit", and is left out.

    Raises InputError for an unknown or repeated key, and for a value that holds an API key.
    """
    found: dict[str, Given] = {}
    for written, value in mapping.items():
        key, where = prefix + _spelt(written), place(source, mapping, written)
        if isinstance(value, Given):
            value, where = value
        if value is None:  # Also for an unknown key: an older project may list a setting that has been removed.
            continue
        is_section = key in FREE or any(known.startswith(f"{key}.") for known in defaults())
        if not is_section and (holds_key(key, value) or key.endswith(("model.api_key", "judge.api_key"))):
            raise InputError(
                f"{where}: {key} seems to hold a key or a password, and settings are stored with the search. "
                f"Put a server's key in {MODEL_KEY} or {JUDGE_KEY}. A command can read a variable of its own."
            )
        if not (is_section or key in defaults() or key.rpartition(".")[0] == GUIDANCE or key.startswith(_WITHIN_FREE)):
            hint = nearest(key, [known for known in _known() if known.endswith("." + key.split(".")[-1])] or _known())
            raise InputError(f"{where}: there is no setting {mask_keys(key)!r}. {hint}")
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


def project_values(overrides: Mapping[Any, Any] | None = None) -> dict[str, Given]:
    """The settings of the working folder's `params.yaml`, if it has one, with `overrides` on top.

    As with `dvc exp run -S`, an override of null removes the file's value. A `params.yaml` that belongs to
    someone else's DVC pipeline is not read.
    """
    pipeline = PARAMS_FILE.with_name("dvc.yaml")
    is_foreign = pipeline.is_file() and "stages/configure.py" not in read_text(pipeline)
    saved = {}
    if PARAMS_FILE.is_file() and not is_foreign:
        if not (written := read_yaml(PARAMS_FILE)):
            raise InputError(f"{PARAMS_FILE} is empty. Name at least a `task` in it, or delete it.")
        saved = flatten(written, str(PARAMS_FILE))
    removed = tuple(f"{key}." for key in _null_keys(overrides or {}))
    kept = {key: given for key, given in saved.items() if not f"{key}.".startswith(removed)}
    return kept | flatten(overrides or {}, "settings")


def _null_keys(mapping: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    for written, value in mapping.items():
        if value is None:
            yield prefix + _spelt(written)
        elif isinstance(value, Mapping):
            yield from _null_keys(value, f"{prefix}{_spelt(written)}.")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`key=value` words as a mapping. Values are read as YAML, so that numbers and lists work.

    >>> parse_assignments(["train.steps=1e5", "model.name=llama3:8b"])
    {'train.steps': 100000.0, 'model.name': 'llama3:8b'}
    """
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"-S {mask_keys(assignment)}: write it as key=value, such as -S search.rounds=2.")
        if _spelt(key) in map(_spelt, values):
            raise InputError(f"{key} is given twice. Keep one.")
        values[key] = _parse_value(_spelt(key), text)
    return values


def _parse_value(key: str, text: str) -> Any:
    # YAML would cut sentences, names and paths at ": " or " #", and read the name 3.10 as 3.1.
    is_text = key.startswith(f"{GUIDANCE}.") or key in _TEXT or (key in _COMMANDS and not text.startswith("["))
    if is_text and text not in ("null", ""):
        return text
    try:
        refuse_oversized_yaml(text, f"-S {key}")
        return YAML(typ="safe").load(text)
    except (YAMLError, ValueError, LookupError, TypeError, AttributeError):
        return text
