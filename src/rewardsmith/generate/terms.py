"""The terms that the grammar builds rewards from, derived from the shapes, kinds and roles of a task's fields.

Nothing here reads a task's name, its goal or a field's description. In expressions, `{s}`, `{a}` and `{n}` stand for
the reward's parameters: state, action and next state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from rewardsmith.records.task import FieldInfo, TaskInfo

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
    """Every feature of the task. At least one of them reads a field."""
    points = [f for f in task.fields if f.role in POSITION_ROLES or (f.kind == "position" and f.shape)]
    points.sort(key=lambda field: ROLE_ORDER.index(field.role))
    found = [_distance(a, b) for a, b in combinations(points, 2) if _comparable(a, b)]
    paired = {field.name for feature in found for field in feature.fields}
    # An array that random actions never change is a last resort.
    others_usable = bool(found) or any(not field.shape or field.high > field.low for field in task.fields)
    for field in task.fields:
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
