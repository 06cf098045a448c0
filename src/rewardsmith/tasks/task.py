"""A task: an environment, a goal in words, the fields that rewards may read, and how it is scored."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from rewardsmith.records.arrays import Array
from rewardsmith.tasks.building import make_env
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.validation import validate

if TYPE_CHECKING:
    from rewardsmith.records.task import SuccessAt
    from rewardsmith.tasks.loading.sources import TaskSources

RETURN = "return"
Expert = Callable[[Any], Array]
"""A scripted policy: takes a `Simulator`, and returns a flat action."""
_UNSTATED: Any = None


@dataclass(frozen=True, kw_only=True)
class Task:
    """What a search needs to know of a problem. docs/tasks.md explains each argument."""

    env: str | Callable[..., Any]
    """A Gymnasium id, or a function that returns an environment. For video, let it take `render_mode`."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """The constructor's arguments, for either form of `env`."""
    goal: str
    fields: Mapping[str, Field]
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
    """Another interpreter, in which `env` and each `get` run. The file that defines the task runs in both."""
    states_success_at: bool = field(default=False, init=False, repr=False, compare=False)
    """Whether `success_at` was given. A search stored when the default was `any` keeps that rule if it was not."""
    _sources: TaskSources | None = field(default=None, init=False, repr=False, compare=False)

    suite: ClassVar[str] = "own"
    """Picks the `quick` profile's settings."""
    packages: ClassVar[tuple[str, ...]] = ("gymnasium",)
    """Distributions whose versions decide how it behaves."""
    slow: ClassVar[bool] = False
    """Whether training on it only to collect varied states would take too long."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "states_success_at", self.success_at is not _UNSTATED)
        if not self.states_success_at:
            object.__setattr__(self, "success_at", "any" if self.success is None else "last")
        validate(self)
        object.__setattr__(self, "action_repeat", self.action_repeat or self.hold)

    @property
    def measure(self) -> Literal["success", "score"] | None:
        if self.success is not None:
            return "success"
        return "score" if self.score is not None else None

    def defined_in(self, sources: TaskSources | None) -> Task:
        """Remembers the source files that another interpreter must run to define this task."""
        object.__setattr__(self, "_sources", sources)
        return self

    def guest_sources(self) -> TaskSources:
        if self._sources is None:
            raise TaskFault("A task with `python` needs its source. Define it in a task file.", "python")
        return self._sources

    def interpreter(self) -> str | None:
        """The program that steps the environment, if it is not this one. Raises SetupError if it is missing."""
        if self.python is None:
            return None
        from rewardsmith.tasks.bridge.interpreter import locate  # Exports carry this module, but not the bridge.

        sources = self.guest_sources()
        return locate(self.python, Path(sources.modules[sources.main].path).parent)

    make_env = make_env

    def lean_simulator(self, render: bool = False) -> Any:
        """A faster `Simulator` with the same behaviour, if the suite has one."""
        return None

    def expert(self) -> Expert | None:
        """A scripted solver, if the suite has one. It only supplies varied states to test rewards on."""
        return None
