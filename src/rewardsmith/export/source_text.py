"""Cuts, quotes and joins Python source for an export, without running it.

It places the reward's code so that it means there what it meant in the sandbox.
"""

import ast
import re
import symtable
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from rewardsmith.sandbox.allowed import ADAPTERS
from rewardsmith.sandbox.source import bound_names, replaced


@dataclass(frozen=True)
class Part:
    """A stretch of an exported file, and the import statements that it needs."""

    code: str
    imports: tuple[str, ...] = ()
    our_imports: tuple[str, ...] = ()
    """Its imports from rewardsmith, which the export serves from its own copies."""


def joined(parts: list[Part]) -> Part:
    imports = tuple(line for part in parts for line in part.imports)
    ours = tuple(line for part in parts for line in part.our_imports)
    return Part("\n\n\n".join(part.code for part in parts), imports, ours)


def title(text: str) -> Part:
    """A comment that opens a section."""
    return Part(f"# {f' {text} ':-^100}")


def module_source(module: str) -> str:
    spec = find_spec(module)
    assert spec and spec.origin
    return Path(spec.origin).read_text("utf-8")


def carried(module: str) -> Part:
    """A module's code for the top level of an export, without its docstring and its bare declarations."""
    text = module_source(module)
    imports, start = [], 0
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports.append(ast.unparse(node))
        elif not isinstance(node, ast.Expr) and not (isinstance(node, ast.AnnAssign) and not node.value):
            break
        start = node.end_lineno or 0
    code = "\n".join(text.split("\n")[start:]).strip()
    ours = tuple(line for line in imports if "rewardsmith" in line)
    return Part(code, tuple(line for line in imports if line not in ours), ours)


def definitions(module: str, user: str, without: Collection[str] = ()) -> Part:
    """Those functions and classes of a module that the code `user` names, directly or not, with their imports."""
    text = module_source(module)
    nodes = ast.parse(text).body
    found = {
        node.name: node
        for node in nodes
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name not in without
    }
    used, pending = set[str](), list[ast.AST]([ast.parse(user)])
    for tree in pending:
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - used
        used |= names
        pending += [found[name] for name in names & found.keys()]
    code = [str(ast.get_source_segment(text, node)) for name, node in found.items() if name in used]
    imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom) and bound_names(node) & used]
    return Part("\n\n\n".join(code), tuple(map(ast.unparse, imports)))


def indented(code: str) -> str:
    return "\n".join(f"    {line}" if line else "" for line in code.split("\n"))


def import_block(statements: Iterable[str]) -> str:
    """The statements, sorted, with one line per module."""
    plain, names = set(), dict[str, set[str]]()
    for statement in statements:
        module, _, imported = statement.removeprefix("from ").partition(" import ")
        if imported:
            names.setdefault(module, set()).update(imported.split(", "))
        else:
            plain.add(statement)
    merged = [f"from {module} import {', '.join(sorted(found))}" for module, found in sorted(names.items())]
    return "\n".join([*sorted(plain), *merged])


def quoted(text: str) -> str:
    """A string literal for source text that leaves it readable."""
    escaped = text.replace("\\", "\\\\").replace("'''", r"\'\'\'").rstrip("\n")
    return f"'''\\\n{escaped}\n'''"


def comment(text: str) -> str:
    """Any text as comment lines."""
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.split("\n"))
    return "\n".join(f"# {line}".rstrip() for line in lines)


# The sandbox provides these without an import.
_GIVEN = ("import math", "import numpy as np")
_PUBLIC = ("reward", "observation")
_PLAIN_ANNOTATION = re.compile(r"(np\.ndarray|dict|tuple|list|str|float|int|bool|[\[\], ])+")

_APART = """\
# The reward uses names that the rest of this file needs, so it runs in a module of its own.
_REWARD_SOURCE = {source}
_reward_module = sys.modules["_exported_reward"] = ModuleType("_exported_reward")
vars(_reward_module).update(np=np, math=math{adapters})
exec(_REWARD_SOURCE, vars(_reward_module))
reward = _reward_module.reward
observation = getattr(_reward_module, "observation", None)"""


def reward_part(code: str, rest: Part) -> Part:
    """The code at the top level or, if one of its names would clash with `rest`, in a module of its own."""
    code = _without_postponed_annotations(code.replace("\r\n", "\n"))
    imports = [n for n in ast.walk(ast.parse(code)) if isinstance(n, ast.ImportFrom) and n.module == ADAPTERS]
    adapters = [carried(ADAPTERS)] if imports else []
    code = replaced(code, [(node, "pass" if node.col_offset else "") for node in imports]).strip("\n")
    if not _clashes(code, joined([*adapters, rest])):
        return joined([*adapters, Part(code, _GIVEN)])
    given = "".join(f", {alias.asname or alias.name}={alias.name}" for node in imports for alias in node.names)
    apart = _APART.format(source=quoted(code), adapters=given)
    return joined([*adapters, Part(apart, (*_GIVEN, "import sys", "from types import ModuleType"))])


def _without_postponed_annotations(code: str) -> str:
    """The code with its annotations quoted. The sandbox never evaluates them, so they may name anything."""
    edits: list[tuple[ast.stmt | ast.expr, str]] = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            edits.append((node, "pass"))
        hint = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if hint and not isinstance(hint, ast.Constant) and not _PLAIN_ANNOTATION.fullmatch(ast.unparse(hint)):
            edits.append((hint, repr(ast.unparse(hint))))
    return replaced(code, edits)


def _clashes(code: str, rest: Part) -> bool:
    """Whether the code binds a global name that the rest of the export needs."""
    tree, imports = ast.parse(code), "\n".join((*_GIVEN, *rest.imports))
    theirs, ours = list(_imported(tree)), dict(_imported(ast.parse(imports)))
    if any(name == "*" or ours.get(name, origin) != origin for name, origin in theirs):
        return True
    bound = {
        symbol.get_name()
        for symbol in _globals(code)
        if symbol.is_assigned() or (symbol.is_imported() and symbol.get_name() not in ours)
    }
    needed = {symbol.get_name() for symbol in _globals(f"{imports}\n{rest.code}")}
    return bool((bound & needed) - {*_PUBLIC})


def _imported(tree: ast.Module) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, and what it then stands for."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield (alias.asname, alias.name) if alias.asname else (top, top)
        elif isinstance(node, ast.ImportFrom):
            yield from ((alias.asname or alias.name, f"{node.module}.{alias.name}") for alias in node.names)


def _globals(code: str) -> Iterator[symtable.Symbol]:
    """Every use of a global or built-in name, from any scope."""
    scopes = [symtable.symtable(code, "export", "exec")]
    for scope in scopes:
        scopes += scope.get_children()
        yield from (symbol for symbol in scope.get_symbols() if scope is scopes[0] or symbol.is_global())
