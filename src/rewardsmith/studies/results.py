"""What a study returns and writes to `summary.json`. Undefined figures are null."""

from math import ceil
from typing import Any, Literal

from rewardsmith.records.base import Record, Stored

Rows = tuple[dict[str, Any], ...]


class StudyCost(Record):
    """Cached work counts too."""

    searches: int = 0
    env_steps: int = 0
    """Spent training candidates."""
    total_steps: int = 0
    """With evaluation and confirmation."""
    model_calls: int = 0
    tokens: int = 0
    minutes: float | None = None
    """Only in estimates, since equal studies have equal summaries."""

    def __add__(self, other: "StudyCost") -> "StudyCost":
        return StudyCost(**{name: value + getattr(other, name) for name, value in self})

    def __str__(self) -> str:
        time = "" if self.minutes is None else f", {ceil(self.minutes):,} min"
        model = f"{self.model_calls:,} model calls, {self.tokens:,} tokens" if self.model_calls else "no model calls"
        return (
            f"{self.searches:,} searches, {self.total_steps:,} simulator steps (of which {self.env_steps:,} train "
            f"candidates), {model}{time}"
        )


class StudyResult(Stored):
    study: Literal["climb", "compare", "ablate"]
    findings: tuple[str, ...]
    """The result in sentences."""
    notes: tuple[str, ...]
    """What a reader must know to trust the figures."""
    failed_searches: int
    cost: StudyCost
    spec: dict[str, Any]
    """The study as it was run, with its defaults."""
    distances: Rows
    """By task: EPIC to the reference, its random baseline, and its rank correlation with the score."""


class Trial(Record):
    number: int
    choices: dict[str, Any]
    value: float
    """The mean over tasks and seeds. If pruned: the incumbent's, plus the mean gap on the pairs that ran."""
    outcome: Literal["start", "kept", "rejected", "pruned"]
    incumbent: int | None
    """The trial that it had to beat."""
    change: str
    """From that trial."""
    searches: int
    failed_searches: int


class ClimbResult(StudyResult):
    study: Literal["climb"] = "climb"
    trials: tuple[Trial, ...]
    best: int
    """The last trial that was kept."""
    preset_file: str
    """Relative to the summary."""
    exhausted: bool
    """There were fewer effective configurations than trials."""
    held_out: dict[str, Any]
    """The best and the start, on tasks and seeds that the climb never saw."""


class CompareResult(StudyResult):
    study: Literal["compare"] = "compare"
    means: Rows
    ratings: Rows
    verdicts: Rows
    budgets: Rows


class AblateResult(StudyResult):
    study: Literal["ablate"] = "ablate"
    effects: Rows
    sweep: Rows
    variance: Rows
