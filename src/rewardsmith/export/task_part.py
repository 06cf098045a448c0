"""Finds the task that a search's scores were earned on, and writes it at the end of an export.

That part holds the task's source, the rewardsmith modules that run it, and their imports.
"""

import ast
import dataclasses
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from rewardsmith.config.credentials import mask_keys
from rewardsmith.config.files import read_text
from rewardsmith.errors import InputError
from rewardsmith.export.source_text import Part, carried, joined, module_source, quoted, title
from rewardsmith.records.task import TaskInfo
from rewardsmith.sandbox.source import replaced
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.field_source import function_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.importer import Source
from rewardsmith.tasks.loading.catalog import BUILT_IN, has_changed, load_task
from rewardsmith.tasks.loading.reads import file_parts
from rewardsmith.tasks.loading.stored import StoredTask, current_task, stored_task
from rewardsmith.tasks.requirements import Requirement
from rewardsmith.tasks.sources import TaskSources
from rewardsmith.tasks.task import Task

COPY = "_rewardsmith"
"""The name of the export's private copy of our package."""
TASK_API = (Field, Requirement, Task)
"""What a task file can import from that copy."""
Files = dict[str, tuple[str, str]]
"""By module name, a relative path and the source."""

_ROBOT_API = ("Motor", "Robot")
"""More of it, which needs MuJoCo, and so is carried only for a task that uses it."""
_POLICY_MODULE = "_policy_kind"
_WORKING_FOLDER = "working"
_BUILT_IN_MODULE = "_built_in_task"
_OUR_IMPORT = re.compile(r"^( *from )rewardsmith\b", re.MULTILINE)
_NOT_CARRIED = '''

class _NotCarried:
    """Stands for any other name, so that a task file may import one for use under `if __name__ == "__main__"`."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        raise ImportError(f"The task uses rewardsmith's {self._name}, which an export does not carry.")

    def __call__(self, *arguments, **keywords):
        return self.call


def __getattr__(name):
    if name.startswith("_"):
        raise AttributeError(name)
    return _NotCarried(name)
'''

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TaskCode:
    """A task as an export holds it."""

    files: Files
    """The module that defines the task comes first."""
    attribute: str = "task"
    """The task's name in that module."""
    package: str | None = None
    """The installed package that supplies its other modules."""
    our_imports: tuple[str, ...] = ()
    """The statements by which `files` import our modules, other than for `TASK_API`."""
    working: str | None = None
    """Where, relative to the export, the files lie that it opens by relative paths. None if it has none."""

    @staticmethod
    def of_sources(sources: TaskSources, *, installed: bool) -> "TaskCode":
        """A task file with its local modules or, if `installed`, an entry point's module. Nothing is run."""
        files = {}
        for module, source in sources.modules.items():
            text = _importing_the_copy(source)
            if not installed or module == sources.main or text != source.text:
                files[module] = "/".join(Path(source.path).parts[-1 - module.count(".") - source.is_package :]), text
        return TaskCode(files, sources.attribute, sources.main.partition(".")[0] if installed else None)

    def with_modules(self, modules: dict[str, tuple[Path, Path]]) -> "TaskCode":
        """A copy that also holds these modules, each given as its path relative to the task and its file."""
        files = dict(self.files)
        for module, (name, path) in modules.items():
            files.setdefault(module, (name.as_posix(), _importing_the_copy(Source(str(path), read_text(path)))))
        return dataclasses.replace(self, files=files)

    @staticmethod
    def of_built_in(task: Task) -> "TaskCode":
        """The task, written out as a task file."""
        ours: list[str] = []
        lines = ["task = Task("]
        for option in dataclasses.fields(Task):
            value = getattr(task, option.name)
            if not option.init or option.name == "python" or value in (option.default, {}):
                continue
            if option.name in ("fields", "requirements"):
                entries = [f"        {name!r}: {_code(each, ours)}," for name, each in value.items()]
                lines += [f"    {option.name}={{", *entries, "    },"]
            else:
                lines.append(f"    {option.name}={_code(value, ours)},")
        body, ours = "\n".join([*lines, ")"]), list(dict.fromkeys(ours))
        imports = [
            f"from {COPY} import Field, {'Requirement, ' if task.requirements else ''}Task",
            *map(_renamed, ours),
        ]
        for used, statement in (("np.", "import numpy as np"), ("partial(", "from functools import partial")):
            if used in body:
                imports = [statement, "", *imports]
        return TaskCode({_BUILT_IN_MODULE: ("task.py", "\n".join([*imports, "", body]))}, our_imports=tuple(ours))


