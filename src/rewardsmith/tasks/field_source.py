"""Writes how a field is read as Python source, for prompts and drafts."""

import ast
import inspect
from typing import Any

import numpy as np

from rewardsmith.tasks.fields import Field

_MAX_CHARS = 2000


def field_source(field: Field) -> str:
    """An expression such as `obs[0:3]`, or the source of the field's `get` or `update` function.

    >>> field_source(Field(obs=("arm", slice(0, 3))))
    "obs['arm'][0:3]"
    """
    if function := field.get or field.update:
        return function_source(function, "env" if field.get else "last, state")
    if field.info is not None:
        return f"info[{field.info!r}]"
    keys = "".join(f"[{key!r}]" for key in field.path if isinstance(key, str))
    index = ", ".join(index_text(entry) for entry in field.path if not isinstance(entry, str))
    return f"obs{keys}[{index}]" if index else f"obs{keys}"


def index_text(entry: Any) -> str:
    if isinstance(entry, slice):
        parts = (entry.start, entry.stop, entry.step)
        return ":".join("" if part is None else str(part) for part in parts).removesuffix(":")
    return "..." if entry is ... else str(np.asarray(entry).tolist())


def function_source(function: Any, arguments: str) -> str:
    """Only a lambda or a plain function is quoted: a method of the environment may hold its reward."""
    function = inspect.unwrap(function)
    name = getattr(function, "__name__", "get")
    if inspect.isfunction(function) and (name == "<lambda>" or "." not in _local_name(function)):
        node = definition(function)
        if node is not None and len(text := ast.unparse(node)) <= _MAX_CHARS:
            return text
    return f"{name if name.isidentifier() else 'get'}({arguments})"


def _local_name(function: Any) -> str:
    return function.__qualname__.rpartition("<locals>.")[2]


def definition(function: Any) -> ast.AST | None:
    """The node of a lambda or `def`. None if its source cannot be found."""
    try:
        lines, _ = inspect.findsource(function)
    except OSError:
        return None
    code = function.__code__
    # Several lambdas may share a line: the right one is the smallest that spans all its instructions.
    spots = [(line, start) for line, _, start, end in code.co_positions() if line and end]
    found = [
        node
        for node in ast.walk(ast.parse("".join(lines)))
        if isinstance(node, ast.Lambda | ast.FunctionDef)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) == code.co_firstlineno
        and all((node.lineno, node.col_offset) <= at <= (node.end_lineno, node.end_col_offset) for at in spots)
    ]
    return found[-1] if spots and found else None
