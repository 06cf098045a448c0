"""Parses reward code into components for splicing, each with just the statements that it needs.

It works out which names the code reads, binds and changes. Nothing is run.
"""

import ast
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rewardsmith.records.base import digest

Tree = TypeVar("Tree", bound=ast.AST)

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Unspliceable(Exception):
    """The code cannot be taken apart, or moved, with certainty."""


def _mentions(node: ast.AST) -> Iterator[tuple[str, bool, Any]]:
    """Each mention of a name of the enclosing scope: the name, whether it is bound there, and its node."""
    if isinstance(node, ast.Name):
        yield node.id, not isinstance(node.ctx, ast.Load), node
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0], True, node
    elif isinstance(node, ast.FunctionDef | ast.ClassDef):
        yield node.name, True, node

    inner: list[ast.AST]
    own: set[str] = set()
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        inner = [*node.body] if isinstance(node.body, list) else [node.body]
        if isinstance(node, _FUNCTIONS):
            own = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)}
    elif isinstance(node, _COMPREHENSIONS):
        first, *rest = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = [*results, first.target, *first.ifs, *rest]
    else:  # It opens no scope.
        for part in ast.iter_child_nodes(node):
            yield from _mentions(part)
        return
    own |= names_bound(inner)
    yield from (mention for part in inner for mention in _mentions(part) if mention[0] not in own)

    outer = [first.iter] if isinstance(node, _COMPREHENSIONS) else ast.iter_child_nodes(node)
    yield from (mention for part in outer if part not in inner for mention in _mentions(part))


def names_mentioned(nodes: Iterable[ast.AST]) -> list[str]:
    """The enclosing scope's names that the code uses, in order of first mention."""
    return list(dict.fromkeys(name for node in nodes for name, _, _ in _mentions(node)))


def names_bound(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name, binds, _ in _mentions(node) if binds}


def names_read(nodes: Iterable[ast.AST]) -> set[str]:
    return {name for node in nodes for name, binds, _ in _mentions(node) if not binds}


def renamed(node: Tree, names: Mapping[str, str]) -> Tree:
    """A copy with names replaced. Names that belong to an inner function or comprehension stay as they are."""
    node = copy.deepcopy(node)
    mentions = list(_mentions(node))
    for name, _, mention in mentions:
        if names.get(name, name) != name:
            slot = {ast.Name: "id", ast.alias: "asname"}.get(type(mention), "name")
            setattr(mention, slot, names[name])
    if len(list(_mentions(node))) != len(mentions):
        raise Unspliceable  # An inner scope has captured a new name.
    return node


def _base(node: ast.AST) -> set[str]:
    """`x` for `x`, `x[0]` or `x.T`: the array that may share its memory."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def names_altered(statement: ast.stmt, before: Sequence[ast.stmt]) -> set[str]:
    """The names whose values a statement may change in place, with their aliases from `before`."""
    names: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.AugAssign):
            names |= _base(node.target)
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            names |= _base(node)
        elif isinstance(node, ast.keyword) and node.arg == "out":
            names |= _base(node.value)
        elif isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            # A call whose result is dropped is there for its effect: on its object, or on its first argument.
            owner = _base(call.func)
            if isinstance(call.func, ast.Attribute) and owner & names_bound(before) - names_imported(before):
                names |= owner
            elif call.args and owner != {"print"}:
                names |= _base(call.args[0])
    names &= set(names_mentioned([statement]))
    for earlier in [*reversed(before), *before] if names else ():
        if isinstance(earlier, ast.Assign) and (source := _base(earlier.value)):
            aliases = source | names_bound([earlier])
            names |= aliases if names & aliases else set()
    return names


def names_imported(statements: Iterable[ast.stmt]) -> set[str]:
    return names_bound(statement for statement in statements if isinstance(statement, ast.Import | ast.ImportFrom))


def statements_needed(statements: Sequence[ast.stmt], names: set[str]) -> tuple[list[ast.stmt], set[str]]:
    """The statements that decide the final values of `names`, and the names that they take from outside."""
    # A function reads its outer names when it is called, which can be after they were assigned.
    late = {
        name: names_read([statement])
        for statement in statements
        if isinstance(statement, ast.FunctionDef | ast.ClassDef)
        or isinstance(getattr(statement, "value", None), ast.Lambda)
        for name in names_bound([statement])
    }

    def with_late(names: set[str]) -> set[str]:
        while more := {other for name in names for other in late.get(name, ())} - names:
            names = names | more
        return names

    kept, wanted = [], with_late(names)
    for index, statement in reversed(list(enumerate(statements))):
        changes = names_altered(statement, statements[:index])
        if (names_bound([statement]) | changes) & wanted:
            kept.append(statement)
            # A branch or a loop may not assign at all, so earlier values can still matter after one.
            simple = isinstance(statement, ast.Assign | ast.AnnAssign | ast.FunctionDef)
            wanted = wanted - names_bound([statement]) if simple else wanted
            wanted = wanted | with_late(names_read([statement]) | changes)
    return kept[::-1], wanted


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
