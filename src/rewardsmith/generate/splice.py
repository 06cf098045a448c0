"""R*'s crossover without a model: one component of a donor reward is copied into a host reward's code."""

import ast
import builtins
import json
import keyword
import re
from collections.abc import Container
from functools import lru_cache
from itertools import count as counting
from itertools import takewhile

import numpy as np
from numpy.random import Generator

from rewardsmith.generate.splice_components import (
    BARE,
    Component,
    ParsedReward,
    Unspliceable,
    names_bound,
    names_imported,
    names_mentioned,
    names_read,
    renamed,
)
from rewardsmith.records.candidates import Brief
from rewardsmith.records.state import SearchState, ranked

_DRAWS_PER_BRIEF = 20
_parsed = lru_cache(maxsize=64)(ParsedReward)
"""Parsing takes most of a splice's time, and the same few parents are drawn again and again."""

Edit = tuple[int, int, str]
"""A start and an end in the host's bytes, and the text that replaces them."""


def splice_briefs(state: SearchState, count: int, rng: Generator) -> list[Brief]:
    """Up to `count` briefs for pairs that can be spliced. Host and donor are drawn by softmax of scaled fitness."""
    members = ranked(state.members.values())
    if len(members) < 2:
        return []
    fitness = np.array([member.fitness for member in members])
    weights = np.exp((fitness - fitness.min()) / (np.ptp(fitness) or 1.0))
    briefs: list[Brief] = []
    for _ in range(_DRAWS_PER_BRIEF * count):
        picks = rng.choice(len(members), size=2, replace=False, p=weights / weights.sum())
        host, donor = (members[pick] for pick in picks)
        if splice(host.code, donor.code, rng) is not None:
            briefs.append(Brief(operator="splice", parents=(host.id, donor.id), group=host.brief.group))
        if len(briefs) == count:
            break
    return briefs


def splice(host: str, donor: str, rng: Generator) -> str | None:
    """The code `host` with one component that only `donor` had, or None if none can be moved.

    Whether it is None does not depend on `rng`. The host's text and comments are kept.
    """
    host = re.sub(r"\r\n?", "\n", host)
    try:
        into, source = _parsed(host), _parsed(donor)
    except Unspliceable:
        return None
    if _indent(host, into.body[-1]) is None or _indent(host, into.body[0]) is None:
        host = ast.unparse(into.module)
        into = _parsed(host)
    names, known = {c.name for c in into.components}, {c.fingerprint for c in into.components}
    missing = [c for c in source.components if c.fingerprint not in known]
    # Components with new names are tried first. One with a name that the host has is likely the same idea.
    for component in sorted(missing, key=lambda component: (component.name in names, rng.random())):
        try:
            return _insert(host, into, source, component, _unused(component.name, names))
        except Unspliceable:
            continue
    return None


def _unused(name: str, taken: Container[str]) -> str:
    if name not in taken:
        return name
    return next(f"{name}_{number}" for number in counting(2) if f"{name}_{number}" not in taken)


def _shared(host: ParsedReward, component: Component) -> set[str]:
    """The donor's module-level names that mean the same in the host, and so need no second copy."""

    def definition(name: str, statements: list[ast.stmt]) -> list[str]:
        return [ast.dump(statement) for statement in statements if name in names_bound([statement])]

    carried = names_bound(component.outer)
    shared = {n for n in carried if definition(n, component.outer) == definition(n, host.outer)}
    shared -= names_bound(host.body) | set(host.parameters)
    # Code that runs for its effect may change a value after its definition, in either program.
    for statement in host.outer + component.outer:
        if isinstance(statement, ast.Expr) or (isinstance(statement, ast.Assign) and not names_bound([statement])):
            shared -= names_read([statement]) - names_imported(component.outer)
    own = carried - (names_imported(component.outer) - names_bound(host.outer))
    while stale := shared & names_bound(s for s in component.outer if names_read([s]) & own - shared):
        shared -= stale
    return shared


