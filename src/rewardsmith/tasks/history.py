"""Computes all that depends on an episode so far: history, running fields and requirements. It needs only NumPy.

*History* is `prev_action`, `step`, `terminated` and `start`, which every state has. It travels beside the state rows,
in `Transitions`. Running fields, and then each requirement's measure of the step, are columns at the end of a row.
Searches and exports share this code, so that both pay and score alike.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rewardsmith.errors import nearest
from rewardsmith.records.arrays import Array, Transitions, history_rows
from rewardsmith.tasks.faults import BATCHED, TaskFault, error_line
from rewardsmith.tasks.requirements import REDUCTIONS
from rewardsmith.tasks.scoring import Ending
from rewardsmith.tasks.task import Task

HISTORY = ("prev_action", "step", "terminated")
ACTION = "the action"
Read = Callable[[str], Array]
"""Gives a batch's values by key: `ACTION`; "x" of the new state, "state.x" of the one before it, or "start.x"."""


class State:
    """What a task's function is given: a batch of states, with `names` as attributes."""

    def __init__(self, read: Read, names: tuple[str, ...], prefix: str = "") -> None:
        self._read, self._names, self._prefix = read, names, prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in (*self._names, "start"):
            raise AttributeError(f"There is no field {name!r}", name=name, obj=self)
        value = self._read(self._prefix + name) if name in self._names else State(self._read, self._names, "start.")
        return self.__dict__.setdefault(name, value)