def task_part(task: TaskCode, our_imports: Iterable[str], policy_module: str) -> Part:
    """Code that defines `task`, `Policy`, and the names that the statements `our_imports` take from rewardsmith."""
    statements = [each for each in our_imports if not each.endswith(" import Policy")]
    api = [f"from {each.__module__} import {each.__name__}" for each in TASK_API]
    if any(re.search(r"rewardsmith( import .*|\.)\b(Motor|Robot)\b", text) for _, text in task.files.values()):
        api.append(f"from rewardsmith.tasks.robots.robot import {', '.join(_ROBOT_API)}")
    policy = module_source(policy_module)
    library = {COPY: (f"{COPY}/__init__.py", _renamed("\n".join(api) + "\n" + _NOT_CARRIED))}
    library |= _with_dependencies("\n".join([*api, *statements, *task.our_imports]), policy)
    library[_POLICY_MODULE] = (f"{_POLICY_MODULE}.py", _renamed(policy))

    library = _without_unused(library, "\n".join([*statements, *task.our_imports, "Policy"]))

    loading = [
        f"_modules = _PrivateModules(_TASK_FILES | _LIBRARY_FILES, {task.package!r}, {task.working!r})",
        "with _modules.building():",
        f"    from {_POLICY_MODULE} import Policy",
        *(f"    {_renamed(statement)}" for statement in statements),
        "",
        f"    task = importlib.import_module({next(iter(task.files))!r}).{task.attribute}",
    ]
    return joined(
        [
            title("The task, as the search ran it"),
            Part(_files_code("_TASK_FILES", task.files)),
            title("Copies of the rewardsmith modules that build, read and score it"),
            Part(_files_code("_LIBRARY_FILES", library)),
            title("Importing both"),
            carried("rewardsmith.export.private_modules"),
            Part("\n".join(loading), ("import importlib",)),
        ]
    )


def _with_dependencies(*sources: str) -> Files:
    """Our modules that these sources import at their top level, directly or not, and empty parent packages."""
    files: Files = {}
    pending = list(sources)
    for text in pending:
        for module in _our_modules(text):
            name = f"_{module}"
            if name in files:
                continue
            parts = name.split(".")
            for depth in range(2, len(parts)):
                files[".".join(parts[:depth])] = "/".join([*parts[:depth], "__init__.py"]), ""
            pending.append(module_source(module))
            files[name] = "/".join(parts) + ".py", _renamed(pending[-1])
    return dict(sorted(files.items()))


def _without_unused(library: Files, used: str) -> Files:
    """The modules without the top-level functions and classes that neither `used` nor their other code names."""
    texts = {name: text for name, (_, text) in library.items()}
    while True:
        mentions = Counter(re.findall(r"\w+", "\n".join([used, *texts.values()])))
        shortened = {name: _without_unmentioned(text, mentions) for name, text in texts.items()}
        if shortened == texts:
            return {name: (path, texts[name]) for name, (path, _) in library.items()}
        texts = shortened


def _without_unmentioned(text: str, mentions: Counter[str]) -> str:
    lines = text.split("\n")
    for node in reversed(ast.parse(text).body):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("__"):
            first = min(each.lineno for each in (node, *node.decorator_list)) - 1
            if mentions[node.name] == re.findall(r"\w+", "\n".join(lines[first : node.end_lineno])).count(node.name):
                while first and not lines[first - 1]:
                    first -= 1
                del lines[first : node.end_lineno]
    return "\n".join(lines)


