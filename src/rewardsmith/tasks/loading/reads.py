"""Records what a user's code reads while it runs: files, folders, variables and modules.

Python's audit hooks report what is opened, listed, imported or started. A few functions that raise no audit event are
wrapped. The call stack tells whose read it is. Another interpreter runs this file too, so it needs only the standard
library of Python 3.8.

An input is a string `kind:name`:

- `file`: a file that was opened, or a module that is not installed.
- `named`: a path that the code builds, tests or mentions. C code may open it unseen.
- `link`: where a symbolic link points.
- `listing`, `glob`: the names in a folder, or those that match a pattern.
- `variable`: an environment variable, or `*` for all of them.
- `package`: an installed package that was imported.
- `outside`: another program, a server or the user's compiled code, whose own inputs are unknown.
"""

from __future__ import annotations

import glob
import hashlib
import html
import json
import os
import re
import sys
import threading
from contextlib import contextmanager, suppress
from functools import lru_cache, wraps
from pathlib import Path, PurePath
from types import CodeType, FrameType
from typing import Any, Callable, Iterable, Iterator, NamedTuple
from urllib.parse import unquote, urlsplit

ABSENT = "absent"
VARIED = "varied"
"""The value of a file that differed between two reads."""
FOLDER = "{folder}"
"""Stands for the task file's folder in a path, so that a project can move."""

SESSION_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOME|USER|LOGNAME|HOSTNAME|SHELL|PATH|LD_LIBRARY_PATH|TMPDIR|TE?MP|TERM(_.*)?|COLUMNS|LINES"
    r"|(NO_|FORCE_|LS_)COLORS?|COLORTERM|LANG(UAGE)?|(WAYLAND_)?DISPLAY|CUDA_VISIBLE_DEVICES|VIRTUAL_ENV|PYTHON.*"
    r"|(LC|XDG|SSH|TMUX|SLURM|CONDA|KMP|SDL|PYGAME|PYDANTIC|PYTEST|LOKY|RAY|MLFLOW|OPENAI|REWARDSMITH)_.*"
)
"""These describe a terminal or a machine. They count only where the user's own code asks for one by name."""
PROCESS_VARIABLES = re.compile(r"DVC_.*|.*_NUM_THREADS|MUJOCO_GL|PYOPENGL_PLATFORM")
"""These never count: they differ between the processes of one search."""

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/.]+)")
_STANDARD_LIBRARY = str(Path(os.__file__).parent) + "/"
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_SEARCH_OUTPUTS = {"__pycache__", "dvc.lock", "exchange", "mlartifacts", "mlflow.db", "outputs", "reports", "runs"}
_HOUSEKEEPING = {
    *("importlib._bootstrap_external", "_frozen_importlib_external", "importlib.metadata", "zipimport", "linecache"),
    *("ctypes.util", "platform", "uuid", "glob", "_select_from", "_iterate_directories"),
}
"""Modules and functions of the standard library whose reads are recorded in another form, or decide nothing."""
_MODELS = (".xml", ".urdf", ".sdf", ".mjcf", ".xacro")
_CONFIGURATIONS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".usda", ".mtl")
_SMALL_FILE = 2**20


class Caller(NamedTuple):
    """Who made a read."""

    is_user: bool
    """The nearest code outside the standard library is not installed."""
    importing: bool
    """An installed package is being imported."""


