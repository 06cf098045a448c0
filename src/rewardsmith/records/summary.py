"""The records of a finished search: `summary.json`, the winner's retrainings, and `winner/randomisation.json`."""

from typing import Any

from rewardsmith.records.base import Record, Stored
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.requirements import RequirementResult, requirement_metrics
from rewardsmith.records.state import Status
from rewardsmith.records.task import SuccessAt
from rewardsmith.records.training import TrainJob, TrainResult


class Confirmed(Record):
    """A reward's benchmark score when retrained on fresh seeds, with a 95% interval."""

    mean: float
    low: float | None
    high: float | None
    """Both are None if there are too few seeds for an interval on a score without bounds."""
    seeds: tuple[float, ...]
    """Each seed's score."""
    episodes: int
    """Per seed."""
    final_step: float | None = None
    """The success rate at the episodes' last step."""
    any_step: float | None = None
    """The share of episodes with success at some step."""
    env_steps: tuple[int, ...] = ()
    """The steps for which each seed trained."""
    initial_states: int | None = None
    """How many different initial states a seed's episodes had."""
    requirements: dict[str, RequirementResult] = {}
    """Over the episodes of all seeds, by name."""


class Winner(Record):
    """The candidate that the search chose."""

    id: str
    reward_file: str
    policy_file: str
    """Both paths are relative to the folder of `summary.json`."""
    fitness: float | None
    selection_score: float | None
    """The benchmark score of the policy trained during the search. It is biased upwards, as the best of many."""
    confirmed: Confirmed | None
    """None if the task has no measure, or the reward broke when retrained."""


class Term(Record):
    """One component of a tuned reward."""

    weight: float
    """The factor on the original."""
    needed: bool
    """False if the winner scores about as well without it."""
    old: float
    new: float
    """Its coefficient in the original and in the winner. It counts as 1 where none is written."""
    without: Confirmed | None = None
    """The winner's score when retrained without it. None if that was not tried, or broke."""


class CandidateSummary(Record):
    """One row of the summary's table of candidates."""

    id: str
    round: int
    parents: tuple[str, ...]
    operator: str
    status: Status
    cause: str | None
    line: int | None = None
    message: str = ""
    fitness: float | None
    benchmark_score: float | None
    epic: float | None
    """The EPIC distance from the reference reward."""
    env_steps: int = 0
    """Its training's steps, with those of early-stopping tests, probes and further seeds."""


class Cost(Record):
    """What a search or a round used. Work that was read from the cache counts as if it had been done again."""

    env_steps: int = 0
    """Spent training candidates: the budget on which methods are compared."""
    model_calls: int = 0
    tokens: int = 0
    evaluation_steps: int = 0
    """Spent scoring candidates. A whole search's cost adds the steps that describe and sample the task."""
    confirmation_steps: int = 0
    """Spent retraining and scoring the winner and the baselines, and auditing the winner."""


class RoundSummary(Record):
    round: int
    best: str | None
    """The candidate that would have won if the search had stopped here."""
    cost: Cost
    """Of this round alone."""


class Summary(Stored):
    """The outcome of a search. It holds no time or machine detail, so equal searches have equal summaries."""

    task: str
    method: str
    seed: int
    proposer: str
    model: str | None
    """None if no language model was used."""
    measure: str | None
    """`success`, `score`, or None."""
    success_at: SuccessAt = "any"
    supervised: bool
    winner: Winner | None
    """None if no candidate reached a trained policy."""
    baselines: dict[str, Confirmed] = {}
    """`reference` and `sparse`, trained on the winner's seeds, under its stop rule and step limit."""
    terms: dict[str, Term] = {}
    """Only from `tune`, whose baseline is the `original`."""
    untrained: dict[str, Confirmed] = {}
    """The scores of an `idle` and a `random` policy."""
    no_better_than: tuple[str, ...] = ()
    """Those of them that the winner does not clearly beat."""
    candidates: tuple[CandidateSummary, ...]
    rounds: tuple[RoundSummary, ...]
    cost: Cost
    stopped_by: str | None = None
    """The cap that ended the search early."""
    notes: tuple[str, ...] = ()
    """What a reader must know to trust the figures."""
    settings: dict[str, Any]
    """By dotted key."""

    def headline(self) -> dict[str, float]:
        """The few figures that DVC and MLflow show. What was not measured is left out."""
        figures: dict[str, float | None] = {}
        if self.winner:
            if confirmed := self.winner.confirmed:
                figures |= {f"confirmed_{name}": getattr(confirmed, name) for name in ("mean", "low", "high")}
                figures |= requirement_metrics(confirmed.requirements)
            figures["selection_score"] = self.winner.selection_score
        figures |= {f"{name}_score": baseline.mean for name, baseline in self.baselines.items()}
        figures |= self.cost.model_dump(include={"env_steps", "model_calls", "tokens"})
        return {name: value for name, value in figures.items() if value is not None}


class Retraining(Record):
    """One training on a fresh seed, and its evaluation. `rollouts` is None if the reward broke."""

    seed: int
    job: TrainJob
    result: TrainResult
    rollouts: Rollouts | None


class Confirmation(Stored):
    """The retrainings behind the summary's confirmed scores, under `winner`, `reference` and `sparse`."""

    rewards: dict[str, tuple[Retraining, ...]] = {}


RANDOMISATION_FILE = "randomisation.json"
Ranges = dict[str, tuple[float, float]]
"""The lowest and highest multiplier of friction, mass, motor and damping."""


class Sweep(Record):
    """The winning policy with one parameter changed at a time."""

    nominal: float
    """Its score with nothing changed."""
    threshold: float
    """The score that passes."""
    scores: dict[str, tuple[tuple[float, float], ...]]
    """By parameter: (multiplier, score)."""
    bounds: Ranges


class Transfer(Record):
    """A policy's scores under the task's own physics, and under held-out physics that no choice was based on."""

    nominal: Confirmed
    held_out: Confirmed


class Randomised(Record):
    """One proposed set of ranges, and the policy trained on it."""

    ranges: Ranges = {}
    message: str = ""
    """Why there is no policy, or how the proposal was cut to the bounds."""
    policy_file: str | None = None
    """Relative to the summary."""
    scores: Transfer | None = None


class Randomisation(Stored):
    sweep: Sweep
    model: str | None
    """Who proposed the ranges. None if they were drawn at random within the bounds."""
    held_out: Ranges
    """Each held-out episode draws all its multipliers from these."""
    plain: Transfer
    """The winner's confirmation policies, trained without randomisation."""
    randomised: Transfer | None
    """The scores of all the `proposals` that were trained, pooled, so that picking the best cannot bias them."""
    proposals: tuple[Randomised, ...]
    calls: tuple[ModelCall, ...] = ()
    env_steps: int
    """Spent on the sweep, the trainings and their scoring."""