def _our_modules(text: str) -> list[str]:
    modules = []
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("rewardsmith."):
            spec = find_spec(node.module)
            is_package = bool(spec and spec.submodule_search_locations)
            modules += [f"{node.module}.{alias.name}" for alias in node.names] if is_package else [node.module]
    return modules


def _renamed(text: str) -> str:
    """Our own source, importing from the export's copy of the package."""
    return _OUR_IMPORT.sub(rf"\1{COPY}", text)


def _files_code(variable: str, files: Files) -> str:
    entries = (
        f"    {name!r}: ({path!r}, {quoted(text) if text else repr('')}),\n" for name, (path, text) in files.items()
    )
    return f"{variable} = {{\n{''.join(entries)}}}"


def _code(value: Any, imports: list[str]) -> str:
    """An argument of a built-in task as source. Adds the statements that import its named functions to `imports`.

    A lambda is quoted, so it may use nothing but its arguments and `np`.
    """
    if isinstance(value, Field | Requirement):
        given = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        kept = {name: each for name, each in given.items() if each is not None and name not in ("kind", "role")}
        return f"{type(value).__name__}({', '.join(f'{name}={_code(each, imports)}' for name, each in kept.items())})"
    if isinstance(value, partial):
        arguments = [_code(each, imports) for each in (value.func, *value.args)]
        arguments += [f"{name}={_code(each, imports)}" for name, each in value.keywords.items()]
        return f"partial({', '.join(arguments)})"
    if callable(value) and value.__name__ == "<lambda>":
        return function_source(value, "")
    if callable(value):
        imports.append(f"from {value.__module__} import {value.__name__}")
        return str(value.__name__)
    if isinstance(value, slice) and value.step is None:
        return f"slice({value.start}, {value.stop})"
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def _importing_the_copy(source: Source) -> str:
    """A user's source, importing `TASK_API` from the export's copy of the package."""
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    carried_names = {"*", *_ROBOT_API, *(each.__name__ for each in TASK_API)}
    for node in ast.walk(ast.parse(source.text)):
        if isinstance(node, ast.ImportFrom) and _is_ours(node.module) and not node.level:
            for name in sorted({alias.name for alias in node.names} - carried_names):
                log.warning(
                    "%s, line %d: an export does not carry rewardsmith's %s. It fails if it reaches a use of that.",
                    *(source.path, node.lineno, name),
                )
            edits.append((node, ast.unparse(ast.ImportFrom(COPY, node.names, 0))))
        elif isinstance(node, ast.Import) and any(_is_ours(alias.name) for alias in node.names):
            names = [ast.alias(COPY, a.asname or "rewardsmith") if _is_ours(a.name) else a for a in node.names]
            edits.append((node, ast.unparse(ast.Import(names))))
    return replaced(source.text, edits)


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "rewardsmith"


@dataclass(frozen=True)
class FoundTask:
    code: TaskCode
    data: dict[Path, Path] = field(default_factory=dict)
    """The data files to copy: from a path relative to the export's folder, to where the file is now."""
    notes: dict[str, str] = field(default_factory=dict)
    """Labelled lines for the export's header."""


def task_by_name(name: str) -> FoundTask:
    """The named task as it is now."""
    if name in BUILT_IN:
        return FoundTask(TaskCode.of_built_in(load_task(name)))
    found = current_task(name)
    if found is None:
        raise InputError(f"{name} was installed without its source, which an export needs. Reinstall it.")
    return _with_data(found, installed=not _is_file(name))


def task_of_search(workspace: Workspace, info: TaskInfo) -> FoundTask:
    """The task as the search ran it. Raises InputError if a data file that it read has been edited since."""
    stored = stored_task(workspace)
    if stored is None:
        return _unstored_task(workspace, info)
    if stored.changed_files:
        raise InputError(
            f"The task reads {stored.changed_files[0]}, which has changed since the search, so an export would not "
            "behave as it was scored. Restore the file, or search again."
        )
    found = _with_data(stored, installed=not _is_file(info.ref.name))
    return _warned(found, ", ".join(stored.changed)) if stored.changed else found


