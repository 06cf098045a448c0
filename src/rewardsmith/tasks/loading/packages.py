"""Tells whether a package has changed: by its version, and by any file edited since it was installed."""

import csv
import hashlib
import os
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from rewardsmith.records.base import digest
from rewardsmith.tasks.loading.reads import ABSENT, file_digest

_CHECKOUT_FILES = (".py", ".so", ".xml", ".urdf")
"""The code and models of a package that is not installed. Its other files count when they are read."""


@cache
def package_version(module: str) -> str:
    """The version of the distribution that holds a top-level module, or "" if none does."""
    try:
        return metadata.version(module)
    except metadata.PackageNotFoundError:
        # Slow, and needed only where a distribution is named unlike its module.
        return ",".join(sorted(metadata.version(name) for name in _distributions().get(module, ())))


_distributions = cache(metadata.packages_distributions)


def package_digest(module: str) -> str:
    """`module` is a top-level name, or the path of a package in another interpreter. Nothing is imported."""
    places = [Path(module)] if "/" in module else _places(module)
    return digest([_place_digest(place) for place in places]) if places else ABSENT


def _places(module: str) -> list[Path]:
    try:
        spec = find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec and spec.submodule_search_locations:
        return [Path(place) for place in spec.submodule_search_locations]
    return [Path(str(spec.origin))] if spec and spec.has_location else []


def _place_digest(place: Path) -> str:
    site, module = place.parent, place.name.partition(".")[0]
    if site.name in ("site-packages", "dist-packages") and (records := _records(site, module)):
        return digest([(record.parent.name, dict(_edited_files(record, module))) for record in records])
    files = [place] if place.is_file() else sorted(_checkout_files(place))
    return digest({str(path.relative_to(site)): file_digest(str(path)) for path in files})


def _records(site: Path, module: str) -> list[Path]:
    """The installer's lists of files, for the distributions that hold the module."""
    records = sorted(site.glob("*.dist-info/RECORD"))
    named = [record for record in records if record.parent.name.lower().startswith(f"{module.lower()}-")]
    return named or [record for record in records if module in _top_level_names(record)]


@cache
def _top_level_names(record: Path) -> set[str]:
    return {line.partition("/")[0].partition(".")[0] for line in record.read_text(errors="replace").splitlines()}


def _edited_files(record: Path, module: str) -> Iterator[tuple[str, str]]:
    """An installer writes its list last, so only a newer file needs to be compared with the hash in that list."""
    site, installed_at = record.parents[1], record.stat().st_mtime_ns
    for row in csv.reader(record.read_text(errors="replace").splitlines()):
        if len(row) < 2 or not row[1] or row[0].endswith(".pyc") or not row[0].startswith(module):
            continue
        try:
            if os.stat(f"{site}/{row[0]}").st_mtime_ns >= installed_at:  # noqa: PTH116
                hashed = hashlib.sha256((site / row[0]).read_bytes())
                if row[1] != "sha256=" + urlsafe_b64encode(hashed.digest()).decode().rstrip("="):
                    yield row[0], hashed.hexdigest()
        except OSError:
            yield row[0], ABSENT


def _checkout_files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names if name.endswith(_CHECKOUT_FILES))
