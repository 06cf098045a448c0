"""The smallest effect that a study can detect, and the seeds and cost that a given effect takes."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, islice
from typing import Generic

import pandas as pd

from rewardsmith.errors import InputError
from rewardsmith.statistics import LEVEL, detectable, enough_pairs
from rewardsmith.studies.results import EffectCost, StudyCost, StudyPlan
from rewardsmith.studies.spec import MAX_SEEDS, ClimbStudy, S

POWER = 0.8
"""An effect is detectable if at least this share of studies would detect it."""
ONE_SIDED = (1 - LEVEL) / 2
_QUOTED_EFFECTS = (0.2, 0.1, 0.05)


def detectable_difference(pairs: int, deviation: float, tests: int = 1) -> float:
    """The smallest difference between two arms that `compare_arms` detects, as one of so many `tests`.

    The arms are taken as independent, though sharing trainings may make them less so. Infinite if there is none.
    """
    if not enough_pairs(pairs, tests):
        return math.inf
    error = deviation * math.sqrt(2 / pairs)
    # The interval also allows for one search that the study missed, anywhere in the score's range.
    missed = max(1.0, 4 * deviation) / pairs
    widening = detectable(math.hypot(error, missed) - error, pairs - 1, ONE_SIDED, 0.5)
    by_interval = detectable(error, pairs - 1, ONE_SIDED, POWER) + widening
    return max(by_interval, detectable(error, pairs - 1, ONE_SIDED / tests, POWER))


def seeds_needed(effect: float, smallest_effect: Callable[[int], float]) -> int | None:
    """The fewest seeds whose `smallest_effect` is at most `effect`. None if a study cannot have so many."""
    seeds = 1 + bisect_left(range(1, MAX_SEEDS + 1), True, key=lambda seeds: smallest_effect(seeds) <= effect)
    return seeds if seeds <= MAX_SEEDS else None


@dataclass(frozen=True)
class Sizing(Generic[S]):
    """How the sensitivity and the cost of one kind of study follow from its seeds."""

    smallest_effect: Callable[[int], float]
    """Of a number of seeds."""
    cost: Callable[[S], StudyCost]

    def with_seeds(self, study: S) -> S:
        """The study with the seeds that its `effect` takes, if it has one. Raises InputError if they are too many."""
        if study.effect is None:
            return study
        if (needed := seeds_needed(study.effect, self.smallest_effect)) is None:
            raise InputError(
                f"Detecting an effect of {study.effect:g} takes more than {MAX_SEEDS:,} seeds, if scores deviate by "
                f"{study.deviation:g}. Raise `effect`, or add tasks."
            )
        held_out = study.held_out.seeds if isinstance(study, ClimbStudy) else ()
        seeds = islice((seed for seed in count() if seed not in held_out), needed)
        return study.model_copy(update={"seeds": tuple(seeds)})

    def plan(self, study: S) -> StudyPlan:
        """The cost of a study whose seeds are settled, what it can detect, and the cost of detecting less."""
        smallest, larger = self.smallest_effect(len(study.seeds)), []
        for effect in _QUOTED_EFFECTS:
            if effect < min(smallest, study.effect or math.inf) and seeds_needed(effect, self.smallest_effect):
                other = self.with_seeds(study.model_copy(update={"effect": effect}))
                larger.append(EffectCost(effect=effect, seeds=len(other.seeds), cost=self.cost(other)))
        return StudyPlan(
            **dict(self.cost(study)),
            seeds=len(study.seeds),
            deviation=study.deviation,
            detectable_effect=smallest if math.isfinite(smallest) else None,
            to_detect=tuple(larger),
        )


def measured_deviation(searches: pd.DataFrame) -> float | None:
    """The standard deviation of the pooled score between the seeds of one arm and task. None with one seed."""
    scores = searches.drop_duplicates("folder").groupby(["arm", "task"])["pooled"]
    freedom = scores.count() - 1
    return round(math.sqrt((scores.var() * freedom).sum() / freedom.sum()), 10) if freedom.sum() else None
