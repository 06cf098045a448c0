"""Finds the places in a reward's source where a component's weight can be changed, and changes it there.

Nothing is run here, so each way that it offers is a guess. `reweigh.py` tries them in the sandbox.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rewardsmith.sandbox.allowed import BY_NAME
from rewardsmith.sandbox.source import parse, replaced
from rewardsmith.verify.extract import find_code

_HELPER = '''


def {function}(result):
    """Multiplies the components that have no weight of their own in this file."""
    factors = {factors}
    parts = result[1] if isinstance(result, tuple) else result
    parts = {{name: factors.get(name, 1.0) * value for name, value in parts.items()}}
    return (sum(parts.values()), parts) if isinstance(result, tuple) else parts

'''

Sites = tuple[ast.expr, ...]
"""What is multiplied to scale one component. A number is replaced, and any other expression gets a factor.

Empty if the component is scaled by a helper function, around whatever the reward returns.
"""


def number_of(node: ast.expr) -> float | None:
    """The value of a literal such as `2` or `-0.1`. None for any other expression."""
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            return float(value)
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand) if (size := number_of(operand)) is not None:
            return -size
    return None


def coefficient(sites: Sites) -> float:
    """The weight as it is written there, or 1 if none is. A branch that gives 0 is passed over."""
    numbers = [1.0 if (number := number_of(site)) is None else number for site in sites]
    return next(filter(None, numbers), 0.0) if numbers else 1.0


@dataclass(frozen=True)
class _Key:
    """What an expression reads: a variable, or else an attribute or an entry of a dict."""

    name: str
    is_variable: bool

    @staticmethod
    def of(node: ast.AST) -> "_Key | None":
        match node:
            case ast.Name(name):
                return _Key(name, is_variable=True)
            case ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name))):
                return _Key(name, is_variable=False)
        return None


class RewardText:
    """A reward's file. Its demonstration, if it has one, is neither searched nor changed."""

    def __init__(self, text: str) -> None:
        self.text = text
        tree = parse(find_code(text))  # Its lines and columns are the file's.
        self._nodes = list(ast.walk(tree))
        functions = [node for node in self._nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]
        self._in_functions = {inner for function in functions for inner in ast.walk(function)}
        self._values: dict[_Key, list[ast.expr]] = defaultdict(list)
        for key, value in (pair for node in self._nodes for pair in _definitions(node)):
            self._values[key].append(value)
        self._results = [result for statement in tree.body for result in _results(statement)]
        self._totals = self._separate_totals()

    def ways_to_scale(self, name: str, testable: bool) -> Iterator[Sites]:
        """The guesses for one component, neatest first.

        If it is not `testable`, because it is zero on every known transition, only safe ones are given.
        """
        entries = self._values[_Key(name, is_variable=False)]
        in_tables = [entry for entry in entries if entry not in self._in_functions and number_of(entry) is not None]
        yield from ((entry,) for entry in in_tables if testable or not number_of(entry))

        places = [entry for entry in entries if entry not in in_tables]
        written = {_unsigned(place) for place in places}
        in_totals = [addend for total in self._totals for addend in _addends(total) if _unsigned(addend) in written]
        if places and (testable or in_totals or not self._totals):
            places += in_totals
            yield tuple(dict.fromkeys(self._own_number(place, places) or place for place in places))
            yield tuple(places)
        if testable:  # A table of weights inside the function.
            yield from ((place,) for place in places if number_of(place))
        if self._results:
            yield ()

    def scaled(self, changes: Mapping[str, tuple[Sites, float]]) -> str:
        """The file with each named component's sites multiplied by its factor."""
        changes = {name: (sites, factor) for name, (sites, factor) in changes.items() if factor != 1}
        edits = [(site, self._times(site, factor)) for sites, factor in changes.values() for site in sites]
        text = replaced(self.text, edits)
        without_sites = {name: factor for name, (sites, factor) in changes.items() if not sites}
        return _with_helper(text, without_sites) if without_sites else text

    def _separate_totals(self) -> list[ast.expr]:
        """The expressions that make up the total in `return total, components`, unless that just sums the dict."""
        returned = [node.value for node in self._nodes if isinstance(node, ast.Return)]
        totals = [pair.elts[0] for pair in returned if isinstance(pair, ast.Tuple) and len(pair.elts) == 2]
        totals = [
            value
            for total in totals
            for value in (self._values[_Key(total.id, is_variable=True)] if isinstance(total, ast.Name) else [total])
        ]
        return [total for total in totals if ".values()" not in ast.unparse(total)]

    def _own_number(self, place: ast.expr, places: Sequence[ast.expr]) -> ast.expr | None:
        """The nearest number that multiplies `place`, through names that nothing but `places` reads."""
        own = {factor for each in places for factor in _factors(each)}
        queue = list(_factors(place))
        for factor in queue:
            if number_of(factor) is not None:
                return factor
            if (key := _Key.of(factor)) and len(self._values[key]) == 1 and self._reads(key) <= own:
                [value] = self._values[key]
                if key.is_variable or value not in self._in_functions:
                    deeper = [each for each in _factors(value) if each not in queue]
                    queue += deeper
                    own.update(deeper)
        return None

    def _reads(self, key: _Key) -> set[ast.AST]:
        loads = (node for node in self._nodes if isinstance(getattr(node, "ctx", None), ast.Load))
        return {node for node in loads if _Key.of(node) == key}

    def _times(self, site: ast.expr, factor: float) -> str:
        if (number := number_of(site)) is not None:
            return repr(product(number, factor))
        source = ast.get_source_segment(self.text, site) or ""
        if not _is_product(site):
            return f"{factor!r} * ({source})"
        return f"-{factor!r} * {source[1:].lstrip()}" if source.startswith("-") else f"{factor!r} * {source}"