class Recorder:
    """The inputs of one task, trainer file or plug-in package, in this process."""

    def __init__(self, folder: str, code: Iterable[str] = (), package: str = "", journal: str = "") -> None:
        """A read belongs here if it is made from a file in `code`, or from `package`.

        With `journal`, each is also appended to that file, for a recorder in another process to `take_up`.
        """
        self.folder, self.code, self.package, self.journal = folder, set(code), package, journal
        self.working_folder = str(Path.cwd())
        self.reads: dict[str, str] = {}
        """Each input's value when it was read."""
        self.direct: set[str] = set()
        """The inputs that the user's own code read, or that lie in their project."""
        self.written: set[str] = set()
        self.imported: set[str] = set()
        """The files of the modules that it imported, other than installed ones."""
        self._scratch: tuple[str, ...] = ()
        self._versions: set[tuple[Any, ...]] = set()

    def start(self) -> None:
        _install()
        if self not in _recorders:
            _recorders.append(self)

    def stop(self) -> None:
        if self in _recorders:
            _recorders.remove(self)

    def take_up(self, journal: str) -> None:
        for line in Path(journal).read_text().split("\n")[:-1]:
            self._add(*json.loads(line))

    def value(self, name: str) -> str:
        """An input's value now, as a digest. A package or an outside program has none here."""
        kind, _, rest = name.partition(":")
        if kind == "variable":
            return variable_digest(rest, os.environ)
        path = self.locate(rest)
        if kind in ("file", "named"):
            return file_digest(path)
        if kind == "link":
            return _digest(os.readlink(path)) if Path(path).is_symlink() else ABSENT
        if kind in ("listing", "glob"):
            start = self.folder if rest.startswith(FOLDER) else self.working_folder
            pattern = os.path.normpath(Path(glob.escape(start), rest.replace(FOLDER, ".", 1)))
            if kind == "listing":
                pattern = f"{glob.escape(path)}/*"
            matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
            return _digest(sorted(match.name for match in matches if not _is_search_output(match)))
        return ""

    def locate(self, path: str) -> str:
        return os.path.normpath(Path(self.working_folder, path.replace(FOLDER, self.folder, 1)))

    def portable(self, path: str) -> str:
        """Relative to the working folder if it was given so, or to the task's folder if it lies in the project."""
        if not Path(path).is_absolute() and str(Path.cwd()) == self.working_folder:
            return os.path.normpath(path)
        path = os.path.normpath(Path(path).absolute())
        if f"{path}/".startswith((f"{self.folder}/", f"{self.working_folder}/")):
            return f"{FOLDER}/{os.path.relpath(path, self.folder)}"
        return path

    def spellings(self, path: str) -> set[str]:
        """The names under which one path may have been noted."""
        absolute = os.path.normpath(Path(path).absolute())
        return {self.portable(absolute), os.path.relpath(absolute, self.working_folder)}

    def note_path(self, kind: str, path: str, caller: Caller) -> None:
        absolute = os.path.normpath(Path(path).absolute())
        if absolute.startswith(_our_folder()):
            return None
        if installed := _INSTALLED.match(absolute):
            return self._note_package(installed)
        if absolute.startswith((_STANDARD_LIBRARY, *_SYSTEM)) or f"{absolute}/".startswith(self._scratch):
            return None
        name = self.portable(path)
        # A file that is opened at every step is hashed again only when it has changed.
        version = (kind, name, _signature(absolute) if kind == "file" else None)
        if name in self.written or version in self._versions:
            return None
        self._versions.add(version)
        direct = caller.is_user or not name.startswith("/")
        self._add(f"{kind}:{name}", self.value(f"{kind}:{name}"), direct and kind != "named")
        if kind in ("file", "named") and absolute.lower().endswith(_MODELS + _CONFIGURATIONS):
            with suppress(OSError):
                if absolute.lower().endswith(_MODELS) or Path(path).stat().st_size < _SMALL_FILE:
                    self.note_references(Path(path).read_text(errors="replace"), Path(path).parent, caller)
        return None

    def note_references(self, text: str, folder: Path, caller: Caller, kind: str = "named") -> None:
        for path in _referenced_files(text, folder):
            self.note_path(kind, path, caller)

    def note_mention(self, text: str, folder: str, caller: Caller) -> None:
        """A string that may be a file's name, such as the argument of a loader written in C."""
        if "\n" not in text and len(text) < 1000:
            for path in (text, f"{folder}/{text}"):
                if _is_file(path):
                    self.note_path("named", path, caller)

    def note_write(self, path: str) -> None:
        for name in self.spellings(path) - self.written:
            self._add(f"written:{name}", "")

    def note_scratch(self, folder: str) -> None:
        self._scratch += (f"{folder}/",)

    def note_module(self, path: str, caller: Caller) -> None:
        if not (_INSTALLED.match(path) or path.startswith((_STANDARD_LIBRARY, _our_folder()))):
            self.code.add(path)
            self.imported.add(path)
            caller = Caller(is_user=True, importing=False)
        self.note_path("file", path, caller)

    def note_code(self, code: CodeType, caller: Caller) -> None:
        """The files that a user's module mentions, and the packages that it uses but need not import again."""
        for name in code.co_names:
            file = getattr(sys.modules.get(name), "__file__", None)
            if name != "rewardsmith" and isinstance(file, str) and (installed := _INSTALLED.match(file)):
                self._note_package(installed)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self.note_code(constant, caller)
            for text in constant if isinstance(constant, tuple) else [constant]:
                if isinstance(text, str):
                    self.note_mention(text, str(Path(code.co_filename).parent), caller)

    def note_variable(self, name: str, by_name: bool, caller: Caller) -> None:
        ignored = PROCESS_VARIABLES.fullmatch(name) or (SESSION_VARIABLES.fullmatch(name) and not by_name)
        if not ignored and f"variable:{name}" not in self.reads:
            self._add(f"variable:{name}", self.value(f"variable:{name}"), caller.is_user)

    def note_compiled(self, path: str) -> None:
        """Compiled code opens files unseen. That of a package or of the system is trusted to open only its own."""
        if _is_file(path) and _origin(path) == "user" and not path.startswith(("/lib", "/usr/lib")):
            self.note_outside("runs compiled code of its own")

    def note_outside(self, what: str) -> None:
        self._add(f"outside:{what}", "", True)

    def _note_package(self, installed: re.Match[str]) -> None:
        # Another interpreter's package cannot be found by its name alone.
        self._add(f"package:{installed[0] if self.journal else installed[2]}", "")

    def _add(self, name: str, value: str, direct: bool = False) -> None:
        if self.reads.get(name) == value:
            return
        if name.startswith("written:"):
            self.written.add(name.partition(":")[2])
        else:
            self.reads[name] = VARIED if name in self.reads else value
        if direct:
            self.direct.add(name)
        if self.journal:
            with Path(self.journal).open("a") as journal:
                journal.write(json.dumps([name, value]) + "\n")