def _with_data(task: StoredTask, *, installed: bool) -> FoundTask:
    """Data files travel if they lie in a task file's folder, or are opened by a relative path in the working folder.

    Those that hold a key do not, nor do hidden ones such as `.env`, which may.
    """
    for source in task.sources.modules.values():
        if mask_keys(source.text) != source.text:
            raise InputError(f"{source.path} holds a key, which an export would carry. Read it from a variable.")
    folder = Path(task.sources.modules[task.sources.main].path).parent
    working = "." if task.working_folder == folder else _WORKING_FOLDER
    data: dict[Path, Path] = {}
    others, reads_relative = [], False
    for path in task.data_files:
        name = Path(os.path.relpath(path, folder))
        relative = Path(os.path.relpath(path, task.working_folder))
        travels_relative = path in task.relative_files and _is_visible(relative)
        copies = ([name] if _is_visible(name) else []) + ([working / relative] if travels_relative else [])
        parts = [Path(part) for part in file_parts(str(path))]
        if installed or not copies:
            others.append(str(name))
        elif any(map(_holds_key, parts)):
            log.warning("%s holds a key, so it is not copied. The export needs it, with or without the key.", path)
            others.append(f"{name} (it holds a key)")
        else:
            data |= {copy.with_name(part.name): part for copy in copies for part in parts}
            reads_relative = reads_relative or travels_relative
    others += [f"the link {name}" for name in task.links] + [f"the variable {name}" for name in task.variables]
    notes = {}
    if data:
        notes["Data"] = f"{', '.join(map(str, data))}, copied beside this file"
    if others:
        notes["Needs"] = f"{', '.join(others)}, which the task reads and the export does not hold"
    if reads_relative:
        place = "this file's folder" if working == "." else f"{working}/ beside this file"
        notes["Folder"] = f"the task's relative paths start in {place}, the working folder while its code runs"
    # A module that was imported by a computed name, or through `sys.path`, must be private to the export too.
    late = {_module_name(path): (name, path) for name, path in data.items() if path.suffix == ".py"}
    code = TaskCode.of_sources(task.sources, installed=installed).with_modules(late)
    return FoundTask(replace(code, working=working if reads_relative else None), data, notes)


def _is_visible(relative: Path) -> bool:
    """Whether the path is neither hidden nor outside its folder."""
    return not any(part.startswith(".") for part in relative.parts)


def _holds_key(path: Path) -> bool:
    text = path.read_bytes().decode(errors="replace")
    return mask_keys(text) != text


def _module_name(path: Path) -> str:
    """The name that imports a file, going by the `__init__.py` files above it."""
    parts = [] if path.stem == "__init__" else [path.stem]
    for folder in path.parents:
        if not (folder / "__init__.py").is_file():
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def _warned(task: FoundTask, changed: str) -> FoundTask:
    """Says in the log and in the export's header that something differs from the search."""
    warning = f"the scores may no longer hold, because this has changed since the search: {changed}."
    log.warning("In the export, %s", warning)
    return replace(task, notes=task.notes | {"WARNING": warning})


def _unstored_task(workspace: Workspace, info: TaskInfo) -> FoundTask:
    """For a built-in task, and for searches in formats 1 and 2, which kept only a fingerprint of their task.

    A task file's path is relative to where the search ran, which is usually a folder above the search's own.
    """
    names = [info.ref.name]
    if _is_file(info.ref.name):
        root = workspace.root.resolve()
        places = [folder / info.ref.name for folder in (root, *root.parents, Path.cwd())]
        names = [str(place) for place in dict.fromkeys(places) if place.is_file()] or names
    for name in names:
        if not has_changed(info.ref.model_copy(update={"name": name})):
            return task_by_name(name)
    name = names[0]
    if set(load_task(name).fields) != {each.name for each in info.fields if each.appended != "requirement"}:
        raise InputError(f"The fields of {name} have changed since the search. Restore them, or search again.")
    return _warned(task_by_name(name), f"{info.ref.name} or its simulator")


def _is_file(name: str) -> bool:
    return name.lower().endswith(".py")
