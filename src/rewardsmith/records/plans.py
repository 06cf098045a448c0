"""A plan holds the settings that one stage depends on, so that a change reruns only the stages it touches."""

from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings, RequestSettings
from rewardsmith.config.settings import (
    RUNTIME,
    EvaluateSettings,
    FeedbackSettings,
    GenerateSettings,
    SelectSettings,
    Settings,
    TrainSettings,
    VerifySettings,
)
from rewardsmith.records.base import Record, Stored
from rewardsmith.records.task import TaskInfo, TaskRef
from rewardsmith.records.training import Limits


class Skipped(Stored):
    """Stands for the plan and the output of a DVC stage past `search.rounds`."""

    skipped: bool = True


class Runtime(Stored):
    """Settings that change no result. No stage depends on this file."""

    workers: int | None
    requests: RequestSettings
    cluster: str | None = None
    suite_python: str | None = None

    @staticmethod
    def of(settings: Settings) -> "Runtime":
        return Runtime(requests=settings.requests, **{key: getattr(settings, key) for key in RUNTIME})


class CapsPlan(Stored):
    caps: CapSettings


class RoundPlan(Stored):
    round: int
    seed: int
    code: str = ""
    """A digest of the stage's code and prompts, so that a change to them runs it again."""


class Learning(Record):
    """How a candidate will be trained, as a prompt tells it."""

    learner: str
    learns: bool
    env_steps: int
    gamma: float | None
    """None where only the trainer's own code knows it."""
    action_repeat: int
    episode_steps: int


class GeneratePlan(RoundPlan):
    task: TaskInfo
    count: int
    proposer: str
    generate: GenerateSettings
    model: ModelSettings
    select: SelectSettings
    summarise: bool
    reviewer: JudgeSettings | None
    """Set if a judge describes each parent."""
    guidance: tuple[str, ...]
    findings: bool = False
    steered: bool = False
    """Whether measurement will set the weights of the reward's components during training."""
    given: dict[str, str]
    """The text of the user's reward files, by path."""
    learning: Learning | None = None
    """Set only where prompts are read, so that a change of learner reruns no more."""


class VerifyPlan(RoundPlan):
    task: TaskInfo
    verify: VerifySettings
    model: ModelSettings | None
    """None if there is no model to ask."""
    own_observation: bool
    discount: float = 1.0
    """The learner's, per simulator step. Set only where probes need it, so that a change reruns no more."""


class TrainPlan(RoundPlan):
    task: TaskRef
    train: TrainSettings
    limits: Limits
    supervised: bool
    start_policy: str | None = None
    """The blob of an earlier search's policy."""


class EvaluatePlan(RoundPlan):
    task: TaskInfo
    evaluate: EvaluateSettings
    feedback: FeedbackSettings
    judge: JudgeSettings | None
    limits: Limits
    supervised: bool
    across_rounds: bool
    """Whether selection compares the fitness of different rounds."""
    discount: float = 1.0
    """As in `VerifyPlan`."""


class SelectPlan(RoundPlan):
    select: SelectSettings
    stop_when_solved: bool = False
    restarts: bool = False
    """Whether the next round starts afresh."""


class ReportPlan(Stored):
    task: TaskInfo
    settings: Settings
    """With `Runtime`'s settings at their defaults."""
    start_policy: str | None = None
    code: str = ""
    """As in `RoundPlan`."""
