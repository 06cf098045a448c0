"""The terms that the grammar builds rewards from, derived from the shapes, kinds and roles of a task's fields.

A `Recipe` is a reward as a list of weighted terms: parsed from code, edited and written back.
Nothing here reads a task's name, its goal or a field's description. In expressions, `{s}`, `{a}` and `{n}` stand for
the reward's parameters: state, action and next state.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from rewardsmith.records.task import FieldInfo, TaskInfo
from rewardsmith.sandbox.allowed import ADAPTERS

POSITION_ROLES = ("effector", "object", "goal")
"""A field with one of these roles is a position, whatever its kind."""
ROLE_ORDER = (*POSITION_ROLES, "gripper", None)


@dataclass(frozen=True)
class TermForm:
    """One way to reward a feature, such as `near` or `progress` for a distance. It is scaled to be about 1 in size."""

    name: str
    expression: str
    recurring: bool = True
    """It is earned again at every step, and not only when something changes."""


@dataclass(frozen=True)
class Feature:
    """Something that a reward can depend on, such as a distance or a flag, with the ways to reward it."""

    name: str
    family: str
    """`distance`, `quantity` (one number), `flag`, `size` (of an array or the action) or `time`."""
    forms: tuple[TermForm, ...]
    fields: tuple[FieldInfo, ...] = ()

    @property
    def roles(self) -> tuple[str | None, ...]:
        return tuple(field.role for field in self.fields)

    def form(self, name: str) -> TermForm:
        return next(form for form in self.forms if form.name == name)


def number(value: float) -> str:
    """A value as code, rounded to two significant digits."""
    return repr(float(f"{value:.2g}"))


def features(task: TaskInfo) -> list[Feature]:
    """Every feature of the task's own and running fields. At least one of them reads a field."""
    fields = [field for field in task.fields if field.appended != "requirement"]
    points = [f for f in fields if f.role in POSITION_ROLES or (f.kind == "position" and f.shape)]
    points.sort(key=lambda field: ROLE_ORDER.index(field.role))
    found = [_distance(a, b) for a, b in combinations(points, 2) if _comparable(a, b)]
    paired = {field.name for feature in found for field in feature.fields}
    # An array that random actions never change is a last resort.
    others_usable = bool(found) or any(not field.shape or field.high > field.low for field in fields)
    for field in fields:
        if not field.shape:
            found.append(_flag(field) if field.kind == "flag" else _quantity(field, field.name, ""))
        elif field.name not in paired and (field.high > field.low or not others_usable):
            axes = 1 if len(field.shape) == 1 else tuple(range(1, 1 + len(field.shape)))
            size = (
                f"np.sum({{n}}.{field.name} ** 2, axis={axes}) / {number(field.size * _largest_magnitude(field) ** 2)}"
            )
            found.append(Feature(field.name, "size", (TermForm("small", f"-{size}"),), (field,)))
            if field.size <= 4:
                for i, index in enumerate(np.ndindex(field.shape)):
                    found.append(_quantity(field, f"{field.name}{i}", f"[:, {', '.join(map(str, index))}]"))
    if task.action.kind == "box" and len(task.action.shape) == 1:
        bound = max(abs(b or 1.0) for b in task.action.high)
        effort = f"-np.sum({{a}} ** 2, axis=1) / {number(task.action.size * bound**2)}"
        found.append(Feature("effort", "size", (TermForm("cost", effort),)))
    if task.can_terminate:
        forms = (TermForm("cost", "-np.ones(len({a}))"), TermForm("bonus", "np.ones(len({a}))"))
        found.append(Feature("time", "time", forms))
    return found


def success_may_end_episodes(task: TaskInfo) -> bool:
    """Whether an early end may be a success, so that time should cost. With requirements, it must be known to be."""
    only_falls = bool(task.requirements) and not task.terminates_on_success
    return task.can_terminate and task.has_success_test and not only_falls


def span_of(*fields: FieldInfo) -> float:
    """The width of the fields' joint range under random actions, or 1 if they never change."""
    return max(f.high for f in fields) - min(f.low for f in fields) or 1.0


def _largest_magnitude(field: FieldInfo) -> float:
    return max(abs(field.low), abs(field.high)) or 1.0


