"""Reads the files that people type."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from rewardsmith.errors import InputError

MAX_FILE_BYTES = 1_000_000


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
    """A YAML file's mapping. It remembers its lines for `place`."""
    text = read_text(path)
    try:
        data = YAML().load(text)
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"{path}, line {mark.line + 1}" if mark else path
        odd = mark and {"\t", "\xa0"} & set("".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]))
        fix = "Use plain spaces, not tabs or no-break spaces." if odd else "Mend the YAML there."
        raise InputError(f"{where}: {problem}. {fix}") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} holds a value that YAML cannot read ({error}). Put it in quotes.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Flatten it.") from None
    if data is not None and not isinstance(data, dict):
        raise InputError(f"{path} must hold `key: value` lines, with a space after each colon.")
    seen: dict[str, Any] = {}
    for key in data or {}:
        if (first := seen.setdefault(str(key).lower(), key)) is not key:
            raise InputError(f"{place(str(path), data, key)}: {key} is already set, as {first}. Keep one.")
    return data or {}


def place(source: str, mapping: Any, key: Any) -> str:
    """Where `key` was written: the source, and its line if the mapping came from `read_yaml`."""
    lines = getattr(getattr(mapping, "lc", None), "data", None) or {}
    return f"{source}, line {lines[key][0] + 1}" if key in lines else source
