"""Parses reward code into components, each with just the statements that it needs. Nothing is run."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass

from rewardsmith.generate.splice_names import (
    Unspliceable,
    names_altered,
    names_bound,
    names_mentioned,
    names_read,
    renamed,
    statements_needed,
)
from rewardsmith.records.base import digest

Terms = dict[str, tuple[ast.expr, int]]
"""By name, an expression and the index of the statement in which it is evaluated."""

BARE = "reward"
"""The name of the only component of a reward that returns an array."""

# These bind names in ways that renaming does not follow.
_UNFOLLOWED = (ast.Global, ast.Nonlocal, ast.Match, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Component:
    """One named term of a reward, with the code that computes it."""

    name: str
    value: ast.expr
    local: list[ast.stmt]
    """The statements of the reward function that it needs."""
    outer: list[ast.stmt]
    """The module-level statements that it needs: imports, constants and helpers."""
    fingerprint: str
    """Equal for two components that compute the same thing under other names."""


class ParsedReward:
    """A reward's code and components. Raises Unspliceable unless it has one return, with literal components."""

    def __init__(self, code: str) -> None:
        try:
            self.module = ast.parse(code)
        except SyntaxError as error:
            raise Unspliceable from error
        function = next((s for s in reversed(self.module.body) if "reward" in names_bound([s])), None)
        if not isinstance(function, ast.FunctionDef) or function.decorator_list:
            raise Unspliceable
        self.function, self.body = function, function.body
        self.parameters = [arg.arg for arg in function.args.posonlyargs + function.args.args]
        self.outer = [part for s in self.module.body if not _is_demo(s) for part in _one_import_each(s)]
        *steps, last = self.body
        if (
            not (isinstance(last, ast.Return) and last.value)
            or any(map(_returns, steps))
            # Host and donor will read the same inputs, so neither may write to them.
            or any(names_altered(step, steps[:index]) & set(self.parameters) for index, step in enumerate(steps))
            or len(self.parameters) != 3
            or function.args.kwonlyargs
            or "*" in names_bound(self.outer)
            or any(isinstance(node, _UNFOLLOWED) for node in ast.walk(self.module))
        ):
            raise Unspliceable

        self.result = self.breakdown = last.value
        self.total: ast.expr | None = None
        if isinstance(self.result, ast.Tuple) and len(self.result.elts) == 2:
            self.total, self.breakdown = self.result.elts
        self.bare = self.total is None and _is_array(self.result, steps)
        terms = {BARE: (self.result, len(steps))} if self.bare else _terms(self.breakdown, steps)
        self.components = [self._component(name, value, at) for name, (value, at) in terms.items()]

    def _component(self, name: str, value: ast.expr, at: int) -> Component:
        local, wanted = statements_needed(self.body[:at], names_read([value]))
        if isinstance(value, ast.Name) and any(
            value.id in names_altered(self.body[later], self.body[:later]) for later in range(at, len(self.body))
        ):
            raise Unspliceable
        outer, _ = statements_needed(self.outer, wanted - names_bound(self.body) - set(self.parameters))
        return Component(name, value, local, outer, _fingerprint(value, local, outer, self.parameters))


def _fingerprint(value: ast.expr, local: list[ast.stmt], outer: list[ast.stmt], parameters: list[str]) -> str:
    """A hash of the computation. Each name is replaced by a hash of its definition, so names do not matter."""
    own, meanings = names_bound(outer + local), {"np": "numpy"}

    def meaning(node: ast.AST) -> str:
        pending = [name for name in names_mentioned([node]) if name in own and name not in meanings]
        node = renamed(node, {name: f"#{index}" for index, name in enumerate(pending)} | meanings)
        return node.id if isinstance(node, ast.Name) else digest(ast.dump(node))

    for statements in (outer, local):
        if statements is local:
            meanings |= {name: f"input {index}" for index, name in enumerate(parameters)}
        for index, statement in enumerate(statements):
            target, assigned = _assignment(statement)
            if isinstance(statement, ast.Import | ast.ImportFrom):
                path = f"{getattr(statement, 'module', '')}.{statement.names[0].name}".lstrip(".")
                meanings |= dict.fromkeys(names_bound([statement]), path)
            elif isinstance(target, ast.Name) and assigned:
                meanings[target.id] = meaning(assigned)
            else:
                whole, changed = (
                    meaning(statement),
                    names_bound([statement]) | names_altered(statement, statements[:index]),
                )
                order = [name for name in names_mentioned([statement, *statements]) if name in changed]
                meanings |= {name: f"{whole} {place}" for place, name in enumerate(order)}
    return meaning(value)


def _is_demo(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in names_read([statement.test])


def _one_import_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _returns(node: ast.AST) -> bool:
    inside = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Return) or any(map(_returns, inside))


def _assignment(statement: ast.stmt) -> tuple[ast.expr | None, ast.expr | None]:
    """The target and the value of a plain assignment."""
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        return statement.targets[0], statement.value
    if isinstance(statement, ast.AnnAssign):
        return statement.target, statement.value
    return None, None


def _is_array(value: ast.expr | None, before: Sequence[ast.stmt]) -> bool:
    """Whether the expression is certainly an array. A helper's result, for one, may be a dict."""
    match value:
        case ast.Name(name):
            for index, statement in reversed(list(enumerate(before))):
                target, assigned = _assignment(statement)
                if isinstance(target, ast.Name) and target.id == name:
                    return _is_array(assigned, before[:index])
        case ast.BinOp(op=operator):
            return not isinstance(operator, ast.BitOr)
        case ast.Call(function):
            path = ast.unparse(function).split(".")
            return path[0] in ("np", "numpy", "sum", "abs") or path[-1] in ("sum", "mean", "astype", "clip")
    return isinstance(value, ast.UnaryOp | ast.Compare | ast.Attribute | ast.Constant)


def _terms(value: ast.expr | None, before: Sequence[ast.stmt]) -> Terms:
    """The entries of a dict that is evaluated after the statements `before`."""
    entries: list[tuple[object, ast.expr]]
    match value:
        case ast.Name(name):
            return _variable_terms(name, before)
        case ast.Dict(keys, values):
            entries = [
                (key.value if isinstance(key, ast.Constant) else key, item)
                for key, item in zip(keys, values, strict=True)
            ]
        case ast.Call(ast.Name("dict"), [], keywords):
            entries = [(keyword.arg, keyword.value) for keyword in keywords]
        case _:
            raise Unspliceable
    terms: Terms = {}
    for key, item in entries:
        if key is None:
            terms |= _terms(item, before)
        elif isinstance(key, str):
            terms[key] = item, len(before)
        else:
            raise Unspliceable
    return terms


def _variable_terms(name: str, statements: Sequence[ast.stmt]) -> Terms:
    for index, statement in reversed(list(enumerate(statements))):
        before = statements[:index]
        match _assignment(statement):
            case ast.Name(target), value if target == name:
                return _terms(value, before)
            case ast.Subscript(ast.Name(target), ast.Constant(str(key))), value if target == name and value:
                return _variable_terms(name, before) | {key: (value, index)}
        if name in names_bound([statement]) | names_altered(statement, before):
            break
    raise Unspliceable