def product(weight: float, factor: float) -> float:
    """The new weight, without the last digits that floating point adds.

    >>> product(0.1, 3.0), product(-0.5, 0.0)
    (0.3, 0.0)
    """
    return float(f"{weight * factor:.12g}") or 0.0


def _definitions(node: ast.AST) -> Iterator[tuple[_Key, ast.expr]]:
    """Each value that this node gives to a variable, an attribute, a parameter or an entry of a dict."""
    pairs: list[tuple[ast.AST, ast.expr]] = []
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = list(zip(targets, values, strict=False))
        case ast.Assign(targets, value):
            pairs = [(target, value) for target in targets]
        case ast.AnnAssign(target, value=ast.expr() as value) | ast.AugAssign(target, ast.Add() | ast.Sub(), value):
            pairs = [(target, value)]
        case ast.arguments(args=parameters, defaults=defaults):
            for parameter, default in zip(reversed(parameters), reversed(defaults), strict=False):
                yield _Key(parameter.arg, is_variable=True), default
        case ast.Dict(keys, values):
            for name, value in zip(keys, values, strict=True):
                if isinstance(name, ast.Constant):
                    yield _Key(str(name.value), is_variable=False), value
        case ast.Call(ast.Name("dict"), keywords=keywords):
            yield from ((_Key(each.arg, is_variable=False), each.value) for each in keywords if each.arg)
        case ast.ClassDef(body=statements):
            for statement in statements:
                yield from ((_Key(key.name, is_variable=False), value) for key, value in _definitions(statement))
    yield from ((key, value) for target, value in pairs if (key := _Key.of(target)))


def _results(statement: ast.stmt) -> list[ast.expr]:
    """What the reward returns, if this statement defines it."""
    match statement:
        case ast.Assign([ast.Name("reward")], ast.Lambda(body=result)):
            return [result]
        case ast.FunctionDef(name) if name == "reward" or name.startswith(BY_NAME):
            inner = [node for each in statement.body for node in ast.walk(each)]
            nested = {node for each in inner if isinstance(each, ast.FunctionDef) for node in ast.walk(each)}
            return [node.value for node in inner if isinstance(node, ast.Return) and node.value and node not in nested]
    return []


def _with_helper(text: str, factors: Mapping[str, float]) -> str:
    """The file with a function that applies `factors` to whatever the reward returns."""
    tree, function = parse(text), "with_factors"
    while function in text:  # The file has been tuned before.
        function += "_again"
    edits = []
    for result in (result for statement in tree.body for result in _results(statement)):
        source = ast.get_source_segment(text, result) or ""
        edits.append((result, f"{function}(({source}))" if isinstance(result, ast.Tuple) else f"{function}({source})"))
    header_end = 0
    for statement in tree.body:
        if not isinstance(statement, ast.Import | ast.ImportFrom | ast.Expr):
            break
        header_end = statement.end_lineno or 0
    lines = replaced(text, edits).split("\n")
    header, rest = "\n".join(lines[:header_end]), "\n".join(lines[header_end:])
    return (header + _HELPER.format(function=function, factors=dict(factors))).lstrip("\n") + "\n" + rest.lstrip("\n")


def _factors(node: ast.expr) -> list[ast.expr]:
    """The expressions that multiply to give `node`, from left to right. Divisors are left out."""
    match node:
        case ast.BinOp(left, ast.Mult(), right):
            return _factors(left) + _factors(right)
        case ast.BinOp(inner, ast.Div()) | ast.Call(ast.Name("float"), [inner]):
            return _factors(inner)
        case ast.UnaryOp(ast.USub(), inner) if number_of(node) is None:
            return _factors(inner)
    return [node]


def _addends(node: ast.expr) -> list[ast.expr]:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return _addends(left) + _addends(right)
    return [node]


def _unsigned(node: ast.expr) -> str:
    return ast.unparse(node).removeprefix("-")


def _is_product(node: ast.expr) -> bool:
    """Whether a factor can stand before it without brackets."""
    match node:
        case ast.BinOp(left, ast.Mult() | ast.Div()):
            return _is_product(left) or left.col_offset > node.col_offset  # The second: it has brackets of its own.
        case ast.BinOp(op=ast.Pow()) | ast.UnaryOp(ast.USub()):
            return True
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
