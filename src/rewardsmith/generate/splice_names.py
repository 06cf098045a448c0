"""Static analysis for splicing: which names Python code reads, binds and changes. Nothing is run."""

import ast
import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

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

    inner: list[ast.AST] = []
    own: set[str] = set()
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        inner = [*node.body] if isinstance(node.body, list) else [node.body]
        if isinstance(node, _FUNCTIONS):
            own = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)}
    elif isinstance(node, _COMPREHENSIONS):
        first, *rest = node.generators
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        inner = [*results, first.target, *first.ifs, *rest]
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
