"""Cuts, quotes and joins Python source for an export, without running it."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path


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