def variable_digest(name: str, variables: Any) -> str:
    """A value may be a secret, so only its digest is ever kept."""
    if name == "*":
        names = [n for n in variables if not (SESSION_VARIABLES.fullmatch(n) or PROCESS_VARIABLES.fullmatch(n))]
        return _digest([(n, variables[n]) for n in sorted(names)])
    return _digest([name, variables[name]]) if name in variables else ABSENT


def file_parts(path: str) -> list[str]:
    """The files that hold a file's content. SQLite keeps a database's latest changes in a log beside it."""
    log = _signature(f"{path}-wal")
    return [path, f"{path}-wal"] if log and log[0] else [path]


def file_digest(path: str) -> str:
    return "+".join(map(_part_digest, file_parts(path)))


def _part_digest(path: str) -> str:
    signature = _signature(path)
    if signature is None:
        return ABSENT
    if not _is_file(path):
        return "no file"
    # Two quick writes to a small file can leave equal times, so only a large one is trusted by them.
    return _hash_large(path, signature) if signature[0] > _SMALL_FILE else _hash(path)


def _hash(path: str) -> str:
    hashed = hashlib.sha256()
    try:
        with Path(path).open("rb") as file:
            while block := file.read(_SMALL_FILE):
                hashed.update(block)
    except OSError:
        return "unreadable"
    return hashed.hexdigest()[:32]


@lru_cache(maxsize=4096)
def _hash_large(path: str, signature: tuple[int, ...]) -> str:
    return _hash(path)


