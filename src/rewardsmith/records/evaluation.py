"""The records of the evaluate stage.

`Benchmark` holds the task's own scores, which we report. `Evaluation` is all that the search may see of a candidate.
"""

from collections.abc import Sequence
from statistics import fmean

from rewardsmith.records.audit import Finding as Finding
from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall, images_in
from rewardsmith.records.distances import RoundDistances
from rewardsmith.records.task import RequirementInfo
from rewardsmith.records.training import Curves


class Benchmark(Record):
    """The task's own scores of a policy. Each tuple has one value per evaluation episode."""

    scores: tuple[float, ...]
    """Success by the task's `success_at`, or its metric."""
    final: tuple[float, ...] = ()
    """1 if the last step succeeded. Empty without a success test."""
    touched: tuple[float, ...] = ()
    """1 if any step succeeded. Empty if `scores` already say that."""
    first: tuple[float, ...] = ()
    """1 if the first step succeeded."""
    requirements: dict[str, tuple[float, ...]] = {}
    """Each requirement's value, by name. `scores` is 0 where one is missed. The rest is empty without requirements."""
    terminated: tuple[bool, ...] = ()
    """Whether the episode failed by ending before its time limit without success."""
    lasted: tuple[float, ...] = ()
    """The episode's length, as a share of the time limit."""
    success: tuple[float, ...] = ()
    """What the success test alone would score. Empty if the task has none."""

    @property
    def score(self) -> float:
        return fmean(self.scores)

    def violation(self, requirements: Sequence[RequirementInfo]) -> float:
        """How far the episodes are from passing, on average. It is 0 only if all of them pass.

        A missed requirement adds its weight times `1 - 1 / ratio`, and a failed success test its whole weight. The
        test and each requirement that states the goal weigh as much as all other limits together, so that standing
        still does not look nearly right. A `terminated` episode counts more than all that, the more the shorter it is.
        """
        goal_weight = max(1, sum(each.idle_meets for each in requirements))
        weights = [1 if each.idle_meets else goal_weight for each in requirements]
        totals = []
        for episode in range(len(self.scores)):
            if self.terminated and self.terminated[episode]:
                totals.append(sum(weights) + goal_weight + 2 - (self.lasted[episode] if self.lasted else 0.0))
                continue
            ratios = [max(1.0, each.ratio(self.requirements[each.name][episode])) for each in requirements]
            total = sum(weight * (1 - 1 / ratio) for weight, ratio in zip(weights, ratios, strict=True))
            totals.append(total + (goal_weight * (1 - self.success[episode]) if self.success else 0.0))
        return fmean(totals)


class Rollouts(Stored):
    """A policy's evaluation episodes, from initial states that it did not train on."""

    episodes: str
    """The name of the blob that holds the evaluation episodes."""
    env_steps: int
    benchmark: Benchmark | None
    """None if the task has no measure."""
    initial_states: int | None = None
    """How many different initial states the episodes had. None in formats 1 and 2."""

    def blobs(self) -> list[str | None]:
        return [self.episodes]


class Supervision(Record):
    """The task's score of one candidate. Only supervised searches are given these."""

    benchmark: Benchmark
    curve: tuple[float, ...]
    """The task's score in the training episodes."""
    progress: float = 0.0
    """From 0 to 1: how near the policy got to the object, and how near it brought that to the goal."""
    unused_budget: float | None = None
    """If training stopped because the task was solved: the share of its steps that it did not need."""


class TrainedCandidate(Record):
    """A trained candidate as evaluators and judges see it."""

    id: str
    code: str
    curves: Curves
    episodes: str
    """The name of the blob that holds the evaluation episodes."""
    supervision: Supervision | None = None


class SubtaskScore(Record):
    """A judge's score of a policy on one part of the goal."""

    subtask: str
    score: float | None
    """From 0 to 1. None if no answer could be read."""
    reason: str = ""


class Preference(Record):
    """A judge's comparison of two candidates' policies."""

    first: str
    second: str
    share: float | None
    """1 if `first` won in both orders, 0 if `second` did, 0.5 for a split; None if unreadable."""
    reason: str = ""


class Fitness(Record):
    """What selection ranks candidates by. Higher is better."""

    value: float
    tiebreak: float = 0.0
    """Orders candidates of equal value."""
    tiebreak_name: str = ""
    """What the tiebreak measures, for the report."""


class Evaluation(Record):
    """What the search knows about one trained candidate."""

    cause: str | None = None
    """Set if the code broke on the trained policy's episodes."""
    message: str = ""
    fitness: Fitness | None = None
    """None if the evaluator gave none. That is not the same as 0."""
    feedback: str = ""
    """The text that the proposer reads."""
    subtasks: tuple[SubtaskScore, ...] = ()
    diagnoses: dict[str, tuple[str, ...]] = {}
    """The faults that the method's own analysis found, each with the reward components that show it."""
    findings: tuple[Finding, ...] = ()
    """Why the policy fails. Only with `feedback.findings`."""
    solved: bool = False
    """Whether it solved the task well within its budget, and succeeded in the evaluation episodes too."""
    episodes: str | None = None
    """The name of the blob that holds the evaluation episodes."""
    successes: tuple[bool, ...] | None = None
    """Whether each of those episodes ended in success. Only in supervised searches."""


class Evaluations(Stored):
    """The evaluate stage's output for the search."""

    candidates: dict[str, Evaluation] = {}
    rerated: dict[str, Fitness] = {}
    """New fitness of candidates from earlier rounds."""
    preferences: tuple[Preference, ...] = ()
    subtasks: tuple[str, ...] = ()
    """The judge's subtasks for the next round."""
    calls: tuple[ModelCall, ...] = ()

    def blobs(self) -> list[str | None]:
        return images_in(self.calls)


class Measurements(Stored):
    """The evaluate stage's output for the report. No stage of the search reads it."""

    rollouts: dict[str, Rollouts] = {}
    distances: RoundDistances | None = None
    """Only in formats 1 and 2."""
    findings: dict[str, tuple[Finding, ...]] = {}
    """Why each failing policy fails, whether or not the search was told."""
    idle_steps: int = 0
    """The simulator steps of the idle policy that the findings compare with."""

    def blobs(self) -> list[str | None]:
        return [rollouts.episodes for rollouts in self.rollouts.values()]
