"""The grammar's vocabulary: readable terms built from the kinds and roles of a task's fields.

Nothing here reads a task's name, its goal or a field's description. In expressions, `{s}`, `{a}` and `{n}`
stand for the reward's three parameters.
"""

from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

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
    points = [f for f in task.fields if f.role in PLACED or (f.kind == "position" and f.shape)]
    points.sort(key=lambda field: ROLE_ORDER.index(field.role))
    found = [_distance(a, b) for a, b in combinations(points, 2) if _comparable(a, b)]
    paired = {field.name for subject in found for field in subject.fields}
    # An array that random actions never change is a last resort.
    others_usable = bool(found) or any(not field.shape or field.high > field.low for field in task.fields)
    for field in task.fields:
        if not field.shape:
            found.append(_flag(field) if field.kind == "flag" else _quantity(field, field.name, ""))
        elif field.name not in paired and (field.high > field.low or not others_usable):
            axes = 1 if len(field.shape) == 1 else tuple(range(1, 1 + len(field.shape)))
            size = f"np.sum({{n}}.{field.name} ** 2, axis={axes}) / {number(field.size * _reach(field) ** 2)}"
            found.append(Subject(field.name, "calm", (Form("small", f"-{size}"),), (field,)))
            if field.size <= 4:
                for i, index in enumerate(np.ndindex(field.shape)):
                    found.append(_quantity(field, f"{field.name}{i}", f"[:, {', '.join(map(str, index))}]"))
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


def gap_between(a: FieldInfo, b: FieldInfo, at: str) -> str:
    """Code for the distance between two positions in state `at` (`s` or `n`). For several points, their mean."""
    gap, axes = difference(a, b, f"{{{at}}}"), max(len(a.shape), len(b.shape))
    if axes == 0:
        return f"np.abs({gap})"
    if axes == 1:
        return f"np.linalg.norm({gap}, axis=1)"
    return f"np.linalg.norm({gap}, axis=-1).mean(axis={1 if axes == 2 else tuple(range(1, axes))})"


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