def _signature(path: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


_is_file = os.path.isfile  # Unlike Path's, it takes any text.


def _our_folder() -> str:
    """rewardsmith's own files are in every key already. In another interpreter, this module has no `__file__`."""
    return _digest.__code__.co_filename.rpartition("tasks/loading/")[0]


def _is_search_output(path: Path) -> bool:
    return path.name in _SEARCH_OUTPUTS or _is_file(f"{path}/.rewardsmith.lock")


def _referenced_files(text: str, folder: Path) -> list[str]:
    """The files that a model or configuration names, such as includes and meshes, and those that these name."""
    names: set[str] = set()
    found: set[str] = set()
    folders, texts = {folder}, [text]
    while texts:
        text = texts.pop()
        names |= {*re.findall(r"""["']([^"'<>\n]{1,255})["']""", text), *re.findall(r"[\w./-]+\.[A-Za-z]\w*", text)}
        for _, name in re.findall(r"""\sfile\w*\s*=\s*(["'])(.{1,255}?)\1""", text):
            names |= {html.unescape(name), PurePath(html.unescape(name)).name}  # The second is for `strippath`.
        names |= {name.split("/", 3)[-1] for name in names if name.startswith("package://")}
        folders |= {folder / name for name in re.findall(r"""(?:mesh|texture|asset)dir\s*=\s*["']([^"']+)""", text)}
        files = [name for name in names if re.search(r"\.[A-Za-z]\w*$", name)]
        paths = {str(base / name) for base in {Path(), folder.parent, *folders} for name in files}
        for path in sorted({os.path.normpath(path) for path in paths if _is_file(path)} - found):
            found.add(path)
            if path.lower().endswith(_MODELS):
                folders.add(Path(path).parent)
                with suppress(OSError):
                    texts.append(Path(path).read_text(errors="replace"))
    return sorted(found)


# The rest finds out whose read it is, and connects the recorders to Python.

_recorders: list[Recorder] = []
running_task: Recorder | None = None
"""Takes what an installed simulator reads when we call it, with none of the task's own code in between."""
_busy = threading.local()
_listed_variables: dict[Any, Any] = {}
_unwrapped_loaders = {
    ("mujoco._structs", "MjModel"): ("from_xml_path", "from_binary_path", "from_xml_string"),
    ("mujoco._specs", "MjSpec"): ("from_file", "from_string"),
}


def record_task(paths: list[str], journal: str) -> None:
    """For another interpreter: reports a task's reads to the file `journal`. The task's own file comes first."""
    global running_task
    running_task = Recorder(str(Path(paths[0]).parent), paths, journal=journal)
    running_task.start()


@lru_cache(maxsize=4096)
def _origin(file: str) -> str:
    """Whose code a file is: `python`, `user`, `installed`, `ours`, or `stepper` for our code that runs a task."""
    if file.startswith(ours := _our_folder()):
        if file.startswith(f"{ours}tasks/robots/"):
            return "installed"  # It opens the user's model on the task's behalf, as any simulator does.
        return "stepper" if file.startswith(f"{ours}tasks/") and "/tasks/video/" not in file else "ours"
    if _INSTALLED.match(file):
        return "installed"
    return "python" if file.startswith(("<", _STANDARD_LIBRARY)) else "user"


def _owners(frame: FrameType | None, housekeeping: bool) -> tuple[list[Recorder], Caller]:
    """The recorders whose code is on the stack, between the read and the nearest call from rewardsmith."""
    files, packages, origins, importing = set(), set(), [], False
    while frame:
        code = frame.f_code  # Once, because reading it is itself an audit event.
        if (origin := _origin(code.co_filename)) in ("ours", "stepper"):
            break
        module = str(frame.f_globals.get("__name__"))
        if origin != "python":
            files.add(code.co_filename)
            packages.add(module.partition(".")[0])
            origins.append(origin)
            importing = importing or (origin == "installed" and code.co_name == "<module>")
        elif not (origins or housekeeping) and (module in _HOUSEKEEPING or code.co_name in _HOUSEKEEPING):
            return [], Caller(False, False)
        frame = frame.f_back
    owners = [each for each in _recorders if each.package in packages or not files.isdisjoint(each.code)]
    if not owners and origins and frame and origin == "stepper" and running_task:
        owners = [running_task]
    return owners, Caller(origins[:1] == ["user"], importing)


def _report(frame: FrameType | None, note: Callable[[Recorder, Caller], None], housekeeping: bool = False) -> None:
    if getattr(_busy, "noting", False):
        return
    with _noting():
        owners, caller = _owners(frame, housekeeping)
        for recorder in owners:
            # Python is about to raise its own error for a path that is none.
            with suppress(OSError, TypeError, ValueError):
                note(recorder, caller)


@contextmanager
def _noting() -> Iterator[None]:
    """Keeps the recorders' own reads from being recorded."""
    _busy.noting = True
    try:
        yield
    finally:
        _busy.noting = False


def _note_open(recorder: Recorder, caller: Caller, path: str, flags: int) -> None:
    fresh = flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL)
    if not (fresh or caller.importing):
        recorder.note_path("file", path, caller)
    if flags & (os.O_WRONLY | os.O_RDWR):
        recorder.note_write(path)