def _comparable(a: FieldInfo, b: FieldInfo) -> bool:
    """Whether two positions have a distance: they have one shape, or one is a point and the other several points."""
    smaller, larger = sorted((a.shape, b.shape), key=len)
    return smaller in (larger, larger[-1:])


def difference(a: FieldInfo, b: FieldInfo, state: str) -> str:
    """Code for `a - b` in the state called `state`. A single point is subtracted from each of several."""
    axes = max(len(a.shape), len(b.shape))

    def read(field: FieldInfo) -> str:
        added = axes - len(field.shape)
        return f"{state}.{field.name}[:{', None' * added}]" if added else f"{state}.{field.name}"

    return f"{read(a)} - {read(b)}"


def distance_code(a: FieldInfo, b: FieldInfo, at: str) -> str:
    """Code for the distance between two positions in state `at` (`s` or `n`). For several points, their mean."""
    gap, axes = difference(a, b, f"{{{at}}}"), max(len(a.shape), len(b.shape))
    if axes == 0:
        return f"np.abs({gap})"
    if axes == 1:
        return f"np.linalg.norm({gap}, axis=1)"
    return f"np.linalg.norm({gap}, axis=-1).mean(axis={1 if axes == 2 else tuple(range(1, axes))})"


def _distance(a: FieldInfo, b: FieldInfo) -> Feature:
    gap, span = partial(distance_code, a, b), span_of(a, b)
    forms = (
        TermForm("distance", f"-{gap('n')} / {number(span / 4)}"),
        TermForm("near", f"(1 - np.tanh({gap('n')} / {number(span / 4)}))"),
        TermForm("close", f"np.exp(-{gap('n')} / {number(span / 8)})"),
        TermForm("progress", f"({gap('s')} - {gap('n')}) / {number(span)}", recurring=False),
    )
    name = f"{a.name.removesuffix('_pos')}_to_{b.name.removesuffix('_pos')}"
    return Feature(name, "distance", forms, (a, b))


def _quantity(field: FieldInfo, name: str, index: str) -> Feature:
    before, after = f"{{s}}.{field.name}{index}", f"{{n}}.{field.name}{index}"
    span, magnitude = number(span_of(field)), number(_largest_magnitude(field))
    forms = (
        TermForm("high", f"{after} / {span}"),
        TermForm("low", f"-{after} / {span}"),
        TermForm("large", f"np.abs({after}) / {magnitude}"),
        TermForm("small", f"-np.abs({after}) / {magnitude}"),
        TermForm("gain", f"({after} - {before}) / {span}", recurring=False),
        TermForm("growth", f"(np.abs({after}) - np.abs({before})) / {magnitude}", recurring=False),
    )
    return Feature(name, "quantity", forms, (field,))


def _flag(field: FieldInfo) -> Feature:
    forms = (
        TermForm("gained", f"({{n}}.{field.name} - {{s}}.{field.name})", recurring=False),
        TermForm("held", f"{{n}}.{field.name}"),
        TermForm("missing", f"({{n}}.{field.name} - 1)"),
    )
    return Feature(field.name, "flag", forms, (field,))


def _passed(flags: Sequence[Feature], i: int, at: str) -> str:
    """Code for whether flag `i` counts as reached. It still does once the next is set, as a used key may be dropped."""
    own, *later = (f"{{{at}}}.{flag.name}" for flag in flags[i : i + 2])
    return f"np.maximum({own}, {later[0]})" if later else own


def milestone_bonus(flags: Sequence[Feature], i: int) -> TermForm:
    """A bonus for reaching flag `i`, in a task whose flags are reached in order, such as key, door and goal."""
    return TermForm("gained", f"({_passed(flags, i, 'n')} - {_passed(flags, i, 's')})", recurring=False)


def milestone_progress(flags: Sequence[Feature], legs: Sequence[Feature], i: int) -> TermForm:
    """Progress along the distance `legs[i]`, which counts between flag `i - 1` and flag `i`.

    Like the bonus it is a difference of potentials, so no loop earns anything. Progress that is merely gated on a
    flag would reward dropping a key and picking it up again.
    """
    a, b = legs[i].fields

    def remaining(at: str) -> str:
        way = f"{distance_code(a, b, at)} / {number(span_of(a, b))}"
        way = f"np.where({_passed(flags, i - 1, at)} > 0, {way}, 1)" if i else way
        return way if i == len(legs) - 1 else f"{way} * (1 - {_passed(flags, i, at)})"

    return TermForm("progress", f"({remaining('s')} - {remaining('n')})", recurring=False)


