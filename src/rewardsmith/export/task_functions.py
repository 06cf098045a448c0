"""Writes some of a loaded task's functions as source, with the constants, helpers and imports that they use."""

import ast
import inspect
from collections.abc import Collection
from types import ModuleType
from typing import Any

import numpy as np

from rewardsmith.errors import InputError
from rewardsmith.sandbox.source import bound_names
from rewardsmith.tasks.field_source import definition


class TaskFunctions:
    """After `imports`, `source` defines all that was added, under names that are not `taken`."""

    def __init__(self, taken: Collection[str], flags: Collection[str] = ()) -> None:
        """`flags` are the fields that the functions must get as booleans, and that will be given as floats."""
        self._taken, self._flags = set(taken), flags
        self._names: dict[tuple[str, int], tuple[str, Any]] = {}
        self._statements: list[str] = []
        self.imports: list[str] = []

    @property
    def source(self) -> str:
        return "\n\n".join(self._statements)

    def add(self, name: str, function: Any, subject: str) -> str:
        """The function's name in `source`. Raises InputError, which opens with `subject`, if it cannot be written."""
        self._subject, self._home = subject, getattr(function, "__module__", None)
        return self._define(name, function)

    def _define(self, wanted: str, value: Any) -> str:
        if (wanted, id(value)) in self._names:
            return self._names[wanted, id(value)][0]
        if isinstance(value, ModuleType) and value.__name__ == wanted:
            name = wanted
        else:
            name = wanted
            while name in self._taken:
                name += "_"
        self._taken.add(name)
        self._names[wanted, id(value)] = name, value  # The value is kept, so that no other gets its id.
        if isinstance(value, ModuleType):
            statement = f"import {value.__name__}"
            self.imports.append(statement if name == value.__name__ else f"{statement} as {name}")
        elif inspect.isfunction(value) and (value.__module__ == self._home or not _is_installed(value)):
            self._statements.append(self._function(name, value))
        elif callable(value) and (path := _import_path(value)):
            self.imports.append("from {} import {} as {}".format(*path, name))
        else:
            self._statements.append(f"{name} = {self._literal(wanted, value)}")
        return name

    def _function(self, name: str, function: Any) -> str:
        found = definition(function)
        if not isinstance(found, ast.Lambda | ast.FunctionDef):
            raise InputError(f"{self._subject} uses {function.__name__}, whose source was not found.")
        node: Any = ast.parse(f"def {name}(): pass").body[0]
        node.args, node.body = found.args, [ast.Return(found.body)] if isinstance(found, ast.Lambda) else found.body
        node.args.defaults = [self._expression("a default", each) for each in function.__defaults__ or ()]
        for argument in (*node.args.args, *node.args.kwonlyargs):
            argument.annotation = None
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        outside = function.__globals__ | {each: cell.cell_contents for each, cell in cells}
        own = bound_names(node.args).union(*map(bound_names, node.body))
        for inner in [each for statement in node.body for each in ast.walk(statement)]:
            if isinstance(inner, ast.Name) and inner.id in outside and inner.id not in own:
                inner.id = self._define(inner.id, outside[inner.id])
        return ast.unparse(_AsBooleans(self._flags).visit(node))

    def _expression(self, name: str, value: Any) -> ast.expr:
        return ast.parse(self._literal(name, value), mode="eval").body

    def _literal(self, name: str, value: Any) -> str:
        match value:
            case np.ndarray():
                return f"{self._define('np', np)}.array({self._literal(name, value.tolist())})"
            case np.generic():
                return self._literal(name, value.item())
            case float() if not np.isfinite(value):
                return f"float('{value}')"
            case None | bool() | int() | float() | str() | slice() | range():
                return repr(value)
            case list() | tuple():
                items = ", ".join(self._literal(name, each) for each in value)
                return f"[{items}]" if isinstance(value, list) else f"({items}{',' if len(value) == 1 else ''})"
            case dict():
                pairs = (f"{self._literal(name, key)}: {self._literal(name, each)}" for key, each in value.items())
                return f"{{{', '.join(pairs)}}}"
        raise InputError(
            f"{self._subject} uses {name}, a {type(value).__name__}, which cannot be written into this format. "
            "Make it a plain function of numbers, arrays and other such functions."
        )


class _AsBooleans(ast.NodeTransformer):
    def __init__(self, flags: Collection[str]) -> None:
        self._flags = flags

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr in self._flags:
            return ast.Compare(node, [ast.NotEq()], [ast.Constant(0)])
        return self.generic_visit(node)


def _is_installed(function: Any) -> bool:
    return "-packages" in function.__code__.co_filename


def _import_path(value: Any) -> tuple[str, str] | None:
    """The module and the name by which a library's function is imported."""
    name = getattr(value, "__name__", "")
    for module in (np, np.linalg, inspect.getmodule(value)):
        if module and getattr(module, name, None) is value:
            return module.__name__, name
    return None
