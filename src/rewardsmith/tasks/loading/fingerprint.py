"""Hashes what decides a task's behaviour, and leaves out what only describes it."""

import ast
import sys
from collections import Counter
from functools import cache
from importlib import metadata
from pathlib import Path

import gymnasium

from rewardsmith.records.base import digest
from rewardsmith.store.files import digest_files
from rewardsmith.tasks.bridge.interpreter import inventory
from rewardsmith.tasks.loading.edits import edited_files
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.task import Task

_WORDING = {"Task": ("goal", "action_doc"), "Field": ("doc", "kind", "role")}
_NOT_SIMULATORS = {"numpy", "rewardsmith", *sys.stdlib_module_names}
# Gymnasium's own environments import these only when they are built.
_ENGINES = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}


def fingerprint(task: Task, identity: str | TaskSources) -> str:
    """`identity` is the task's source or, for a built-in task, its name."""
    python = task.interpreter()
    versions = (
        {"there": digest(inventory(python))} if python else {name: package_version(name) for name in task.packages}
    )
    if isinstance(identity, str):
        return digest(identity, task.revision, versions)
    versions |= {name: found for name in _imported(task, identity) if (found := package_version(name))}
    code = {
        "" if name == identity.main else name: _behaviour(source.text, name == identity.main)
        for name, source in identity.modules.items()
    }
    return digest(code, identity.attribute, task.revision, versions)


def edits(task: Task, identity: str | TaskSources) -> str:
    """Empty while the packages' versions tell all."""
    files = edited_packages(task, identity)
    return digest_files(files)[:16] if files else ""


def edited_packages(task: Task, identity: str | TaskSources) -> list[Path]:
    here = () if task.interpreter() else task.packages
    return [path for module in sorted({*here, *_imported(task, identity)}) for path in edited_files(module)]


def _imported(task: Task, identity: str | TaskSources) -> set[str]:
    if isinstance(identity, str) or task.interpreter():
        return set()
    return {*identity.external, *_engines(task)} - _NOT_SIMULATORS - {*identity.modules}


def _engines(task: Task) -> set[str]:
    """Modules behind the Gymnasium id that the task names."""
    spec = gymnasium.registry.get(task.env.rpartition(":")[2]) if isinstance(task.env, str) else None
    if spec is None:
        return set()
    home = spec.entry_point if isinstance(spec.entry_point, str) else spec.entry_point.__module__
    engines = {engine for prefix, engine in _ENGINES.items() if home.startswith(prefix)}
    return engines | {home.partition(":")[0].partition(".")[0]}


@cache
def package_version(module: str) -> str:
    try:
        return metadata.version(module)
    except metadata.PackageNotFoundError:
        # Slow, and needed only where a distribution is named unlike its module.
        return ",".join(sorted(metadata.version(name) for name in _distributions().get(module, ())))


_distributions = cache(metadata.packages_distributions)


def _behaviour(text: str, is_main: bool) -> str:
    """The module as code, without comments, docstrings, layout or wording."""
    tree = ast.parse(text)
    before = _mentions(tree)
    ours = _our_names(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            first, *rest = ast.unparse(node.func).split(".")
            wording = _WORDING.get([ours[first], *rest][-1], ()) if first in ours else ()
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in wording]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    if is_main:
        # `GOAL = "..."` is wording too if only wording used it. In another module, an importer might use it.
        spent = {name for name, count in _mentions(tree).items() if count == 1 and before[name] > 1}
        tree.body = [statement for statement in tree.body if _text_constant(statement) not in spent]
    return ast.unparse(tree)


def _our_names(tree: ast.AST) -> dict[str, str]:
    """What the module calls the names that it imports from rewardsmith. The user may have a `Task` too."""
    ours: dict[str, str] = {}
    others = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=names) | ast.ImportFrom(names=names):
                for alias in names:
                    if (getattr(node, "module", None) or alias.name).partition(".")[0] != "rewardsmith":
                        others.add(alias.asname or alias.name)
                    elif alias.name == "*":
                        ours |= {name: name for name in _WORDING}
                    else:
                        ours[alias.asname or alias.name.partition(".")[0]] = alias.name
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                others.add(name)
    return {name: meant for name, meant in ours.items() if name not in others}


def _mentions(tree: ast.AST) -> Counter[str]:
    return Counter(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def _is_idle(statement: ast.stmt) -> bool:
    match statement:
        case ast.Pass() | ast.Expr(value=ast.Constant()):
            return True
    return False


def _text_constant(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str())):
            return name
    return None