def _transplant(
    host: ParsedReward, donor: ParsedReward, component: Component, variable: str | None
) -> tuple[list[ast.stmt], list[ast.stmt], ast.expr]:
    """The component's module-level code, function code and value, renamed so that nothing in the host changes."""
    shared, local_names = _shared(host, component), names_bound(component.local)
    outer = [s for s in component.outer if not (names_bound([s]) and names_bound([s]) <= shared)]
    host_bound = names_bound(host.outer + host.body) | set(host.parameters)
    code: list[ast.AST] = [*component.outer, *component.local, component.value]
    given = set(names_mentioned(code)) - names_bound(code) - set(donor.parameters)
    if given & host_bound - (names_imported(host.outer) - set(dir(builtins))) or "reward" in names_bound(
        component.outer
    ):
        raise Unspliceable

    taken = host_bound | names_read(host.outer) | given | set(dir(builtins)) | set(keyword.kwlist)
    inner = {node.arg for part in code for node in ast.walk(part) if isinstance(node, ast.arg)}
    inner |= {node.id for part in code for node in ast.walk(part) if isinstance(node, ast.Name)}

    def claim(name: str) -> str:
        name = _unused(name, taken | inner) if name in taken else name
        taken.add(name)
        return name

    # The sandbox supplies `np`, so a host may use it without binding it. Importing it then changes nothing.
    taken -= names_imported(outer) - host_bound - set(dir(builtins))
    outer_names = {name: claim(name) for name in sorted(names_bound(outer))}
    names = outer_names | dict(zip(donor.parameters, host.parameters, strict=True))
    local: list[ast.stmt] = []
    for name in sorted(local_names):
        parameter, names[name] = names.get(name), claim(name)
        if name in donor.parameters:
            local += ast.parse(f"{names[name]} = {parameter}").body
    local += [renamed(statement, names) for statement in component.local]
    value = renamed(component.value, names)
    if variable and not (isinstance(value, ast.Name) and value.id not in host.parameters):
        variable = claim(variable)
        local += ast.parse(f"{variable} = {ast.unparse(value)}").body
        value = ast.Name(variable)
    return [renamed(statement, outer_names) for statement in outer], local, value


def _insert(text: str, host: ParsedReward, donor: ParsedReward, component: Component, key: str) -> str:
    """The host's `text` with the component added under the name `key`."""
    # The new code goes first in the function, where the host cannot yet have reassigned a parameter.
    computed_early = host.total is not None or names_bound(host.body) & set(host.parameters)
    variable = (key if key.isidentifier() else "term") if computed_early else None
    outer, local, value = _transplant(host, donor, component, variable)

    source = text.rstrip("\n").encode() + b"\n"
    starts = [0, *(match.end() for match in re.finditer(b"\n", source))]
    indent = _indent(text, host.body[-1]) or ""

    def span(node: ast.expr) -> tuple[int, int]:
        end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return starts[node.lineno - 1] + node.col_offset, end

    def written(node: ast.expr) -> str:
        return source[slice(*span(node))].decode()

    def after(statements: list[ast.stmt], code: str) -> Edit:
        at = starts[statements[-1].end_lineno or 0] if statements else 0
        return at, at, code

    edits = []
    preamble = host.module.body[: host.module.body.index(host.function)]
    if imports := "".join(f"{ast.unparse(s)}\n" for s in outer if names_imported([s])):
        heading = list(takewhile(lambda s: names_imported([s]) or isinstance(s, ast.Expr), preamble))
        edits.append(after(heading, imports if heading else f"{imports}\n"))
    if helpers := "".join(map(_paragraph, (s for s in outer if not names_imported([s])))):
        edits.append(after(preamble, f"\n{helpers}" if preamble else f"{helpers.lstrip()}\n\n"))
    if local:
        first = host.body[1 if ast.get_docstring(host.function) is not None else 0]
        line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
        while source[starts[line - 1] : starts[line]].lstrip().startswith(b"#"):
            line -= 1
        steps = "".join(f"{indent}{step}\n" for s in local for step in ast.unparse(s).split("\n"))
        edits.append((starts[line], starts[line], f"{steps}\n"))

    entry = f"{json.dumps(key, ensure_ascii=False)}: {ast.unparse(value)}"
    if host.total is not None:
        total = host.total
        tight = isinstance(total, ast.Name | ast.Call) or isinstance(getattr(total, "op", None), ast.Add)
        start = written(total) if tight else f"({written(total)})"
        edits.append((*span(total), f"{start} + {ast.unparse(value)}"))
    breakdown = host.breakdown
    if isinstance(breakdown, ast.Dict):
        at = span(breakdown)[0] + 1
        one_per_line = source[at : at + 1] == b"\n"
        edits.append((at, at, f"\n{indent * 2}{entry}," if one_per_line else f"{entry}, "))
    else:
        old = f'"{BARE}": {written(breakdown)}' if host.bare else f"**{written(breakdown)}"
        edits.append((*span(breakdown), f"{{\n{indent * 2}{entry},\n{indent * 2}{old},\n{indent}}}"))

    for begin, end, code in reversed(edits):
        source = source[:begin] + code.encode() + source[end:]
    return source.decode()


def _paragraph(statement: ast.stmt) -> str:
    gap = "\n" if isinstance(statement, ast.FunctionDef | ast.ClassDef) else ""
    return f"{gap}{ast.unparse(statement)}\n"


def _indent(text: str, statement: ast.stmt) -> str | None:
    """The statement's indentation, or None if it does not begin its line."""
    lead = text.split("\n")[statement.lineno - 1][: statement.col_offset]
    return lead if lead.isspace() else None
