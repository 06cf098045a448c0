"""Loads method presets: short YAML files of the settings in which a method differs from the defaults."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rewardsmith import plugins
from rewardsmith.config.files import place, read_yaml
from rewardsmith.config.values import Given, flatten
from rewardsmith.errors import InputError, nearest

PRESET_FORMAT = 1
_FOLDER = Path(__file__).parent / "presets"
_KEYS = ("format", "summary", "paper", "departures", "extends", "choices", "published")
_read_built_in = cache(read_yaml)
"""A study loads its method hundreds of times."""


@dataclass(frozen=True)
class Preset:
    name: str
    summary: str
    paper: str
    departures: tuple[str, ...]
    choices: dict[str, Given]
    published: dict[str, Given]
    """The paper's budget and constants, used with `search.budget` or `search.constants` set to `published`."""
    files: tuple[Path, ...]
    """The user's own files that it was read from."""


def preset_names() -> list[str]:
    return sorted({path.stem for path in _FOLDER.glob("*.yaml")} | set(plugins.names("presets")))


def load_preset(method: str, folder: Path = Path(), _extended_by: tuple[Path, ...] = ()) -> Preset:
    """A preset by name, or from a file whose path is relative to `folder`."""
    name, path, own = _find(method, folder)
    if path.resolve() in _extended_by:
        raise InputError(f"{path} extends itself. Remove one `extends`.")
    data = _read_built_in(path) if path.parent == _FOLDER else read_yaml(path)
    for key in data:
        if str(key).lower() not in _KEYS:
            hint = nearest(str(key), _KEYS)
            where = place(str(path), data, key)
            raise InputError(f"{where}: a preset has no key {key!r}; settings go under `choices`. {hint}")
    data = {key.lower(): value for key, value in data.items() if value is not None}
    if str(data.get("format", PRESET_FORMAT)) != str(PRESET_FORMAT):
        raise InputError(f"{path} has format {data['format']}, not {PRESET_FORMAT}. Upgrade rewardsmith.")
    base = Preset(name, "", "", (), {}, {}, ())
    if "extends" in data:
        base = load_preset(str(data["extends"]), path.parent, (*_extended_by, path.resolve()))
    groups = {}
    for group in ("choices", "published"):
        if not isinstance(data.get(group, {}), dict):
            raise InputError(f"{path}: `{group}` must hold indented `key: value` lines.")
        groups[group] = flatten(data.get(group, {}), str(path))
        for key in groups[group].keys() & {"task", "method", "seed"}:
            raise InputError(f"{groups[group][key].source}: a preset cannot set {key}. Remove that line.")
    departures = data.get("departures", [])
    return Preset(
        name=name,
        summary=str(data.get("summary", "")),
        paper=str(data.get("paper", base.paper)),
        departures=tuple(map(str, departures)) if isinstance(departures, list) else (str(departures),),
        choices=base.choices | groups["choices"],
        published=base.published | groups["published"],
        files=(*base.files, path) if own else base.files,
    )


def _find(method: str, folder: Path) -> tuple[str, Path, bool]:
    if method.lower().endswith((".yaml", ".yml")):
        return method, folder / Path(method).expanduser(), True
    name = method.strip().lower().replace("_", "-")
    if name not in preset_names():
        hint = nearest(name, preset_names())
        raise InputError(f"There is no method {method!r}. {hint} `rewardsmith methods` lists them.")
    built_in = _FOLDER / f"{name}.yaml"
    return name, built_in if built_in.exists() else Path(plugins.load("presets", name)), False
