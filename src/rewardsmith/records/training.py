"""A training, before and after."""

from typing import Literal

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.task import TaskRef

REFERENCE = "reference"
SPARSE = "sparse"


class Limits(Record):
    """What one call of a reward may use."""

    timeout_s: float = 5.0
    memory_mb: int = 1024


class TrainJob(Record):
    """Everything that decides a training's result. Its digest is the cache key."""

    task: TaskRef
    reward: str
    """Code, `reference` or `sparse`."""
    own_observation: bool = False
    """The policy sees what the code's `observation` returns."""
    learner: str = "ppo"
    profile: str = "quick"
    steps: int
    seed: int
    checkpoint: Literal["last", "peak_reward"] = "last"
    start_policy: str | None = None
    """A blob's name."""
    gate_share: float = 1.0
    limits: Limits = Limits()


class Curves(Record):
    """Training as the candidate's own reward saw it, at about ten evenly spaced points."""

    env_steps: tuple[int, ...] = ()
    components: dict[str, tuple[float, ...]] = {}
    """Mean per simulator step."""
    own_return: tuple[float, ...] = ()
    """Mean per training episode."""
    episode_length: tuple[float, ...] = ()


class TrainResult(Stored):
    cause: str | None = None
    """Set if the reward broke during training. There is no policy then."""
    line: int | None = None
    message: str = ""
    env_steps: int = 0
    policy: str | None = None
    """A blob's name."""
    policy_env_steps: int = 0
    """When the kept checkpoint was taken."""
    curves: Curves = Curves()
    task_curve: tuple[float, ...] = ()
    """The task's score in the training episodes, at the points of `curves`. Empty if it has none."""


class Trainings(Stored):
    """The train stage's output, by candidate."""

    jobs: dict[str, TrainJob] = {}
    results: dict[str, TrainResult] = {}