_OPENING = "import numpy as np\n\n\ndef reward(state, action, next_state):\n"


@dataclass(frozen=True)
class Term:
    """One component of a reward: `weight * expression`."""

    name: str
    weight: float
    expression: str


@dataclass(frozen=True)
class Recipe:
    """A reward function whose last statement returns a dict of weighted terms."""

    terms: tuple[Term, ...] = ()
    opening: str = _OPENING
    """The text before `return`."""
    closing: str = ""
    """The text after the function."""
    parameters: tuple[str, ...] = ("state", "action", "next_state")
    indent: str = "    "

    @staticmethod
    def read(code: str) -> "Recipe | None":
        """The parsed code. None unless it imports `numpy as np`, and `reward` ends by returning a dict literal."""
        try:
            body = ast.parse(code).body
        except SyntaxError:
            return None
        if any(getattr(n, "module", None) == ADAPTERS for n in body):  # Its `reward` is not batched.
            return None
        functions = [n for n in body if isinstance(n, ast.FunctionDef) and n.name == "reward"]
        last = functions[-1].body[-1] if functions else None
        if not (isinstance(last, ast.Return) and isinstance(last.value, ast.Dict)):
            return None
        lines = code.split("\n")
        indent = lines[last.lineno - 1][: last.col_offset]
        pairs = list(zip(last.value.keys, last.value.values, strict=True))
        terms = tuple(_term(str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
        parameters = tuple(argument.arg for argument in functions[-1].args.args[:3])
        if len(terms) < len(pairs) or indent.strip() or len(parameters) < 3:
            return None
        opening = "\n".join(lines[: last.lineno - 1]) + "\n"
        if "import numpy as np" not in opening:
            return None
        return Recipe(terms, opening, "\n".join(lines[last.end_lineno :]), parameters, indent)

    def code(self) -> str:
        """The reward's source."""

        def entry(term: Term) -> str:
            name = f'"{term.name}"' if term.name.isidentifier() else repr(term.name)
            negative = term.expression.startswith("-")
            value = f"{number(-term.weight if negative else term.weight)} * {term.expression.removeprefix('-')}"
            return f"{self.indent}    {name}: {value},\n"

        body = f"{self.indent}return {{\n{''.join(map(entry, self.terms))}{self.indent}}}\n"
        return self.opening + body + self.closing

    def plus(self, feature: Feature, form: TermForm, weight: float) -> "Recipe":
        """A copy with a term for the feature, which replaces any of the same form."""
        return self.with_term(f"{feature.name}_{form.name}", weight, form.expression)

    def with_term(self, name: str, weight: float, expression: str) -> "Recipe":
        """A copy with one more term, which replaces any of the same name."""
        state, action, next_state = self.parameters
        expression = expression.format(s=state, a=action, n=next_state)
        return replace(self, terms=(*self.without(name).terms, Term(name, weight, expression)))

    def without(self, *names: str) -> "Recipe":
        return replace(self, terms=tuple(term for term in self.terms if term.name not in names))

    def scaled(self, name: str, factor: float) -> "Recipe":
        """A copy in which one term's weight is multiplied by `factor`."""
        terms = (replace(t, weight=t.weight * factor) if t.name == name else t for t in self.terms)
        return replace(self, terms=tuple(terms))


def _term(name: str, value: ast.expr) -> Term:
    """A term from a dict entry. Its weight is the number that opens a product or quotient, or else 1."""
    text, first = ast.unparse(value), value
    while isinstance(first, ast.BinOp) and isinstance(first.op, ast.Mult | ast.Div):
        first = first.left
    lead = ast.unparse(first)
    if text.startswith(f"{lead} * ") and lead.removeprefix("-").replace(".", "", 1).isdigit():
        rest = text.removeprefix(f"{lead} * ")
        if not rest.startswith("-"):
            return Term(name, abs(float(lead)), ("-" if lead.startswith("-") else "") + rest)
    return Term(name, 1.0, f"({text})")
