"""Reads a study: the defaults, then its file, then the user's values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from rewardsmith.config.files import place, read_yaml
from rewardsmith.config.resolve import combine
from rewardsmith.config.values import Given, defaults, flatten
from rewardsmith.errors import InputError, nearest
from rewardsmith.studies.spec import SMALL_BUDGET, STUDY_FORMAT, ClimbStudy, Study
from rewardsmith.tasks.loading.catalog import task_ref
from rewardsmith.tasks.suite_python import name_interpreter

S = TypeVar("S", bound=Study)

_OWN = "-S"
_METHOD_KEYS = ("start", "methods", "baselines")
_NAMING_FILES = ("tasks", "held_out.tasks", "rivals", *_METHOD_KEYS)
_SHAPE = {"search.rounds": "rounds", "search.candidates": "candidates"}


def load_study(kind: type[S], file: Path | str | None = None, values: Mapping[str, Any] | None = None) -> S:
    """`values` may hold the study's own keys and settings alike. Raises InputError."""
    given = _from_file(kind, Path(file)) if file is not None else {}
    settings = {key: Given(value, "default") for key, value in SMALL_BUDGET.items()}
    for layer in (given.copy(), _from_values(kind, values or {})):
        fixed = layer.pop("settings", Given({}, "")).value
        settings |= fixed
        given |= layer | {name: fixed[key] for key, name in _SHAPE.items() if key in fixed}
    given["settings"] = Given({key: _checked(key, entry) for key, entry in settings.items()}, "settings")
    name_interpreter(given["settings"].value.get("suite_python"))
    for key in given.keys() & {"tasks", "held_out.tasks"}:
        names = given[key].value
        if isinstance(names := [names] if isinstance(names, str) else names, list | tuple):
            given[key] = Given([task_ref(str(name)).name for name in names], given[key].source)
    if issubclass(kind, ClimbStudy):
        _keep_held_out_unseen(given)
    return _validate(kind, given)


def _checked(key: str, given: Given) -> Any:
    return combine({key: given.value}, given.source).flat().get(key, str(given.value))


def _keys(kind: type[Study]) -> list[str]:
    held_out = ["held_out.tasks", "held_out.seeds"] if issubclass(kind, ClimbStudy) else []
    return [*kind.model_fields, *held_out]


def _split(kind: type[Study], data: Mapping[Any, Any], source: str) -> tuple[dict[str, Given], dict[Any, Any]]:
    """The study's own keys, with `settings` by dotted key, and whatever else `data` holds."""
    own: dict[str, Given] = {}
    rest = {}
    for written, value in data.items():
        key, where = str(written).strip().lower().replace("-", "_"), place(source, data, written)
        if key not in _keys(kind):
            rest[written] = value
        elif value is None:
            continue
        elif key not in ("settings", "held_out"):
            own[key] = Given(value, where)
        elif not isinstance(value, Mapping):
            raise InputError(f"{where}: `{key}` must hold indented `key: value` lines.")
        elif key == "held_out":
            for name, item in value.items():
                if item is not None:
                    own[f"{key}.{name}"] = Given(item, place(source, value, name))
        else:
            own[key] = Given(flatten(value, source), where)
            for varied in own[key].value.keys() & {"task", "method", "seed"}:
                where, instead = own[key].value[varied].source, _instead(kind)[varied]
                raise InputError(f"{where}: a study sets {varied} with its own `{instead}`. Use that.")
    return own, rest


def _instead(kind: type[Study]) -> dict[str, str]:
    method = next(key for key in _METHOD_KEYS if key in kind.model_fields)
    return {"task": "tasks", "seed": "seeds", "method": method}


def _from_file(kind: type[Study], path: Path) -> dict[str, Given]:
    if not (data := read_yaml(path)):
        raise InputError(f"{path} is empty. Fill it in, or name no file for the default study.")
    if str(version := data.get("format") or STUDY_FORMAT) != str(STUDY_FORMAT):
        raise InputError(f"{path} has format {version}, not {STUDY_FORMAT}. Upgrade rewardsmith.")
    own, rest = _split(kind, data, str(path))
    for key in (key for key in rest if key != "format"):
        hint = _instead(kind).get(key)
        hint = f"Use `{hint}`." if hint else nearest(str(key), _keys(kind))
        where = place(str(path), data, key)
        raise InputError(f"{where}: this study has no key {key!r}; settings go under `settings`. {hint}")

    def beside(name: Any) -> Any:
        if isinstance(name, list):
            return [beside(item) for item in name]
        is_file = isinstance(name, str) and name.lower().endswith((".py", ".yaml", ".yml"))
        return str(path.parent / Path(name).expanduser()) if is_file else name

    return own | {key: Given(beside(own[key].value), own[key].source) for key in own.keys() & _NAMING_FILES}


def _from_values(kind: type[Study], values: Mapping[str, Any]) -> dict[str, Given]:
    own, rest = _split(kind, values, _OWN)
    sections = {key.split(".")[0] for key in defaults()}
    for key in (str(key).strip().lower() for key in rest):
        if key.split(".")[0] not in sections:
            hint = nearest(key, [*_keys(kind), *defaults()])
            raise InputError(f"{_OWN}: there is no setting or study key {key!r}. {hint}")
    fixed = own.pop("settings", Given({}, "")).value | flatten(rest, _OWN)
    narrowed = {name: fixed.pop(key) for key, name in _instead(kind).items() if key in fixed}
    for name in narrowed.keys() & own.keys():
        raise InputError(f"{_OWN}: `{name}` is set twice, once by its singular. Keep one.")
    return own | narrowed | {"settings": Given(fixed, _OWN)}


def _keep_held_out_unseen(given: dict[str, Given]) -> None:
    """A task or seed that the user moves into the climb is no longer held out."""
    default = ClimbStudy()
    for kind in ("tasks", "seeds"):
        unseen = given.setdefault(f"held_out.{kind}", Given(getattr(default.held_out, kind), "default"))
        seen = given.get(kind)
        if seen and unseen.source != _OWN and (seen.source == _OWN or unseen.source == "default"):
            moved, held = (v if isinstance(v, list | tuple) else [v] for v in (seen.value, unseen.value))
            left = [item for item in held if item not in moved]
            if held and not left and kind == "tasks":
                left = [task for task in default.tasks if task not in moved][:1]
            given[f"held_out.{kind}"] = Given(left, unseen.source)


def _validate(kind: type[S], given: dict[str, Given]) -> S:
    tree: dict[str, Any] = {}
    for key, entry in given.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = entry.value
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"]))
        source = next((e.source for key, e in given.items() if f"{path}.".startswith(f"{key}.")), "study")
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{source}: {path}{': ' if path else ''}{reason[0].lower()}{reason[1:]}.") from None
