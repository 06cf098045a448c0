"""Hashes what decides a task's behaviour, and leaves out what only describes it."""

import ast
import sys
from collections import Counter
from functools import cache
from importlib import metadata

import gymnasium

from rewardsmith.records.base import digest
from rewardsmith.tasks.bridge.interpreter import inventory
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.task import Task

_WORDING = {"Task": ("goal", "action_doc"), "Field": ("doc", "kind", "role")}
_NOT_SIMULATORS = {"numpy", "rewardsmith", *sys.stdlib_module_names}
# Gymnasium's own environments import these only when they are built.
_ENGINES = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "Box2D"}


def fingerprint(task: Task, identity: str | TaskSources) -> str:
    """`identity` is the task's source or, for a built-in task, its name."""
    python = task.interpreter()
    versions = {"there": digest(inventory(python))} if python else {name: _version(name) for name in task.packages}
    if isinstance(identity, str):
        return digest(identity, task.revision, versions)
    modules = set() if python else {*identity.external, *_engines(task)} - _NOT_SIMULATORS - {*identity.modules}
    versions |= {name: found for name in modules if (found := _version(name))}
    code = {
        "" if name == identity.main else name: _behaviour(source.text, name == identity.main)
        for name, source in identity.modules.items()
    }
    return digest(code, identity.attribute, task.revision, versions)


def _engines(task: Task) -> set[str]:
    """Modules behind the Gymnasium id that the task names."""
    spec = gymnasium.registry.get(task.env.rpartition(":")[2]) if isinstance(task.env, str) else None
    if spec is None:
        return set()
    home = spec.entry_point if isinstance(spec.entry_point, str) else spec.entry_point.__module__
    engines = {engine for prefix, engine in _ENGINES.items() if home.startswith(prefix)}
    return engines | {home.partition(":")[0].partition(".")[0]}


@cache
def _version(module: str) -> str:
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
    aliases = {node.asname: node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            callee = ast.unparse(node.func).rpartition(".")[2]
            wording = _WORDING.get(aliases.get(callee, callee), ())
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in wording]
        elif isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_idle(statement)]
    if is_main:
        # `GOAL = "..."` is wording too if only wording used it. In another module, an importer might use it.
        spent = {name for name, count in _mentions(tree).items() if count == 1 and before[name] > 1}
        tree.body = [statement for statement in tree.body if _text_constant(statement) not in spent]
    return ast.unparse(tree)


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
