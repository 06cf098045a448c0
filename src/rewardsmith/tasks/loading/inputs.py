"""Turns what a task or plug-in has read into its fingerprint, and checks that those inputs stay as they were.

A fingerprint is needed before the work, but a task may first open a file late in a training. So there are two parts:

- The *base* covers the code, and what is read while the file is imported and one environment is built.
- Any *late* input is noted in the cache with its first value, before a result that depends on it is stored. It enters
  the fingerprint only while it has another value. Finding one therefore invalidates nothing, and changing it does.

A package counts by its version, and by any file edited since it was installed.
"""

import csv
import hashlib
import logging
import os
import sys
import tempfile
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from rewardsmith.records.base import Stored, digest
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading import pinning
from rewardsmith.tasks.loading.pinning import Inputs
from rewardsmith.tasks.loading.reads import ABSENT, Recorder, file_digest, variable_digest
from rewardsmith.tasks.sources import TaskSources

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


log = logging.getLogger(__name__)

OUTSIDE_VERSION = "REWARDSMITH_SIMULATOR_VERSION"
"""The variable in which a user vouches for a program or server that the task depends on."""
HISTORY = "inputs"
_EXACT_KINDS = ("file:", "variable:", "package:")
"""A change to one of these stops a running command. The other kinds also match logs and folders that grow."""


class LateInputs(Stored):
    """The late inputs of one base."""

    first: dict[str, tuple[str, ...]] = {}
    """Each one's value when it was first read. It has several if two caches that disagreed were merged."""
    written: tuple[str, ...] = ()
    """The paths among them that the code writes itself."""

    @staticmethod
    def load(base: str) -> "LateInputs":
        """Each addition is a file of its own, so processes need no lock. A damaged one counts as a changed input."""
        store, history = Store.default(), LateInputs()
        for path in sorted((store.root / HISTORY / base).glob("*.json")):
            part = store.get_record(f"{HISTORY}/{base}", path.stem, LateInputs)
            history = history.merged(part or LateInputs(first={f"damaged:{path.stem}": ()}))
        return history

    def save(self, base: str) -> None:
        Store.default().put_record(f"{HISTORY}/{base}", digest(self), self)

    def merged(self, other: "LateInputs") -> "LateInputs":
        names = sorted({*self.first, *other.first})
        first = {name: tuple(sorted({*self.first.get(name, ()), *other.first.get(name, ())})) for name in names}
        return LateInputs(first=first, written=tuple(sorted({*self.written, *other.written})))

    def inputs(self) -> list[str]:
        """Without the paths that the code only names in order to write them."""
        outputs = {f"named:{path}" for path in self.written}
        return [name for name in self.first if name not in outputs]


@dataclass
class Tracked:
    """A task, trainer file or plug-in package that this process has loaded, with all that it has read since."""

    recorder: Recorder
    sources: TaskSources | None = None
    early: dict[str, list[str]] = field(default_factory=dict)
    """By task name, the inputs of its base."""
    command: str = ""
    """The last command that found it up to date."""
    search_path: list[str] = field(default_factory=list)

    @cached_property
    def journal(self) -> IO[bytes]:
        """Where another interpreter reports its reads."""
        return tempfile.NamedTemporaryFile(prefix="rewardsmith-reads-")

    def reads(self) -> dict[str, str]:
        """Each input and its value when it was read. The source files are left out, since comments do not count."""
        recorder = self.recorder
        if "journal" in vars(self):
            recorder.take_up(self.journal.name)
        paths = [name for path, _ in self.sources.files() for name in recorder.spellings(path)] if self.sources else []
        own = {f"{kind}:{path}" for path in paths for kind in ("file", "named")}
        reads = {name: value for name, value in recorder.reads.copy().items() if name not in own}
        live = ("variable:", "package:", "outside:")
        return {name: self.value(name) if name.startswith(live) else value for name, value in sorted(reads.items())}

    def value(self, name: str) -> str:
        """An input's digest now."""
        kind, _, rest = name.partition(":")
        if kind == "variable":
            return variable_digest(rest, pinning.command().variables)
        if kind == "package":
            return _package_digest(rest, pinning.command().id)
        if kind == "outside":
            command = pinning.command()
            return digest(command.variables.get(OUTSIDE_VERSION) or command.id)
        return self.recorder.value(name)

    def is_stale(self) -> bool:
        """Whether its modules may hold something that has changed since they read it."""
        self.reads()
        recorder = self.recorder
        moved = recorder.working_folder != str(Path.cwd()) or not set(sys.path) <= set(self.search_path or sys.path)
        return moved or any(recorder.value(name) != value for name, value in recorder.reads.copy().items())

    def imported_packages(self) -> set[str]:
        """The top-level names of the user's modules that it imported."""
        files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in sys.modules.copy().items()}
        return {name.partition(".")[0] for name, file in files.items() if file in self.recorder.imported}

    def unload(self) -> None:
        """Makes Python import those modules anew, which repeats their reads."""
        self.recorder.stop()
        packages = self.imported_packages()
        for name in list(sys.modules):
            if name.partition(".")[0] in packages:
                del sys.modules[name]


