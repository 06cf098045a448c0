"""What every learner can be told. Each extends it with its own, and `train.options` sets them."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from rewardsmith.errors import InputError, nearest
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.task import Task

TYPED = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
Count = Annotated[int, Field(ge=1, le=10**6)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=4096)], ...], Field(min_length=1, max_length=8)]


@dataclass(frozen=True, config=TYPED)
class LearnerOptions:
    num_envs: Annotated[int, Field(ge=1, le=16_384)] = 1
    """Copies of the environment."""
    gamma: Share = 0.99
    """The discount per agent step."""
    action_repeat: Count = 1
    """Simulator steps per agent step. The reward is still taken at every step."""
    episode_steps: Count | None = None
    """Cuts training episodes short. Scoring always uses whole ones."""

    @classmethod
    def for_task(cls, task: Task, info: TaskInfo, profile: str) -> Self:
        """The defaults under `quick` or `standard`."""
        return cls()

    @classmethod
    def check(cls, given: Mapping[str, Any], learner: str) -> None:
        """Raises InputError for an unknown option or a bad value."""
        known = [field.name for field in fields(cls)]
        for name, value in given.items():
            if name not in known:
                raise InputError(f"train.options.{name}: `{learner}` has no such option. {nearest(name, known)}")
            try:
                if isinstance(value, bool) and not isinstance(getattr(cls(), name), bool):
                    raise InputError(f"train.options.{name} cannot be {value!r}: it is no switch.")
                cls(**{name: value})
            except ValidationError as error:
                reason = error.errors()[0]["msg"]
                raise InputError(
                    f"train.options.{name} cannot be {value!r:.80}: {reason[0].lower()}{reason[1:]}."
                ) from None

    def changed(self, given: Mapping[str, Any]) -> Self:
        """With those of `given` that it knows."""
        return type(self)(**{name: given.get(name, value) for name, value in asdict(self).items()})

    @property
    def steps_per_step(self) -> int:
        """Simulator steps, real and imagined, for each step of an episode."""
        return 1

    @property
    def seconds_per_step(self) -> float:
        """Roughly what acting and learning add to a simulator step, on a laptop's core."""
        return 1e-4 / self.action_repeat

    @property
    def step_discount(self) -> float:
        return float(self.gamma ** (1 / self.action_repeat))


AGENT_STEPS_PER_LEG = 5
"""A *leg* is the time that the effector needs to cover the task's usual distance, such as that to the object."""
LEGS_AHEAD, LEGS_PER_EPISODE = 1.5, 5
"""How far the discount looks ahead, and where training episodes are cut."""
CHANGE_PER_AGENT_STEP = 0.1
"""Without roles: the share of their range by which fields may change while an action is repeated."""
MOST_REPEAT = 4


def timescales(task: Task, info: TaskInfo) -> dict[str, Any]:
    """The options `action_repeat`, `gamma` and `episode_steps` that suit how fast the task moves.

    A task's own `action_repeat` is kept.
    """
    pace = info.pace
    if info.requirements:  # A repeat would hide the action's changes, and a cut would change sums and peaks.
        repeat = task.action_repeat or 1
        ahead = max(info.episode_steps / repeat / 10, 20)
        return {"action_repeat": repeat, "gamma": _discount(ahead), "episode_steps": None}
    # A policy needs room to steer: before the time limit, and before random actions would have ended the episode.
    room = min(MOST_REPEAT, info.episode_steps / 40, pace.episode_steps / 30)
    if pace.length and pace.speed and pace.change < 1 and info.having("object"):
        leg = pace.length / pace.speed
        repeat = task.action_repeat or max(1, round(min(leg / AGENT_STEPS_PER_LEG, room)))
        ahead = max(LEGS_AHEAD * leg / repeat, 10)
        cut = repeat * round(max(LEGS_PER_EPISODE * leg / repeat, 2 * ahead))
        # A cut would hide an early end, and a short horizon its price.
        if pace.episode_steps == info.episode_steps:
            return {
                "action_repeat": repeat,
                "gamma": _discount(ahead),
                "episode_steps": cut if 2 * cut < info.episode_steps else None,
            }
    else:
        repeat = task.action_repeat or max(
            1, round(min(CHANGE_PER_AGENT_STEP / (pace.change or 1), room, info.episode_steps / 100))
        )
    return {
        "action_repeat": repeat,
        "gamma": _discount(max(info.episode_steps / repeat / 2.5, 20)),
        "episode_steps": None,
    }


def _discount(horizon: float) -> float:
    return round(1 - 1 / min(horizon, 50), 3)
