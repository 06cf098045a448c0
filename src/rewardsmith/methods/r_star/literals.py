"""Finds the weights and thresholds in a reward's source that `refit` may tune, and writes new values in."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

from rewardsmith.sandbox.source import parse, replaced

_SMALLEST = 1e-5
"""Anything smaller guards a division or a logarithm."""
_LINEAR_CALLS = ("where", "sum", "mean", "dict", "array", "asarray", "full", "full_like", "float")
_COUNTING_CALLS = ("range", "reshape", "zeros", "ones", "empty", "eye", "arange", "round", "roll", "int")
_COUNTING_KEYWORDS = ("axis", "ord", "shape", "decimals", "keepdims", "k", "n", "num", "ddof")


class _Freedom(IntEnum):
    FIXED = 0
    SCALE = 1
    WEIGHT = 2


@dataclass(frozen=True)
class Literal:
    node: ast.expr
    """With any minus sign."""
    value: float
    is_weight: bool
    """It may change sign. Others are thresholds, widths and the like."""


def tunable(code: str) -> list[Literal]:
    """The tunable numbers in order of appearance: never an axis, index, shape or exponent, nor one of `observation`."""
    tree = parse(code)
    # A named constant is only as free as its least free use, and so are the names in its definition.
    names = {"observation": _Freedom.FIXED}
    for _ in range(8):
        uses = list(_uses(tree, _Freedom.WEIGHT, False, names))
        for node, freedom, _ in uses:
            if isinstance(node, ast.Name):
                names[node.id] = min(freedom, names.get(node.id, freedom))
    literals = []
    for node, freedom, takes_float in uses:
        value = _number(node)
        if value and _SMALLEST <= abs(value) < 1e9 and freedom and (takes_float or isinstance(value, float)):
            literals.append(Literal(node, float(value), freedom == _Freedom.WEIGHT))
    return sorted(literals, key=lambda literal: (literal.node.lineno, literal.node.col_offset))


def rewrite(code: str, literals: Sequence[Literal], values: Sequence[float]) -> str:
    """`code` with these values to four digits. Everything else, comments too, stays as it is."""
    pairs = zip(literals, values, strict=True)
    return replaced(code, [(old.node, repr(float(f"{new:.4g}"))) for old, new in pairs if new != old.value])


def _number(node: ast.AST) -> int | float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = _number(node.operand)
        return None if inner is None else -inner
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return None if isinstance(node.value, bool) else node.value
    return None


def _uses(
    node: ast.AST, freedom: _Freedom, takes_float: bool, names: dict[str, _Freedom]
) -> Iterator[tuple[ast.expr, _Freedom, bool]]:
    """Each number and each name that is read, with what its place allows."""
    if isinstance(node, ast.Name) or (isinstance(node, ast.expr) and _number(node) is not None):
        if not isinstance(getattr(node, "ctx", None), ast.Store):
            yield node, freedom, takes_float
        return
    # An integer is tuned only as a factor or a named constant; elsewhere it is likely to count something.
    factors = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div)
    for child in ast.iter_child_nodes(node):
        allowed = min(freedom, _allows(node, child, names))
        yield from _uses(child, allowed, factors or isinstance(node, ast.Assign), names)


def _allows(node: ast.AST, child: ast.AST, names: dict[str, _Freedom]) -> _Freedom:
    match node:
        case ast.FunctionDef(name=name):
            return _Freedom.FIXED if names.get(name) == _Freedom.FIXED else _Freedom.WEIGHT
        case ast.Assign() | ast.AnnAssign():
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            bound = [n.id for target in targets for n in ast.walk(target) if isinstance(n, ast.Name)]
            return min((names.get(name, _Freedom.WEIGHT) for name in bound), default=_Freedom.WEIGHT)
        case ast.Subscript() if child is node.slice:
            return _Freedom.FIXED
        case ast.BinOp(op=ast.Pow()) if child is node.right or _number(child) is not None:
            return _Freedom.FIXED
        case ast.BinOp(op=ast.Div()) if child is node.right:
            return _Freedom.SCALE
        case ast.BinOp(op=ast.Mod() | ast.FloorDiv()) | ast.JoinedStr():
            return _Freedom.FIXED
        case ast.Compare(ops=ops):
            return _Freedom.FIXED if isinstance(ops[0], ast.Eq | ast.NotEq) else _Freedom.SCALE
        case ast.keyword(arg=name) if name in _COUNTING_KEYWORDS:
            return _Freedom.FIXED
        case ast.Call(func=function, args=arguments) if child is not function:
            called = getattr(function, "attr", None) or getattr(function, "id", "")
            exponent = called in ("power", "pow", "float_power", "norm") and child in arguments[1:]
            if exponent or called in _COUNTING_CALLS:
                return _Freedom.FIXED
            return _Freedom.WEIGHT if called in _LINEAR_CALLS else _Freedom.SCALE
    return _Freedom.WEIGHT
