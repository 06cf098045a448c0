"""Reads the text and YAML files that users write, with errors that name the file, the line and the fix."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from rewardsmith.config.credentials import mask_keys
from rewardsmith.errors import InputError

MAX_FILE_BYTES = 1_000_000
MAX_YAML_VALUES = 20_000
MAX_YAML_DEPTH = 50


@dataclass
class _Size:
    """The size of a YAML node with its aliases written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0

    def add(self, child: "_Size") -> None:
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


def read_text(path: Path) -> str:
    """A UTF-8 file's text, without a byte-order mark and with plain line ends."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES:,} bytes. Shorten it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def read_yaml(path: Path) -> dict[Any, Any]:
    """A YAML file's mapping. It keeps its line numbers, which `place` reports."""
    text = read_text(path)
    try:
        refuse_oversized_yaml(text, str(path))
        data = YAML().load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"{path}, line {mark.line + 1}" if mark else path
        odd = mark and {"\t", "\xa0"} & set("".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]))
        fix = "Use plain spaces, not tabs or no-break spaces." if odd else "Fix the YAML there."
        raise InputError(mask_keys(f"{where}: {problem}. {fix}")) from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} holds a value that YAML cannot read ({error}). Put it in quotes.") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path} must hold `key: value` lines, with a space after each colon.")
    seen: dict[str, Any] = {}
    for key in data or {}:
        if (first := seen.setdefault(str(key).lower(), key)) is not key:
            raise InputError(f"{place(str(path), data, key)}: {key} is already set, as {first}. Keep one.")
    return data or {}


def refuse_oversized_yaml(text: str, source: str) -> None:
    """Raises InputError if the YAML would be too large or too deep with its aliases written out.

    Ten lines of aliases can stand for a billion values, so the size is added up from the parser's events.
    """
    anchored: dict[str | None, _Size | None] = {}  # None while the anchor's own list or mapping is still open.
    document = _Size()
    open_nodes: list[tuple[str | None, _Size]] = [(None, document)]
    for event in YAML().parse(text):
        where = f"{source}, line {event.start_mark.line + 1}"
        if isinstance(event, events.CollectionStartEvent):
            anchored[event.anchor] = None
            open_nodes.append((event.anchor, _Size()))
            size = _Size(values=0)
        elif isinstance(event, events.CollectionEndEvent):
            anchor, size = open_nodes.pop()
            anchored[anchor] = size
        elif isinstance(event, events.ScalarEvent):
            size = anchored[event.anchor] = _Size(characters=len(event.value))
        elif isinstance(event, events.AliasEvent):
            if (aliased := anchored.get(event.anchor, _Size())) is None:
                raise InputError(f"{where}: the alias *{event.anchor} contains itself. Write its value out.")
            size = aliased
        else:
            continue
        parent = open_nodes[-1][1]
        parent.add(size)
        if parent.values > MAX_YAML_VALUES or parent.characters > MAX_FILE_BYTES:
            raise InputError(
                f"{where}: with its aliases written out, the YAML passes {MAX_YAML_VALUES:,} values or "
                f"{MAX_FILE_BYTES:,} characters. Use fewer aliases, or shorten it."
            )
        if len(open_nodes) + size.depth > MAX_YAML_DEPTH:
            raise InputError(f"{where}: the YAML is nested too deeply. Flatten it.")


def place(source: str, mapping: Any, key: Any) -> str:
    """Where `key` was written: the source, and its line if the mapping came from `read_yaml`."""
    lines = getattr(getattr(mapping, "lc", None), "data", None) or {}
    return f"{source}, line {lines[key][0] + 1}" if key in lines else source