def package_inputs(packages: Iterable[str]) -> dict[str, str]:
    return {f"package:{package}": _package_digest(package, pinning.command().id) for package in sorted(packages)}


@lru_cache(1024)
def _package_digest(module: str, command: str) -> str:
    return package_digest(module)


TRACKED: dict[str, Tracked] = {}
"""By a file's path or a package's name."""


def track_file(sources: TaskSources) -> Tracked:
    """Records the reads of a task file or trainer file from now on."""
    main = sources.modules[sources.main].path
    if main in TRACKED and TRACKED[main].sources != sources:
        TRACKED.pop(main).unload()
    code = [source.path for source in sources.modules.values()]
    return _track(main, str(Path(main).parent), sources, code=code)


def track_package(package: str) -> Tracked:
    """Records the reads of an installed plug-in from now on."""
    return _track(package, str(Path.cwd()), None, package=package)


def _track(key: str, folder: str, sources: TaskSources | None, **whose: Any) -> Tracked:
    command = pinning.command().id
    if key in TRACKED and TRACKED[key].command != command and TRACKED[key].is_stale():
        TRACKED.pop(key).unload()
    if key not in TRACKED:
        TRACKED[key] = Tracked(Recorder(folder, **whose), sources)
    TRACKED[key].command = command
    TRACKED[key].recorder.start()
    return TRACKED[key]


def journal_for(sources: TaskSources) -> str:
    """The file to which another interpreter reports this task's reads. Its name changes when one of them has."""
    return track_file(sources).journal.name


def fingerprinted(code: str, early: Mapping[str, str], tracked: Tracked | None) -> Inputs:
    """The inputs as they are now. `code` is a digest of the source, and `early` holds the base's other inputs."""
    base = digest(code, early)
    if tracked is None:
        return Inputs(base=base, fingerprint=base, values=dict(early))
    history = _note_new(tracked, base, early)
    late = {name: tracked.value(name) for name in history.inputs()}
    changed = {name: value for name, value in late.items() if history.first[name] != (value,)}
    for name in (*early, *late):
        if name.startswith("outside:") and not pinning.command().variables.get(OUTSIDE_VERSION):
            log.warning(
                "Your code %s, whose inputs cannot be seen, so no earlier training is reused. To allow that, set %s "
                "to a label, and change the label whenever that program or its data changes.",
                *(name.partition(":")[2], OUTSIDE_VERSION),
            )
    return Inputs(
        base=base, fingerprint=digest(base, changed) if changed else base, values=late | dict(early), tracked=True
    )


def changed_inputs(inputs: Inputs, tracked: Tracked | None) -> list[str]:
    """Notes any new late inputs in the cache, and names those that no longer fit the fingerprint."""
    if tracked is None:
        now = package_inputs(name.removeprefix("package:") for name in inputs.values)
        return [name for name in now if now[name] != inputs.values[name]]
    history, reads = _note_new(tracked, inputs.base, inputs.values), tracked.reads()
    expected = history.first | {name: (value,) for name, value in inputs.values.items()}
    outputs = {f"file:{path}" for path in (*history.written, *tracked.recorder.written)}
    exact = [name for name in expected if name.startswith(_EXACT_KINDS) and name not in outputs]
    return [name for name in exact if {tracked.value(name), reads.get(name, expected[name][0])} != {*expected[name]}]


def _note_new(tracked: Tracked, base: str, known: Iterable[str]) -> LateInputs:
    """Adds what this process has read to the base's history, and returns all of that."""
    history, reads, written = LateInputs.load(base), tracked.reads(), tracked.recorder.written.copy()
    seen = {*known, *history.first}
    outputs = {f"named:{path}" for path in written}
    first = {name: (value,) for name, value in reads.items() if name not in seen and name not in outputs}
    paths = {name.partition(":")[2] for name in (*seen, *first) if name.startswith(("file:", "named:"))}
    new = LateInputs(first=first, written=tuple(sorted(paths & written - {*history.written})))
    if new != LateInputs():
        new.save(base)
    return history.merged(new)


def in_words(name: str) -> str:
    """
    >>> in_words("variable:GAIN"), in_words("file:{folder}/cfg.json")
    ('the variable GAIN', 'cfg.json')
    """
    kind, _, rest = name.partition(":")
    return f"the {kind} {rest}" if kind in ("variable", "package") else rest.removeprefix("{folder}/")
