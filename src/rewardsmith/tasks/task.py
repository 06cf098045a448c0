"""`Task`: an environment, a goal in words, the fields that rewards may read, and a score.

Its arguments are checked before any environment is built.
"""

from __future__ import annotations

import dataclasses
import keyword
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from rewardsmith.errors import nearest
from rewardsmith.records.arrays import Array
from rewardsmith.tasks.building import adapt_to_task, make_env
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.requirements import Requirement, accepts
from rewardsmith.tasks.scoring import SUCCESS_RULES
from rewardsmith.tasks.vector import SingleCopy, VectorDriver

if TYPE_CHECKING:
    from rewardsmith.records.task import SuccessAt
    from rewardsmith.tasks.sources import TaskSources


MAX_FIELDS = 500
MAX_REQUIREMENTS = 30
MAX_TEXT_CHARS = 20_000
MAX_EPISODE_STEPS = 100_000
_CHOICES = {
    "kind": ("position", "angle", "velocity", "flag", "other"),
    "role": ("effector", "gripper", "object", "goal", "foot_contact", "body_contact"),
}
_TEXT = f"text of at most {MAX_TEXT_CHARS:,} characters"
_BAD_NAME = "cannot be written as `state.<name>`. Use letters, digits and _, and start with a letter."
_STEPS = f"a whole number from 1 to {MAX_EPISODE_STEPS:,}"


