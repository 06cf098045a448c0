"""Instruments a reward's calls and indexing, to find lines that treat the batch axis as data. Runs in the child.

For example, `if np.linalg.norm(x) < 0.05` takes one norm of the whole batch. The results alone cannot show that,
because the test may be false on every sample.
"""

import ast
import operator
from typing import Any

import numpy as np

COLLAPSE = "collapse"
"""The whole batch became one number, or one row was picked from it."""
OF_NUMBER, OF_SINGLE = "of_number", "of_single"
"""A statistic was taken of a number, or of an array with one value. On one transition that is pointless."""

_TESTS = {"any", "all"}
_STATISTICS = {"mean", "average", "median", "std", "var", "max", "min", "amax", "amin", "ptp", "percentile", "quantile"}
_STATISTICS |= {"cumsum", "cumprod", "sort", "argsort", "argmax", "argmin", "roll", "flip", "diff", "unique"}


class Watch(ast.NodeTransformer):
    """`visit` instruments a program, which then needs `names` among its globals.

    After a call on `rows` rows, `seen` maps COLLAPSE, OF_NUMBER and OF_SINGLE to the first line where each occurred.
    """

    def __init__(self, rows: int) -> None:
        self.rows, self.seen = rows, dict[str, int]()
        self.names = {"<call>": self._call, "<index>": self._index, "<product>": operator.matmul}
        self._shares: set[ast.AST] = set()

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        # In `x / x.sum()` and `x / norm(x)`, the sum and the norm are statistics too.
        for call in ast.walk(node.right) if isinstance(node.op, ast.Div) else ():
            if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] in ("sum", "norm"):
                operand = call.args[0] if call.args else getattr(call.func, "value", call)
                if ast.dump(operand) == ast.dump(node.left):
                    self._shares.add(call)
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            product = ast.Name("<product>", ast.Load())
            return _through("<call>", node, [ast.Constant(False), product, node.left, node.right], [])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if getattr(node.func, "id", "") == "super":  # It reads its caller's frame.
            return node
        return _through("<call>", node, [ast.Constant(node in self._shares), node.func, *node.args], node.keywords)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        index = node.slice.operand if isinstance(node.slice, ast.UnaryOp) else node.slice
        if isinstance(node.ctx, ast.Load) and isinstance(index, ast.Constant) and isinstance(index.value, int):
            return _through("<index>", node, [node.value, node.slice], [])
        return node

    def _call(self, line: int, is_share: bool, function: Any, /, *args: Any, **keywords: Any) -> Any:
        result = function(*args, **keywords)
        given = [getattr(function, "__self__", None), *args]
        shapes = [shape for value in given if (shape := _shape(value)) is not None]
        listed = [_shape(item) or () for value in args if isinstance(value, list | tuple) for item in value]
        along_batch = any(keywords.get(key) == 0 for key in ("axis", "dim")) and self.rows not in (_shape(result) or ())
        if (along_batch or _shape(result) == ()) and any(self.rows in shape for shape in shapes + listed):
            self.seen.setdefault(COLLAPSE, line)
        name = getattr(function, "__name__", "")
        operand = _shape(given[0]) if _shape(given[0]) is not None else _shape(args[0]) if args else None
        if getattr(function, "__module__", None) != "builtins" and operand is not None and np.prod(operand) == 1:
            if not operand and (is_share or name in _STATISTICS | _TESTS):
                self.seen.setdefault(OF_NUMBER, line)
            elif is_share or name in _STATISTICS or (name == "sum" and not operand):
                self.seen.setdefault(OF_SINGLE, line)
        return result

    def _index(self, line: int, value: Any, index: int) -> Any:
        if (_shape(value) or ())[:1] == (self.rows,):
            self.seen.setdefault(COLLAPSE, line)
        return value[index]


def _through(name: str, node: ast.expr, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.AST:
    call = ast.Call(ast.Name(name, ast.Load()), [ast.Constant(node.lineno), *args], keywords)
    return ast.fix_missing_locations(ast.copy_location(call, node))


def _shape(value: Any) -> tuple[int, ...] | None:
    """None unless it is an array, a tensor or a number. A Python integer counts things, such as rows."""
    if isinstance(value, float | bool):
        return ()
    shape = getattr(value, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else None
