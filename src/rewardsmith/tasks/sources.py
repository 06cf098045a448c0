"""Finds the source files that define a task, by reading them. Nothing is run."""

import ast
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint
from pathlib import Path

from rewardsmith.config.files import read_text
from rewardsmith.errors import InputError, SetupError
from rewardsmith.tasks.importer import Source

MAX_MODULES = 1000
_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")


@dataclass(frozen=True)
class TaskSources:
    """The text of a task or trainer file and of its local modules, read once so that later edits cannot reach it."""

    modules: dict[str, Source]
    """By import name, the task's own first."""
    attribute: str
    """Where the Task lies in that first module."""
    external: frozenset[str]
    """The other top-level modules that they import."""

    @property
    def main(self) -> str:
        return next(iter(self.modules))

    def files(self) -> list[tuple[str, str]]:
        """Each file's path and text. A package without `__init__.py` has no file."""
        return [(path, text) for path, text, _ in self.modules.values() if text or Path(path).is_file()]


def of_file(path: Path, stand_in: str = "_task_file") -> TaskSources:
    """A file, and the modules beside it that it imports, directly or not. `stand_in` replaces a taken name."""
    main = Source(str(path.resolve()), read_text(path))
    folder = Path(main.path).parent
    name = path.stem if path.stem.isidentifier() and not _installed(path.stem, folder) else stand_in
    return _follow(name, main, "task", folder, None)


def of_entry_point(entry: EntryPoint) -> TaskSources | None:
    """A loaded entry point's module, and what it imports from its own package. None without source."""
    file = getattr(sys.modules.get(entry.module), "__file__", None) or ""
    if not file.endswith(".py"):
        return None
    main = Source(file, read_text(Path(file)), Path(file).stem == "__init__")
    folder = Path(file).parents[entry.module.count(".") + main.is_package]
    return _follow(entry.module, main, entry.attr, folder, entry.module.partition(".")[0])


def _follow(name: str, main: Source, attribute: str, folder: Path, package: str | None) -> TaskSources:
    modules, external, queue = {name: main}, set(), [name]
    for importer in queue:
        for wanted in _imports(importer, modules[importer]):
            if wanted in modules:
                continue
            top = wanted.partition(".")[0]
            ours = top == package if package else _locate(top, folder) and not _installed(top, folder)
            if not ours:
                if not package and top not in external:
                    _refuse_hidden(top, folder, main)
                external.add(top)
            elif file := _locate(wanted, folder):
                text = read_text(file) if file.is_file() else ""
                modules[wanted] = Source(str(file), text, file.name == "__init__.py")
                queue.append(wanted)
            if len(modules) > MAX_MODULES:
                raise InputError(
                    f"{main.path} imports more than {MAX_MODULES:,} local modules. Install them as a package."
                )
    return TaskSources(modules, attribute, frozenset(external))


def _locate(name: str, folder: Path) -> Path | None:
    base = folder.joinpath(*name.split("."))
    for file in (base / "__init__.py", base.with_suffix(".py")):
        if file.is_file():
            return file
    return base / "__init__.py" if base.is_dir() else None


def _installed(name: str, folder: Path) -> bool:
    """Such a module wins, or a task file called `mujoco.py` would break every simulator in the process."""
    return name in sys.stdlib_module_names or name == "rewardsmith" or _installed_file(name, folder) is not None


def _installed_file(name: str, folder: Path) -> Path | None:
    spec = PathFinder.find_spec(name, [entry for entry in sys.path if Path(entry).resolve() != folder])
    return Path(spec.origin) if spec and spec.origin else None


def _refuse_hidden(name: str, folder: Path, main: Source) -> None:
    """Raises InputError if a module beside the file is hidden by an installed one that has other code."""
    local = _locate(name, folder)
    if name in sys.stdlib_module_names or name == "rewardsmith" or not local or str(local) == main.path:
        return
    if not local.is_file() or not (installed := _installed_file(name, folder)):
        return
    files = local.parent.rglob("*.py") if local.name == "__init__.py" else [local]
    for file in files:
        twin = installed.parent / file.relative_to(local.parent)
        if not twin.is_file() or twin.read_bytes() != file.read_bytes():
            raise InputError(
                f"{main.path} imports {name}, which could mean {local} or the installed {installed}, and they differ. "
                "Rename the first, or uninstall the second."
            )


@lru_cache(MAX_MODULES)
def _imports(name: str, source: Source) -> tuple[str, ...]:
    """Every name that may be a module that `source` imports, with its parents."""
    try:
        tree = ast.parse(source.text, source.path)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, problem = getattr(error, "lineno", None) or 1, getattr(error, "msg", "too deeply nested")
        raise SetupError(f"{source.path}, line {line}: SyntaxError: {problem}. Fix the code there.") from None
    package = name.split(".") if source.is_package else name.split(".")[:-1]
    paths = [package, *(found.split(".") for node in ast.walk(tree) for found in _named(node, package))]
    return tuple(sorted({".".join(p[: n + 1]) for p in paths if all(p) for n in range(len(p))}))


def _named(node: ast.AST, package: list[str]) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            base = [*(package[: len(package) - level + 1] if level else []), *filter(None, [module])]
            yield from (".".join([*base, alias.name]) for alias in names)
        case ast.Constant(value=str(text)) if found := _ENTRY_POINT.fullmatch(text):
            # Gymnasium imports the module in "module:Class" and "module:Name-v0".
            yield found[1]
        case ast.Call(func=func, args=[ast.Constant(value=str(text)), *_]):
            if ast.unparse(func).endswith("import_module") and text.replace(".", "").isidentifier():
                yield text
