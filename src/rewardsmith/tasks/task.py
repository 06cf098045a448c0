"""A task: an environment, a goal in words, the fields that rewards may read, and how it is scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Literal

from rewardsmith.records.arrays import Array
from rewardsmith.records.task import SuccessAt
from rewardsmith.tasks.bridge.interpreter import locate
from rewardsmith.tasks.building import make_env
from rewardsmith.tasks.faults import TaskFault
from rewardsmith.tasks.fields import Field
from rewardsmith.tasks.loading.sources import TaskSources
from rewardsmith.tasks.validation import validate

RETURN = "return"
Expert = Callable[[Any], Array]
"""From a `Simulator` to a competent action."""


@dataclass(frozen=True, kw_only=True)
class Task:
    env: str | Callable[..., Any]
    """A Gymnasium id, or a function that returns an environment. For video, let it take `render_mode`."""
    env_kwargs: Mapping[str, Any] = field(default_factory=dict)
    """The constructor's arguments, for either form of `env`."""
    goal: str
    fields: Mapping[str, Field]
    success: Callable[[Any], Any] | str | None = None
    """A batched test of a state, or a key of `info`, which may come in an episode's last step alone."""
    success_at: SuccessAt = "any"
    """An episode scores 1 if `any` step succeeds, 1 if its `last` does, or the `share` of its steps that do."""
    score: Callable[[Any], Any] | Literal["return"] | None = None
    """Without `success`: a batched function of a state, summed per episode; or the environment's return."""
    action_doc: str = ""
    """What the action's values do."""
    max_steps: int | None = None
    """The episode's time limit, if the environment has none or too long a one."""
    action_repeat: int | None = None
    """Simulator steps for which the `quick` profile repeats each action."""
    hold: int | None = None
    """Another name for `action_repeat`."""
    can_terminate: bool = True
    """False promises that episodes end only at the time limit, which lets the learner centre rewards."""
    python: str | PathLike[str] | None = None
    """Another interpreter, in which `env` and each `get` run. The file that defines the task runs in both."""
    _sources: TaskSources | None = field(default=None, init=False, repr=False, compare=False)

    suite: ClassVar[str] = "own"
    """Picks the `quick` profile's settings."""
    packages: ClassVar[tuple[str, ...]] = ("gymnasium",)
    """Distributions whose versions decide how it behaves."""
    revision: ClassVar[int] = 1
    """Raised whenever a suite's own code changes how its tasks behave, so that nothing stale is reused."""
    slow: ClassVar[bool] = False
    """Too slow to be trained only for the sake of varied states."""

    def __post_init__(self) -> None:
        validate(self)
        object.__setattr__(self, "action_repeat", self.action_repeat or self.hold)

    @property
    def measure(self) -> Literal["success", "score"] | None:
        if self.success is not None:
            return "success"
        return "score" if self.score is not None else None

    def defined_in(self, sources: TaskSources | None) -> "Task":
        """Notes the source that another interpreter must run to have this task."""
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
        sources = self.guest_sources()
        return locate(self.python, Path(sources.modules[sources.main].path).parent)

    make_env = make_env

    def lean_simulator(self, render: bool = False) -> Any:
        """A faster `Simulator` with the same behaviour, if the suite has one."""
        return None

    def expert(self) -> Expert | None:
        """A scripted solver, if the suite has one. It only supplies varied states to test rewards on."""
        return None
