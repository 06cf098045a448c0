"""Checks a Task as it is written, before any environment is built."""

import keyword
from collections.abc import Mapping
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np

from rewardsmith.errors import nearest
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.scoring import SUCCESS_RULES

MAX_FIELDS = 500
MAX_TEXT_CHARS = 20_000
MAX_EPISODE_STEPS = 100_000
_CHOICES = {
    "kind": ("position", "angle", "velocity", "flag", "other"),
    "role": ("effector", "gripper", "object", "goal"),
}
_TEXT = f"text of at most {MAX_TEXT_CHARS:,} characters"
_STEPS = f"a whole number from 1 to {MAX_EPISODE_STEPS:,}"


def validate(task: Any) -> None:
    """Raises TaskFault for the first argument that is wrong."""
    rules = {
        "env": (
            isinstance(task.env, str) or callable(task.env),
            "a Gymnasium id, or a function that builds a new environment, as in env=lambda: MyEnv()",
        ),
        "env_kwargs": (
            isinstance(task.env_kwargs, Mapping) and all(isinstance(key, str) for key in task.env_kwargs),
            "a dict of the constructor's arguments, as in env_kwargs={'gravity': -3.7}",
        ),
        "goal": (_is_text(task.goal) and task.goal.strip(), f"what the agent should do, as {_TEXT}"),
        "action_doc": (_is_text(task.action_doc), _TEXT),
        "fields": (
            isinstance(task.fields, Mapping) and 0 < len(task.fields) <= MAX_FIELDS,
            f"a dict of 1 to {MAX_FIELDS} fields, as in {{'position': Field(obs=0)}}",
        ),
        "success": (
            task.success is None or callable(task.success) or (isinstance(task.success, str) and task.success),
            "a function of a batch of states, or a key of `info`",
        ),
        "success_at": (task.success_at in SUCCESS_RULES, "'any', 'last' or 'share'"),
        "score": (
            task.score is None or callable(task.score) or task.score == "return",
            "a function of a batch of states, or 'return'",
        ),
        "max_steps": (_is_steps(task.max_steps), _STEPS),
        "action_repeat": (_is_steps(task.action_repeat), _STEPS),
        "hold": (_is_steps(task.hold), _STEPS),
        "can_terminate": (isinstance(task.can_terminate, bool), "True or False"),
        "terminates_on_success": (isinstance(task.terminates_on_success, bool | None), "True, False or None"),
        "python": (
            task.python is None or (isinstance(task.python, str | PathLike) and str(task.python).strip()),
            "the path of an interpreter, as in python='sim-venv/bin/python'",
        ),
    }
    for name, (ok, wanted) in rules.items():
        if not ok:
            raise TaskFault(f"`{name}` is {getattr(task, name)!r:.80}. It must be {wanted}.", name)
    if task.success is not None and task.score is not None:
        raise TaskFault("The task has both `success` and `score`, and only one can count. Remove one.", "score")
    if task.success is None and task.success_at != "any":
        raise TaskFault("`success_at` has no success test to apply. Add `success=`, or remove it.", "success_at")
    for name, field in task.fields.items():
        if problem := _field_problem(name, field):
            raise TaskFault(problem, name, field=True)


def _field_problem(name: Any, field: Any) -> str | None:
    usable = isinstance(name, str) and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    if not usable or name.startswith("_"):
        return "cannot be written as `state.<name>`. Use letters, digits and _, and start with a letter."
    if not isinstance(field, Field):
        return f"is {field!r:.80}. It must be a Field, as in Field(obs=0)."
    if sum(source is not None for source in (field.obs, field.info, field.get)) != 1:
        return "needs exactly one of `obs`, `info` and `get`, as in Field(obs=0)."
    if field.get is not None and not callable(field.get):
        return "has a `get` that is not a function. Write it as get=lambda env: env.state[0]."
    if field.info is not None and not isinstance(field.info, str):
        return "has an `info` that is not a key. Write it as info='distance'."
    if field.default is not None and (field.info is None or not _is_numbers(field.default)):
        return "has a `default`, which must be finite numbers for a key of `info`, as in Field(info='hit', default=0)."
    if callable(field.obs):
        return "has a function as its `obs`. Give an index, a slice or a key, or use get=lambda env: ..."
    if not _is_text(field.doc):
        return f"has a `doc` that is not {_TEXT}. Fix it."
    for option, valid in _CHOICES.items():
        value = getattr(field, option)
        if value is not None and value not in valid:
            return f"has the {option} {value!r}, not one of {', '.join(valid)}. {nearest(str(value), valid)}"
    return None


def _is_numbers(value: Any) -> bool:
    try:
        return bool(np.isfinite(np.asarray(value, np.float64)).all())
    except (TypeError, ValueError):
        return False


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= MAX_TEXT_CHARS


def _is_steps(value: Any) -> bool:
    return value is None or (isinstance(value, Integral) and 1 <= int(value) <= MAX_EPISODE_STEPS)
