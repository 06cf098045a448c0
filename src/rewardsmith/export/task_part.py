"""Writes the end of an export: the task's source, the rewardsmith modules that run it, and their imports."""

import ast
import dataclasses
import logging
import re
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.export.source_text import Part, carried, joined, module_source, quoted, title
from rewardsmith.sandbox.source import replaced
from rewardsmith.tasks.field_source import field_source
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.importer import Source
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.task import Task

COPY = "_rewardsmith"
"""The name of the export's private copy of our package."""
TASK_API = (Field, Task)
"""What a task file can import from that copy."""
Files = dict[str, tuple[str, str]]
"""By module name, a relative path and the source."""

_POLICY_MODULE = "_policy_kind"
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
        imports, ours, env = [f"from {COPY} import Field, Task"], [], repr(task.env)
        if isinstance(task.env, partial):
            builder = task.env.func
            ours.append(f"from {builder.__module__} import {builder.__name__}")
            imports = ["from functools import partial", "", *imports, _renamed(ours[0])]
            env = f"partial({', '.join([builder.__name__, *map(repr, task.env.args)])})"
        lines = [*imports, "", "task = Task(", f"    env={env},", "    fields={"]
        lines += [f"        {name!r}: {_field_code(field)}," for name, field in task.fields.items()]
        lines.append("    },")
        for option in dataclasses.fields(Task):
            value = getattr(task, option.name)
            if option.init and option.name not in ("env", "fields", "python") and value not in (option.default, {}):
                lines.append(f"    {option.name}={value!r},")
        return TaskCode({_BUILT_IN_MODULE: ("task.py", "\n".join([*lines, ")"]))}, our_imports=tuple(ours))


def task_part(task: TaskCode, our_imports: Iterable[str], policy_module: str) -> Part:
    """Code that defines `task`, `Policy`, and the names that the statements `our_imports` take from rewardsmith."""
    statements = [each for each in our_imports if not each.endswith(" import Policy")]
    api = [f"from {each.__module__} import {each.__name__}" for each in TASK_API]
    policy = module_source(policy_module)
    library = {COPY: (f"{COPY}/__init__.py", _renamed("\n".join(api) + "\n" + _NOT_CARRIED))}
    library |= _with_dependencies("\n".join([*api, *statements, *task.our_imports]), policy)
    library[_POLICY_MODULE] = (f"{_POLICY_MODULE}.py", _renamed(policy))

    loading = [
        f"_modules = _PrivateModules(_TASK_FILES | _LIBRARY_FILES, {task.package!r})",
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


def _field_code(field: Field) -> str:
    if field.get:
        source = f"get={field_source(field)}"
    else:
        source = f"info={field.info!r}" if field.info else f"obs={field.obs!r}".replace(", None)", ")")
    return f"Field({source}, doc={field.doc!r})"


def _importing_the_copy(source: Source) -> str:
    """A user's source, importing `Task` and `Field` from the export's copy of the package."""
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    carried_names = {"*", *(each.__name__ for each in TASK_API)}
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
