"""The description of a task that proposers, the sandbox and the report read. It never holds the reference reward."""

from math import prod
from typing import Any, Literal

import numpy as np

from rewardsmith.records.base import Record, Stored

SuccessAt = Literal["any", "last", "share"]
Over = Literal["mean", "max", "min", "sum", "last", "custom"]


class FieldInfo(Record):
    """One named quantity of the state, such as a position, with what random actions showed of it."""

    name: str
    shape: tuple[int, ...]
    """Without the batch axis: `()` for a number."""
    doc: str = ""
    kind: Literal["position", "angle", "velocity", "flag", "other"] = "other"
    role: Literal["effector", "gripper", "object", "goal", "foot_contact", "body_contact"] | None = None
    source: str = ""
    """The expression that reads it, such as `obs[0:3]`."""
    low: float = 0.0
    high: float = 0.0
    """The range of its values under random actions."""
    ranges: tuple[tuple[float, float], ...] = ()
    """The same for each coordinate of a short vector."""
    start: tuple[float, ...] = ()
    """With a role: its mean at the start of an episode."""
    column: int | None = None
    """With a role: the index at which the flat observation holds it, if it does, apart from the constant `offset`."""
    offset: tuple[float, ...] = ()
    appended: Literal["running", "requirement"] | None = None
    """None for a field that is read from the environment. After those, the row holds each `Field(update=)`, and then
    each requirement's measure of the step."""

    @property
    def size(self) -> int:
        return prod(self.shape)


class RequirementInfo(Record):
    """A limit on an episode, such as a mean speed error of at most 0.25 m/s."""

    name: str
    field: str
    """The field that holds its measure of each step: `next_state.<field>` measures the step that led there."""
    over: Over = "mean"
    """How the steps' measures make the episode's value. `custom` is a function of the task's."""
    min: float | None = None
    max: float | None = None
    unit: str = ""
    doc: str = ""
    idle_meets: bool = False
    """Whether a policy that does nothing meets it. If not, it states the goal, as a speed does.

    Where that policy falls over, the first half of its episodes counts, unless that would leave the task no goal.
    """
    spread: float = 1.0
    """The size of its values under random actions. It is the `scale` where the limit is zero."""

    @property
    def scale(self) -> float:
        """The change of value that moves `ratio` by 1: half the width of a band, or else the size of the limit."""
        if self.min is not None and self.max is not None and self.min < self.max:
            return (self.max - self.min) / 2
        return abs(self.min or self.max or self.spread)

    @property
    def limit(self) -> str:
        """The limit in words, such as "at most 0.25 m/s"."""
        if self.min is None:
            words = f"at most {self.max:g}"
        elif self.max is None:
            words = f"at least {self.min:g}"
        else:
            words = f"from {self.min:g} to {self.max:g}"
        return f"{words} {self.unit}".rstrip()

    def meets(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def ratio(self, value: Any) -> Any:
        """A value, or an array of them, as a multiple of the limit: 1 at the limit, above 1 if missed, never negative.

        For positive limits it is `value / max`, or `2 - value / min`. In a band it is 0 in the middle.
        """
        above = -np.inf if self.max is None else value - self.max
        below = -np.inf if self.min is None else self.min - value
        ratios = np.maximum(0.0, 1 + np.maximum(above, below) / self.scale)
        return ratios if np.ndim(ratios) else float(ratios)


class ActionInfo(Record):
    """The action space. Learners and simulators exchange actions as flat float64 arrays of `size` values."""

    kind: Literal["box", "discrete", "multi_discrete"]
    shape: tuple[int, ...]
    """As a reward sees it, without the batch axis: `()` for `discrete`."""
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]
    """Inclusive bounds of each flattened value. None is unbounded."""
    doc: str = ""

    @property
    def size(self) -> int:
        return prod(self.shape)


class MotionStats(Record):
    """How fast things move under random actions. The learners' time scales and the grammar's distances follow it."""

    episode_steps: float = 0.0
    """How long an episode lasts, or the time limit if none ended."""
    change: float = 1.0
    """What one step typically changes, as a share of a field's range. 1 if the fields move in whole numbers."""
    length: float | None = None
    """With roles: the mean distance at the start from effector to object or goal, and from object to goal."""
    speed: float | None = None
    """With an effector: the distance that it covers in a fast step."""


class TaskRef(Record):
    """Enough to load a task in another process, and to know when its behaviour changed."""

    name: str
    """A built-in name, or a task file's path as the user gave it."""
    fingerprint: str
    """Covers the environment, fields and score, but not the goal's or the fields' wording."""
    success_at: SuccessAt = "any"
    """The rule in force: the task's own, unless `evaluate.success_at` is set."""

    @property
    def source(self) -> str:
        """The part that covers its code and its packages' versions. Format 1 had no other."""
        return self.fingerprint.partition("-")[0]

    @property
    def behaviour(self) -> str:
        """The part that covers a few seeded steps. Empty for a built-in task."""
        return "".join(self.fingerprint.split("-")[2:])


class TaskInfo(Stored):
    """What `describe` found out about a task."""

    ref: TaskRef
    goal: str
    fields: tuple[FieldInfo, ...]
    action: ActionInfo
    observation_size: int
    measure: Literal["success", "score"] | None
    """What the benchmark score is: a success rate, the task's own metric, or missing."""
    measure_doc: str = ""
    episode_steps: int
    can_terminate: bool
    """Whether an episode can end before its time limit."""
    terminates_on_success: bool | None = None
    """As the `Task` states it, or as a trial of the environment showed. None if it is not known."""
    truncates_early: bool = False
    """Random actions met a `truncated` that no time limit explains, such as for leaving the bounds."""
    own_time_limit: int | None = None
    """The step before `episode_steps` at which the environment always truncates, if random actions showed one."""
    longest_trial: int | None = None
    """The most steps that random actions lasted, so no time limit is shorter. None for a built-in task."""
    usual_fields: tuple[str, ...] = ()
    """The `info` fields without a default that an ordinary step reports. A step that leaves one out is refused."""
    adapted: bool = False
    """Whether the environment is used as `tasks.wrappers` adapts it. False before format 3."""
    alone: str = ""
    """Why a process can hold only one of its environments, if that is so."""
    side_by_side: bool = False
    """Whether policies are scored in many copies of a `vector_env` at once. If its seed does not decide each copy's
    episode, they are scored one episode at a time, so that videos and the audit can replay those episodes."""
    mjlab: str = ""
    """The id of the mjlab environment that the task names, if it does."""
    pace: MotionStats = MotionStats()
    requirements: tuple[RequirementInfo, ...] = ()
    """With any, `measure` is `success`, and an episode succeeds only if it meets them all."""
    success_test: bool = True
    """False if `measure` is `success` through the requirements alone."""
    observed: tuple[str, ...] = ()
    """What every policy sees after the `observation_size` values of the environment, since the score depends on it:
    the running fields, and `prev_action` or `step` if a requirement, `success` or `score` reads it."""

    @property
    def has_success_test(self) -> bool:
        return self.measure == "success" and self.success_test

    @property
    def own_fields(self) -> list[FieldInfo]:
        """The fields that are read from the environment. They come first in a state row."""
        return [field for field in self.fields if not field.appended]

    def having(self, role: str) -> list[FieldInfo]:
        """The positions with this role, as declared."""
        return [field for field in self.fields if field.role == role and len(field.shape) <= 1]

    def columns(self) -> dict[str, slice]:
        """Where each field lies in a state row."""
        columns, start = {}, 0
        for field in self.fields:
            columns[field.name] = slice(start, start + field.size)
            start += field.size
        return columns