def validate(task: Any) -> None:
    """Raises TaskFault for the first argument that is wrong."""
    rules = {
        "env": (
            isinstance(task.env, str) or callable(task.env) or task.is_batched,
            "a Gymnasium id, or a function that builds a new environment, as in env=lambda: MyEnv()",
        ),
        "vector_env": (
            task.vector_env is None or callable(task.vector_env),
            "a function from a number of copies to a new vector environment, as in vector_env=lambda n: MyEnvs(n)",
        ),
        "mjlab": (
            task.mjlab is None or (isinstance(task.mjlab, str) and task.mjlab),
            "the id of a registered mjlab environment, as in mjlab='Mjlab-Cartpole-Balance'",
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
        "requirements": (
            isinstance(task.requirements, Mapping) and len(task.requirements) <= MAX_REQUIREMENTS,
            f"a dict of up to {MAX_REQUIREMENTS}, as in {{'slow': Requirement(lambda state: state.speed, max=1)}}",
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
    if task.vector_env is not None and task.env is not None:
        raise TaskFault("The task has both `env` and `vector_env`. Remove one.", "vector_env")
    if task.mjlab and (task.env is not None or task.vector_env is not None):
        raise TaskFault("`mjlab` takes the place of `env` and `vector_env`. Remove one.", "mjlab")
    if task.mjlab and task.python is None:
        raise TaskFault(
            "mjlab needs an interpreter of its own. Name it, as in python='mjlab-venv/bin/python'.", "mjlab"
        )
    if task.success is not None and task.score is not None:
        raise TaskFault("The task has both `success` and `score`, and only one can count. Remove one.", "score")
    if task.requirements and task.score is not None:
        raise TaskFault(
            "The task has both `requirements` and `score`, and its score is the share of episodes that meet the "
            "requirements. Remove `score`, or state it as one: Requirement(score, over='sum', min=...).",
            "score",
        )
    if task.success is None and task.success_at != ("last" if task.requirements else "any"):
        raise TaskFault("`success_at` has no success test to apply. Add `success=`, or remove it.", "success_at")
    for name, field in task.fields.items():
        if problem := _field_problem(name, field):
            raise TaskFault(problem, name, field=True)
        if task.mjlab and field.obs is not None:
            problem = "reads the observation, which mjlab makes noisy, and after the reward. Use get=lambda env: ..."
            raise TaskFault(problem, name, field=True)
    if not task.read_fields:
        raise TaskFault(
            "Every field has an `update`. Add one that reads the environment, as in Field(obs=0).", "fields"
        )
    for name, requirement in task.requirements.items():
        if problem := _requirement_problem(name, requirement):
            raise TaskFault(f"The requirement {name!r} {problem}", name, entry=True)


def _is_name(name: Any) -> bool:
    usable = isinstance(name, str) and name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return usable and not name.startswith("_")


def _requirement_problem(name: Any, requirement: Any) -> str | None:
    if not _is_name(name):
        return _BAD_NAME
    if not isinstance(requirement, Requirement):
        return f"is {requirement!r:.80}. It must be a Requirement, as in Requirement(lambda state: state.x, max=1)."
    if not (_is_text(requirement.doc) and _is_text(requirement.unit)):
        return f"has a `doc` or `unit` that is not {_TEXT}. Fix it."
    return requirement.problem()


def _field_problem(name: Any, field: Any) -> str | None:
    if not _is_name(name):
        return _BAD_NAME
    if not isinstance(field, Field):
        return f"is {field!r:.80}. It must be a Field, as in Field(obs=0)."
    if sum(source is not None for source in (field.obs, field.info, field.get, field.update)) != 1:
        return "needs exactly one of `obs`, `info` and `get`, as in Field(obs=0), or an `update` in their place."
    if field.update is not None and not accepts(field.update, 2):
        return "needs an `update` that is a function of two arguments, as in update=lambda last, state: last + 1."
    if field.initial is not None and (
        field.update is None or not (_is_numbers(field.initial) and np.size(field.initial))
    ):
        return "has an `initial`, which must be finite numbers for an `update`, as in Field(update=..., initial=0)."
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


RETURN = "return"
VECTOR_COPIES = 32
"""How many copies of a `vector_env` step together, unless `train.options.num_envs` says otherwise."""
Expert = Callable[[Any], Array]
"""A scripted policy: takes a `Simulator`, and returns a flat action."""
_UNSTATED: Any = None


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a search needs to know of a problem. docs/tasks.md explains each argument."""

    env: str | Callable[..., Any] | None = None
    """A Gymnasium id, or a function that returns an environment. For video, let it take `render_mode`."""
    vector_env: Callable[..., Any] | None = None
    """In place of `env`: a function from a number of copies to a `gymnasium.vector.VectorEnv`."""
    mjlab: str | None = None
    """In place of both: the id of a registered mjlab environment. It needs `python`. See docs/mjlab.md."""
    env_kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """The constructor's arguments, for either form of `env` or for `vector_env`."""
    goal: str
    fields: Mapping[str, Field]
    requirements: Mapping[str, Requirement] = dataclasses.field(default_factory=dict)
    """Limits by name. An episode succeeds only if it meets them all, and passes `success` if there is one."""
    success: Callable[[Any], Any] | str | None = None
    """A batched test of a state, or a key of `info`, which may come in an episode's last step alone."""
    success_at: SuccessAt = _UNSTATED
    """An episode scores 1 if its `last` step succeeds (the default), 1 if `any` does, or the `share` that do."""
    terminates_on_success: bool | None = None
    """True: a termination at which `success` holds is a success. False: every termination is a failure."""
    score: Callable[[Any], Any] | Literal["return"] | None = None
    """Without `success`: a batched function of a state, summed per episode; or the environment's return."""
    action_doc: str = ""
    """What the action's values do."""
    max_steps: int | None = None
    """The episode's time limit, if the environment has none or too long a one."""
    action_repeat: int | None = None
    """Simulator steps for which the `quick` profile repeats each action."""
    hold: int | None = None
    """The earlier name of `action_repeat`, which the task files of stored searches use."""
    can_terminate: bool = True
    """False promises that episodes end only at the time limit, which lets the learner centre rewards."""
    python: str | PathLike[str] | None = None
    """Another interpreter, in which the environment and each `get` run. The task's file runs in both."""
    states_success_at: bool = dataclasses.field(default=False, init=False, repr=False, compare=False)
    """Whether `success_at` was given. A search stored when the default was `any` keeps that rule if it was not."""
    _sources: TaskSources | None = dataclasses.field(default=None, init=False, repr=False, compare=False)

    suite: ClassVar[str] = "own"
    """Picks the `quick` profile's settings."""
    packages: ClassVar[tuple[str, ...]] = ("gymnasium",)
    """Distributions whose versions decide how it behaves."""
    slow: ClassVar[bool] = False
    """Whether training on it only to collect varied states would take too long."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "states_success_at", self.success_at is not _UNSTATED)
        if not self.states_success_at:
            object.__setattr__(self, "success_at", "any" if self.success is None and not self.requirements else "last")
        validate(self)
        if self.requirements and self.success is None and self.terminates_on_success is None:
            object.__setattr__(self, "terminates_on_success", False)
        object.__setattr__(self, "action_repeat", self.action_repeat or self.hold)

    @property
    def measure(self) -> Literal["success", "score"] | None:
        if self.success is not None or self.requirements:
            return "success"
        return "score" if self.score is not None else None

    @property
    def is_batched(self) -> bool:
        return self.vector_env is not None or self.mjlab is not None

    @property
    def read_fields(self) -> dict[str, Field]:
        """The fields that are read from the environment, which are all but the running ones."""
        return {name: field for name, field in self.fields.items() if field.update is None}

    def defined_in(self, sources: TaskSources | None) -> Task:
        """Remembers the source files that another interpreter must run to define this task."""
        object.__setattr__(self, "_sources", sources)
        return self

    def worker_sources(self) -> TaskSources:
        if self._sources is None:
            raise TaskFault("A task with `python` needs its source. Define it in a task file.", "python")
        return self._sources

    def interpreter(self) -> str | None:
        """The program that steps the environment, if it is not this one. Raises SetupError if it is missing."""
        if self.python is None:
            return None
        from rewardsmith.tasks.bridge.interpreter import locate  # Exports carry this module, but not the bridge.

        sources = self.worker_sources()
        return locate(self.python, Path(sources.modules[sources.main].path).parent)

    def make_env(self, render_mode: str | None = None, *, adapt: bool = True) -> Any:
        """A new `gymnasium.Env`. See `building.make_env`. Of a `vector_env`, it is a single copy."""
        if self.vector_env is None:
            return make_env(self, render_mode, adapt=adapt)
        env = SingleCopy(VectorDriver(self, 1, render_mode))
        return adapt_to_task(env, self)[0] if adapt else env

    def lean_simulator(self, render: bool = False) -> Any:
        """A faster `Simulator` with the same behaviour, if the suite has one."""
        return None

    def expert(self) -> Expert | None:
        """A scripted solver, if the suite has one. It only supplies varied states to test rewards on."""
        return None
