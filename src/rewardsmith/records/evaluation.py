"""How policies did. `Benchmark` is what we report; `Evaluation` is all that the search may see."""

from statistics import fmean

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall, images_in
from rewardsmith.records.distances import Distances
from rewardsmith.records.training import Curves


class Benchmark(Record):
    """The task's own measure, for each evaluation episode."""

    scores: tuple[float, ...]
    """Success by the task's `success_at`, or its metric."""
    final: tuple[float, ...] = ()
    """1 if the last step succeeded. Empty without a success test."""
    touched: tuple[float, ...] = ()
    """1 if any step succeeded, where `scores` say something else."""
    first: tuple[float, ...] = ()
    """1 if the first step succeeded."""

    @property
    def score(self) -> float:
        return fmean(self.scores)


class Rollouts(Stored):
    """A policy on unseen starts."""

    episodes: str
    """A blob's name."""
    env_steps: int
    benchmark: Benchmark | None
    """None if the task has no measure."""
    initial_states: int | None = None
    """How many different ones the episodes had, by the fields and the observation. None in formats 1 and 2."""

    def blobs(self) -> list[str | None]:
        return [self.episodes]


class Supervision(Record):
    """The task's score of one candidate. Only supervised searches are given these."""

    benchmark: Benchmark
    curve: tuple[float, ...]
    progress: float = 0.0
    """How far it got with the task's things, from 0 to 1."""
    spared: float | None = None
    """If training stopped because the task was solved: the share of its steps that it did not need."""


class TrainedCandidate(Record):
    """A trained candidate as evaluators and judges see it."""

    id: str
    code: str
    curves: Curves
    episodes: str
    """A blob's name."""
    supervision: Supervision | None = None


class SubtaskScore(Record):
    subtask: str
    score: float | None
    """None if no verdict could be read."""
    reason: str = ""


class Preference(Record):
    first: str
    second: str
    share: float | None
    """1 if `first` won in both orders, 0 if `second` did, 0.5 for a split; None if unreadable."""
    reason: str = ""


class Fitness(Record):
    value: float
    tiebreak: float = 0.0


class Finding(Record):
    """One reason why a policy fails."""

    kind: str
    message: str
    """Complete by itself, figures included. It quotes component names, which a model may have written."""
    components: tuple[str, ...] = ()
    """Those to blame."""


class Evaluation(Record):
    cause: str | None = None
    """Set if the code broke on the trained policy's episodes."""
    message: str = ""
    fitness: Fitness | None = None
    """None is missing, never zero."""
    feedback: str = ""
    subtasks: tuple[SubtaskScore, ...] = ()
    diagnoses: dict[str, tuple[str, ...]] = {}
    """Each fault found, with the components that show it."""
    findings: tuple[Finding, ...] = ()
    """Only with `feedback.findings`."""
    holds_up: bool = False
    """It solved the task with steps to spare, and did as well on unseen starts."""
    episodes: str | None = None
    """A blob's name."""
    successes: tuple[bool, ...] | None = None
    """At the last step of each of those episodes. Only in supervised searches."""


class Evaluations(Stored):
    """The evaluate stage's output for the search."""

    candidates: dict[str, Evaluation] = {}
    rerated: dict[str, Fitness] = {}
    """New fitness of earlier members."""
    preferences: tuple[Preference, ...] = ()
    subtasks: tuple[str, ...] = ()
    """The list for the next round."""
    calls: tuple[ModelCall, ...] = ()

    def blobs(self) -> list[str | None]:
        return images_in(self.calls)


class Measurements(Stored):
    """The evaluate stage's output for the report. No stage of the search reads it."""

    rollouts: dict[str, Rollouts] = {}
    distances: Distances | None = None
    """Only in formats 1 and 2."""
    findings: dict[str, tuple[Finding, ...]] = {}
    idle_steps: int = 0
    """Taken by a policy that does nothing, for comparison."""

    def blobs(self) -> list[str | None]:
        return [rollouts.episodes for rollouts in self.rollouts.values()]
