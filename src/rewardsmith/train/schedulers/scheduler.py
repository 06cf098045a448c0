"""The plug point that decides how a round's candidates share the simulator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from rewardsmith.errors import RewardFault
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.plans import TrainPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Trainings, TrainJob, TrainResult
from rewardsmith.store.cache import Store

R = TypeVar("R")


class Group(NamedTuple):
    """Jobs that train together, in one worker."""

    jobs: Mapping[str, TrainJob]
    env_steps: int
    """What they spend together."""
    shared: tuple[Any, ...] = ()
    """JSON values that also decide the results."""


class CostEstimate(NamedTuple):
    """What a round costs."""

    trainings: float
    episodes: int = 0
    """Test episodes, beside the trainings."""
    fewest: float | None = None
    """The trainings after which the round may end at the earliest, if that is sooner."""


class JobRunner(Protocol):
    """Work that runs in parallel and through the cache."""

    @property
    def task(self) -> TaskInfo: ...

    @property
    def store(self) -> Store: ...

    def train(self, jobs: Mapping[str, TrainJob]) -> dict[str, TrainResult]: ...

    def train_groups(
        self, work: Callable[..., dict[str, TrainResult]], groups: Sequence[Group]
    ) -> dict[str, TrainResult]:
        """For jobs that train together. Calls `work(jobs, *shared, task, store)` on each group, and caches it whole."""

    def score(self, policies: Mapping[str, tuple[TrainJob, str]], episodes: int) -> dict[str, Rollouts | RewardFault]:
        """Runs each job's policy from the same seeds, which selection and confirmation never use."""

    def each(self, work: Callable[..., R], arguments: Sequence[tuple[Any, ...]]) -> Iterator[tuple[int, R]]:
        """Calls `work` in workers, uncached, and yields (index, result). A `Store` argument follows it there."""

    def spend(self, key: str, env_steps: int) -> None:
        """Call before training through `each`, with a key for that work. Raises if it would pass `caps.env_steps`."""


class Scheduler(Protocol):
    """Built as `cls(plan: TrainPlan)`. Unless `plan.supervised`, it must not read the task's score.

    One that does not train every candidate in full has a static `estimate(train settings, size, inherits)`, which
    gives a `CostEstimate`.
    """

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        """A result for each candidate. `jobs` are what each would get alone, by candidate."""


class Single:
    """Every candidate gets its own whole training."""

    def __init__(self, plan: TrainPlan) -> None:
        pass

    def train(
        self,
        jobs: Mapping[str, TrainJob],
        parents: Mapping[str, tuple[str, ...]],
        state: SearchState,
        runner: JobRunner,
    ) -> Trainings:
        return Trainings(jobs=dict(jobs), results=runner.train(jobs))