class History:
    """A task's running fields, requirements and score, as pure functions of transitions.

    `shapes` are those of the fields that are read from the environment. A fault of the task's code raises TaskFault.
    """

    def __init__(
        self, task: Task, shapes: Mapping[str, tuple[int, ...]], action_shape: tuple[int, ...], discrete: bool
    ) -> None:
        self.task, self.action_shape = task, action_shape
        self._action_type = np.int64 if discrete else np.float64
        running = {name: field.initial for name, field in task.fields.items() if field.update}
        self._initial = {name: np.asarray(0 if value is None else value) for name, value in running.items()}
        self.shapes = {**shapes, **{name: value.shape for name, value in self._initial.items()}}
        """Every field's shape, in the order of a state row."""
        self.names = tuple(dict.fromkeys([*self.shapes, *HISTORY]))
        """What the task's functions can read of a state, apart from `start`."""
        self.measures: dict[str, str] = {}
        """The field that holds each requirement's measure: the requirement's name, unless that is taken."""
        for name in task.requirements:
            field = name
            while field in (*self.shapes, *HISTORY, "start") or (field != name and field in task.requirements):
                field += "_measure"
            self.measures[name], self.shapes[field] = field, ()
        self.columns: dict[str, slice] = {}
        self.width = 0
        for name, shape in self.shapes.items():
            self.columns[name] = slice(self.width, self.width + math.prod(shape))
            self.width += math.prod(shape)
        self.own_width = sum(map(math.prod, shapes.values()))

        reads = {key.removeprefix("state.") for key in self._keys_read()}
        self.observed = (*self._initial, *(n for n in ("prev_action", "step") if n in reads and n not in self.shapes))
        """What a policy must see beside the environment's observation, because the score depends on it."""
        self.is_needed = self.width > self.own_width or not reads <= self.shapes.keys()
        """False if the environment's own rows are all that the task's score needs."""

    def _keys_read(self) -> set[str]:
        """Tries the measures and the score function on made-up states, and notes what they ask for."""
        keys: set[str] = set()
        # Each value is usable as an index and a divisor, and no two are equal, as a thing and its goal would be.
        rows = np.random.default_rng(0).uniform(1, 2, (2, self.width))
        actions = np.ones((2, math.prod(self.action_shape)))
        read = self.reader(Transitions(rows, actions, rows, rows, history_rows(actions, np.ones(2), np.zeros(2))))

        def noting(key: str) -> Array:
            keys.add(key)
            return read(key)

        functions: list[Callable[[Read, int], Array]] = [partial(self.measure, name) for name in self.measures]
        if callable(self.task.success or self.task.score):
            functions.append(self.raw_scores)
        for function in functions:
            with suppress(TaskFault), np.errstate(all="ignore"):
                function(noting, 2)
        return keys

    def reader(self, steps: Transitions) -> Read:
        """Reads transitions of whole rows. Each value is a new array."""

        def read(key: str) -> Array:
            which, _, name = key.rpartition(".")
            if key == ACTION:
                return self._as_actions(steps.action)
            if name in self.columns:
                rows = {"": steps.next_state, "state": steps.state, "start": steps.start}[which]
                assert rows is not None
                is_flag = name in self._initial and self._initial[name].dtype == bool
                values = rows[:, self.columns[name]].astype(bool if is_flag else np.float64)
                return values.reshape(len(rows), *self.shapes[name])
            assert steps.history is not None
            history = np.zeros_like(steps.history) if which == "start" else steps.history
            if name == "prev_action":
                return self._as_actions(history[:, :-2] if which else steps.action)
            if name == "step":
                return history[:, -2].astype(np.int64) + (0 if which else 1)
            return np.zeros(len(steps), dtype=bool) if which else history[:, -1] != 0

        return read

    def _as_actions(self, rows: Array) -> Array:
        return rows.astype(self._action_type).reshape(len(rows), *self.action_shape)

    def first(self, rows: Array) -> Array:
        """The whole rows of initial states, from the environment's. A measure there is that of standing still."""
        whole = np.zeros((len(rows), self.width))
        whole[:, : self.own_width] = rows[:, : self.own_width]
        for name, value in self._initial.items():
            whole[:, self.columns[name]] = value.ravel()
        idle, none = np.zeros((len(rows), math.prod(self.action_shape))), np.zeros(len(rows))
        read = self.reader(Transitions(whole, idle, whole, whole, history_rows(idle, none, none)))
        with np.errstate(all="ignore"):  # No step has led here, so these values count for nothing.
            for name, field in self.measures.items():
                values = self.measure(name, read, len(rows))
                whole[:, self.columns[field].start] = np.where(np.isfinite(values), values, 0)
        return whole

    def advance(self, steps: Transitions, *, made_up: bool = False) -> Transitions:
        """The transitions with the appended columns of `next_state` computed anew. It need not have them yet.

        `made_up` transitions may be impossible, so a value that is not finite becomes the one before the step.
        """
        if self.width == self.own_width:
            return steps
        rows = steps.state.copy()
        rows[:, : self.own_width] = steps.next_state[:, : self.own_width]
        steps = replace(steps, next_state=rows)
        read, count = self.reader(steps), len(rows)
        with np.errstate(all="ignore"):
            for name in self._initial:
                rows[:, self.columns[name]] = self.update(name, read, count)
            for name, field in self.measures.items():
                rows[:, self.columns[field].start] = self.measure(name, read, count)
        if made_up:
            rows[:] = np.where(np.isfinite(rows), rows, steps.state)
        elif not np.isfinite(rows[:, self.own_width :]).all():
            field = next(name for name, at in self.columns.items() if not np.isfinite(rows[:, at]).all())
            name = next((name for name, each in self.measures.items() if each == field), "")
            subject = f"The `measure` of {name!r}" if name else f"The `update` of {field!r}"
            raise TaskFault(f"{subject} gave NaN or infinity. Keep it finite.", name or field, entry=True)
        return steps

    def along(self, steps: Transitions) -> Transitions:
        """Made-up consecutive steps, with the appended columns of all but the first state computed anew."""
        if self.width == self.own_width:
            return steps
        states = np.vstack([steps.state[:1], steps.next_state])
        steps = replace(steps, state=states[:-1], next_state=states[1:])  # Views, so each step sees the one before.
        for rows in [slice(at, at + 1) for at in range(len(steps))] if self._initial else [slice(None)]:
            steps.next_state[rows] = self.advance(steps[rows], made_up=True).next_state
        return steps

    def update(self, name: str, read: Read, count: int) -> Array:
        """A running field's new values, of shape (count, its size)."""
        arguments = read(f"state.{name}"), State(read, self.names)
        function, shape = self.task.fields[name].update, (count, *self.shapes[name])
        wanted = f"the shape of `initial`, {shape[1:]},"
        return self._call(f"The `update` of {name!r}", name, function, arguments, shape, wanted).reshape(count, -1)

    def measure(self, name: str, read: Read, count: int) -> Array:
        """A requirement's measure of each step, of shape (count,)."""
        requirement = self.task.requirements[name]
        arguments: tuple[Any, ...] = (State(read, self.names),)
        if requirement.takes_transition:
            arguments = State(read, self.names, "state."), read(ACTION), *arguments
        return self._call(f"The `measure` of {name!r}", name, requirement.measure, arguments, (count,))

    def raw_scores(self, read: Read, count: int) -> Array:
        """What the task's `success` or `score` function returns for each new state, of shape (count,)."""
        about, function = str(self.task.measure), self.task.success or self.task.score
        return self._call(f"The `{about}` function", None, function, (State(read, self.names),), (count,))

    def _call(
        self,
        subject: str,
        entry: str | None,
        function: Any,
        arguments: Any,
        shape: tuple[int, ...],
        wanted: str = "one value",
    ) -> Array:
        fault = partial(TaskFault, about=entry or str(self.task.measure), entry=entry is not None)
        try:
            with redirect_stdout(sys.stderr):
                values = np.asarray(function(*arguments), dtype=np.float64)
        except Exception as error:
            misspelt = isinstance(error, AttributeError) and isinstance(error.obj, State) and error.name
            hint = nearest(misspelt, self.names) if misspelt else BATCHED
            raise fault(f"{subject} failed: {error_line(error)}. {hint}") from error
        if values.shape not in (shape, (*shape, 1)):
            found = f"gave shape {values.shape} for {shape[0]} states"
            raise fault(f"{subject} must give {wanted} per state, but {found}. {BATCHED}")
        return values.reshape(shape)

    def scores(self, read: Read, count: int) -> Array:
        """Each new state's success (0 or 1), or what it adds to the score. Like `raw_scores`, but checked."""
        values, about = self.raw_scores(read, count), str(self.task.measure)
        if not math.isfinite(values.sum()):
            raise TaskFault(f"The `{about}` function gave NaN or infinity. Keep it finite.", about)
        if about == "success" and len(others := values[(values != 0) & (values != 1)]):
            raise TaskFault(
                f"The `success` function must give True or False, but gave {others[0]:.3g}, which would count as a "
                "success. Compare it with a limit, as in `distance < 0.05`, or give the function as `score=`.",
                about,
            )
        return values.copy()

    def step_scores(self, read: Read, outcomes: Array) -> Array:
        """Each step's success or score by the task's own test. `outcomes` are an adapter's, as in `SimSteps`."""
        if callable(self.task.success or self.task.score):
            return self.scores(read, len(outcomes))
        return outcomes[:, 0 if self.task.score else 1]

    def values(self, rows: Array) -> dict[str, float]:
        """Each requirement's value, from the state rows that an episode's steps led to, or from their last columns."""
        values = {}
        for column, (name, requirement) in enumerate(self.task.requirements.items(), -len(self.measures)):
            reduce = REDUCTIONS[requirement.over] if isinstance(requirement.over, str) else requirement.over
            advice = "It must turn one episode's values, however few, into one finite number."
            try:
                with redirect_stdout(sys.stderr):
                    values[name] = np.asarray(reduce(rows[:, column].copy()), np.float64).item()
            except Exception as error:
                raise TaskFault(
                    f"The `over` of {name!r} failed: {error_line(error)}. {advice}", name, entry=True
                ) from error
            if not math.isfinite(values[name]):
                raise TaskFault(f"The `over` of {name!r} gave NaN or infinity. {advice}", name, entry=True)
        return values

    def missed(self, values: Mapping[str, float]) -> list[str]:
        """The requirements that these values of an episode do not meet."""
        return [name for name, value in values.items() if not self.task.requirements[name].meets(value)]

    def named(self, rows: Array) -> dict[str, Array]:
        """Whole rows, or the environment's own, as fields by name, each of shape (rows, *its shape)."""
        held = {name: at for name, at in self.columns.items() if at.stop <= rows.shape[1]}
        return {name: rows[:, at].reshape(len(rows), *self.shapes[name]) for name, at in held.items()}

    def policy_inputs(self, names: Iterable[str], rows: Array, prev_actions: Array, steps: Array) -> list[Array]:
        """The columns that a policy which observes `names` sees after the environment's flat observation."""
        history = {"prev_action": prev_actions, "step": steps[:, None]}
        return [rows[:, self.columns[name]] if name in self.columns else history[name] for name in names]