def _note_event(event: str, about: tuple[Any, ...], recorder: Recorder, caller: Caller) -> None:
    if event == "open":
        _note_open(recorder, caller, os.fsdecode(about[0]), about[2])
    elif event == "import":
        recorder.note_path("file", about[1], caller)  # A compiled module. Any other is seen when it is executed.
        recorder.note_compiled(about[1])
    elif event == "exec":
        if _is_file(about[0].co_filename):
            recorder.note_module(about[0].co_filename, caller)
    elif event in ("os.mkdir", "os.rename"):
        recorder.note_write(os.fsdecode(about[event == "os.rename"]))
    elif event == "tempfile.mkdtemp":
        recorder.note_scratch(os.fsdecode(about[0]))
    elif caller.importing:
        pass
    elif event in ("os.listdir", "os.scandir"):
        recorder.note_path("listing", os.fsdecode(about[0] or "."), caller)
    elif event.startswith("glob."):
        root = about[2] if event == "glob.glob/2" else None
        recorder.note_path("glob", str(Path(root or ".", os.fsdecode(about[0]))), caller)
    elif event.startswith("pathlib."):
        recorder.note_path("glob", str(Path(about[0], "**" if event.endswith("rglob") else "", about[1])), caller)
    elif event == "sqlite3.connect":
        name = os.fsdecode(about[0])
        path = unquote(urlsplit(name).path) if name.startswith("file:") else name
        recorder.note_mention(path, recorder.folder, caller)
    elif event == "ctypes.dlopen":
        recorder.note_mention(os.fsdecode(about[0]), recorder.folder, caller)
        if caller.is_user:
            recorder.note_compiled(os.fsdecode(about[0]))
    elif event in ("socket.connect", "socket.sendto"):
        recorder.note_outside("talks to a server")
    elif caller.is_user:  # Libraries start compilers and hardware probes, which decide nothing.
        recorder.note_outside("starts another program")


_IMPORTS = {"exec", "import"}
_EVENTS = {
    *_IMPORTS,
    *("open", "os.mkdir", "os.rename", "tempfile.mkdtemp", "os.listdir", "os.scandir", "glob.glob", "glob.glob/2"),
    *("pathlib.Path.glob", "pathlib.Path.rglob", "ctypes.dlopen", "sqlite3.connect", "socket.connect"),
    *("socket.sendto", "subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"),
}


def _audit(event: str, about: tuple[Any, ...]) -> None:
    if event not in _EVENTS or getattr(_busy, "noting", False):
        return
    if event == "import":
        _wrap_mujoco()
        if not about[1]:
            return
    frame = sys._getframe().f_back
    if event == "exec" and _needs_no_note(about[0].co_filename, frame):
        return
    is_pattern = "glob" in event
    _report(frame, lambda *whose: _note_event(event, about, *whose), event in _IMPORTS or is_pattern)
    if event == "exec" and isinstance(code := about[0], CodeType) and _origin(code.co_filename) == "user":
        with _noting():
            for recorder in _recorders:
                if code.co_filename in recorder.code:
                    recorder.note_code(code, Caller(is_user=True, importing=False))


def _needs_no_note(file: str, frame: FrameType | None) -> bool:
    """Whether code about to be run is Python's own, or is imported by its installed package as that is imported.

    The package was noted then. This saves a walk up a deep stack for each of the thousands of modules in a library.
    """
    if not (installed := _INSTALLED.match(file)):
        return _origin(file) == "python"
    while frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__") == "__main__":
        return False
    importer = frame.f_code
    return importer.co_name == "<module>" and importer.co_filename.startswith(f"{installed[0]}/")


