"""The grammar's vocabulary: readable terms built from the kinds and roles of a task's fields.

Nothing here reads a task's name, its goal or a field's description. In expressions, `{s}`, `{a}` and `{n}`
stand for the reward's three parameters.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

from rewardsmith.records.task import FieldInfo, TaskInfo

PLACED = ("effector", "object", "goal")
"""A field with such a role is a place, whatever its name suggests."""
ROLE_ORDER = (*PLACED, "gripper", None)


@dataclass(frozen=True)
class Form:
    """One way to pay for a subject. A weight of 1 makes it worth about 1."""

    name: str
    expression: str
    recurring: bool = True
    """Paid again at every step, as opposed to once per change."""


@dataclass(frozen=True)
class Subject:
    """Something that a reward can care about."""

    name: str
    family: str
    """`distance`, `quantity`, `flag`, `calm` or `time`."""
    forms: tuple[Form, ...]
    fields: tuple[FieldInfo, ...] = ()

    @property
    def roles(self) -> tuple[str | None, ...]:
        return tuple(field.role for field in self.fields)

    def form(self, name: str) -> Form:
        return next(form for form in self.forms if form.name == name)


def number(value: float) -> str:
    return repr(float(f"{value:.2g}"))


def subjects(task: TaskInfo) -> list[Subject]:
    points = [f for f in task.fields if (f.kind == "position" or f.role in PLACED) and len(f.shape) == 1]
    points.sort(key=lambda field: ROLE_ORDER.index(field.role))
    found = [_distance(a, b) for a, b in combinations(points, 2) if a.shape == b.shape]
    paired = {field.name for subject in found for field in subject.fields}
    for field in task.fields:
        if not field.shape:
            found.append(_flag(field) if field.kind == "flag" else _quantity(field, field.name, ""))
        elif len(field.shape) == 1 and field.name not in paired and field.high > field.low:
            size = f"np.sum({{n}}.{field.name} ** 2, axis=1) / {number(field.size * _reach(field) ** 2)}"
            found.append(Subject(field.name, "calm", (Form("small", f"-{size}"),), (field,)))
            if field.size <= 4:
                found += [_quantity(field, f"{field.name}{i}", f"[:, {i}]") for i in range(field.size)]
    if task.action.kind == "box" and len(task.action.shape) == 1:
        bound = max(abs(b or 1.0) for b in task.action.high)
        effort = f"-np.sum({{a}} ** 2, axis=1) / {number(task.action.size * bound**2)}"
        found.append(Subject("effort", "calm", (Form("cost", effort),)))
    if task.can_terminate:
        forms = (Form("cost", "-np.ones(len({a}))"), Form("bonus", "np.ones(len({a}))"))
        found.append(Subject("time", "time", forms))
    return found


def span_of(*fields: FieldInfo) -> float:
    return max(f.high for f in fields) - min(f.low for f in fields) or 1.0


def _reach(field: FieldInfo) -> float:
    return max(abs(field.low), abs(field.high)) or 1.0


def gap_between(a: FieldInfo, b: FieldInfo, at: str) -> str:
    return f"np.linalg.norm({{{at}}}.{a.name} - {{{at}}}.{b.name}, axis=1)"


def _distance(a: FieldInfo, b: FieldInfo) -> Subject:
    gap, span = partial(gap_between, a, b), span_of(a, b)
    forms = (
        Form("distance", f"-{gap('n')} / {number(span / 4)}"),
        Form("near", f"(1 - np.tanh({gap('n')} / {number(span / 4)}))"),
        Form("close", f"np.exp(-{gap('n')} / {number(span / 8)})"),
        Form("progress", f"({gap('s')} - {gap('n')}) / {number(span)}", recurring=False),
    )
    name = f"{a.name.removesuffix('_pos')}_to_{b.name.removesuffix('_pos')}"
    return Subject(name, "distance", forms, (a, b))


def _quantity(field: FieldInfo, name: str, index: str) -> Subject:
    before, after = f"{{s}}.{field.name}{index}", f"{{n}}.{field.name}{index}"
    span, reach = number(span_of(field)), number(_reach(field))
    forms = (
        Form("high", f"{after} / {span}"),
        Form("low", f"-{after} / {span}"),
        Form("large", f"np.abs({after}) / {reach}"),
        Form("small", f"-np.abs({after}) / {reach}"),
        Form("gain", f"({after} - {before}) / {span}", recurring=False),
        Form("growth", f"(np.abs({after}) - np.abs({before})) / {reach}", recurring=False),
    )
    return Subject(name, "quantity", forms, (field,))


def _flag(field: FieldInfo) -> Subject:
    forms = (
        Form("gained", f"({{n}}.{field.name} - {{s}}.{field.name})", recurring=False),
        Form("held", f"{{n}}.{field.name}"),
        Form("missing", f"({{n}}.{field.name} - 1)"),
    )
    return Subject(field.name, "flag", forms, (field,))