class Tracker:
    """Follows an episode in each of several copies of an environment. `copies` is an array of their indices."""

    def __init__(self, history: History, num_envs: int) -> None:
        self.history = history
        self.states, self._starts = np.zeros((2, num_envs, history.width))
        self._prev_actions = np.zeros((num_envs, math.prod(history.action_shape)))
        self._steps = np.zeros(num_envs, dtype=np.int64)
        self._measured = np.zeros((num_envs, 1, len(history.measures)))

    def reset(self, copies: Array, rows: Array) -> None:
        self.states[copies] = self._starts[copies] = self.history.first(rows)
        self._prev_actions[copies] = self._steps[copies] = 0

    def step(self, copies: Array, actions: Array, rows: Array, endings: Array, outcomes: Array) -> tuple[Array, Array]:
        """Takes one simulator step of each copy, with the environment's new rows, and updates `states`.

        Returns the step scores, and whether each step ends an episode that missed a requirement.
        """
        history, taken = self.history, self._steps[copies]
        past = history_rows(self._prev_actions[copies], taken, endings == Ending.TERMINATED)
        steps = history.advance(Transitions(self.states[copies], actions, rows, self._starts[copies], past))
        self.states[copies], self._prev_actions[copies], self._steps[copies] = steps.next_state, actions, taken + 1
        missed = np.zeros(len(copies), dtype=bool)
        if history.measures:
            if taken.max() == self._measured.shape[1]:
                self._measured = np.concatenate([self._measured, self._measured], axis=1)
            self._measured[copies, taken] = steps.next_state[:, -len(history.measures) :]
            for at in np.flatnonzero(endings):
                missed[at] = bool(history.missed(self.values(copies[at])))
            if history.task.success is None:  # To last is then all that is left to succeed at.
                return (endings != Ending.RUNNING).astype(np.float64), missed
        return history.step_scores(history.reader(steps), outcomes), missed

    def values(self, copy: int) -> dict[str, float]:
        """Each requirement's value over the copy's episode so far, which must have a step."""
        return self.history.values(self._measured[copy, : self._steps[copy]])