def _wrap_path_function(owner: Any, name: str, builds: bool) -> None:
    """Reports the path that the user's code tests with the function or, if it `builds` one, gets from it."""
    original = getattr(owner, name)

    @wraps(original)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        result = original(*arguments, **named)
        frame = sys._getframe().f_back
        if arguments and frame and _origin(frame.f_code.co_filename) == "user":
            path = result if builds else arguments[0]
            _report(frame, lambda recorder, caller: recorder.note_path("named", os.fsdecode(path), caller))
        return result

    setattr(owner, name, wrapped)


def _wrap_readlink() -> None:
    """`Path.readlink`, `Path.resolve` and `os.path.realpath` call it too."""
    original = os.readlink

    @wraps(original)
    def readlink(path: Any, **named: Any) -> Any:
        def note(recorder: Recorder, caller: Caller) -> None:
            if caller.is_user:
                recorder.note_path("link", os.fsdecode(path), caller)

        _report(sys._getframe().f_back, note)
        return original(path, **named)

    os.readlink = readlink


def _wrap_variables() -> None:
    kind: Any = os._Environ
    get, names = kind.__getitem__, kind.__iter__

    def get_variable(self: Any, key: Any) -> Any:
        if _listed_variables.get(key) is not key:  # Or it is part of a copy of all the variables.
            frame = sys._getframe().f_back
            while frame and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
                frame = frame.f_back
            by_name = bool(frame and _origin(frame.f_code.co_filename) == "user")

            def note(recorder: Recorder, caller: Caller) -> None:
                recorder.note_variable(os.fsdecode(key), by_name, caller)
                if by_name and key in self:
                    recorder.note_mention(os.fsdecode(get(self, key)), recorder.folder, caller)

            _report(frame, note)
        return get(self, key)

    def list_variables(self: Any) -> Iterator[Any]:
        def note(recorder: Recorder, caller: Caller) -> None:
            if not caller.importing:
                recorder.note_variable("*", False, caller)

        _report(sys._getframe().f_back, note)
        keys = list(names(self))
        _listed_variables.update(zip(keys, keys))
        return iter(keys)

    kind.__getitem__, kind.__iter__ = get_variable, list_variables


def _wrap_mujoco() -> None:
    """MuJoCo opens models, includes and meshes in C. Its loaders are wrapped as soon as they are imported."""
    for module, name in list(_unwrapped_loaders):
        if owner := getattr(sys.modules.get(module), name, None):
            for loader in _unwrapped_loaders.pop((module, name), ()):
                if hasattr(owner, loader):
                    setattr(owner, loader, staticmethod(_model_loader(getattr(owner, loader), loader)))


def _model_loader(load: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(load)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        def note(recorder: Recorder, caller: Caller) -> None:
            recorder.note_path("file", sys.modules["mujoco"].__file__ or "", caller)  # Its version counts too.
            model = arguments[0] if arguments else named.get("filename") or named.get("xml") or ""
            if name.endswith("string"):
                recorder.note_references(model, Path(), caller, "file")
                return
            recorder.note_path("file", os.fsdecode(model), caller)
            if name != "from_binary_path" and not _INSTALLED.match(str(model)):
                recorder.note_references(Path(model).read_text(errors="replace"), Path(model).parent, caller, "file")

        _report(sys._getframe().f_back, note)
        return load(*arguments, **named)

    return wrapped


@lru_cache(maxsize=1)
def _install() -> None:
    """Happens once in a process, and only in one that runs a user's code."""
    for owner, names in ((os.path, ("exists", "isfile", "isdir")), (Path, ("exists", "is_file", "is_dir"))):
        for name in names:
            _wrap_path_function(owner, name, builds=False)
    _wrap_path_function(os.path, "getsize", builds=False)
    _wrap_path_function(os.path, "join", builds=True)
    for name in ("__truediv__", "joinpath", "with_name", "with_suffix"):
        _wrap_path_function(PurePath, name, builds=True)
    _wrap_readlink()
    _wrap_variables()
    _wrap_mujoco()
    sys.addaudithook(_audit)
