"""The smallest effect that a study can detect, and the seeds and cost that a given effect takes."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Generic

import pandas as pd

from rewardsmith.errors import InputError
from rewardsmith.statistics import LEVEL, detectable, enough_pairs
from rewardsmith.studies.results import EffectCost, StudyCost, StudyPlan, plain
from rewardsmith.studies.spec import MAX_SEEDS, ClimbStudy, S, Study
from rewardsmith.tasks.loading.catalog import load_task

POWER = 0.8
"""An effect is detectable if at least this share of studies would detect it."""
ONE_SIDED = (1 - LEVEL) / 2
USUAL_DEVIATION = 0.23
"""Of a score between 0 and 1, from seed to seed. It was measured on Meta-World."""

SmallestEffect = Callable[[int, float], float]
"""The smallest detectable effect, given the pairs of task and seed and the score's standard deviation."""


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


def assumed_deviation(study: Study, tasks: Sequence[str]) -> float | None:
    """The study's `deviation`, or else the usual one. None where scores keep a task's own unit, as a lone task's do."""
    keeps_its_unit = len(tasks) == 1 and load_task(tasks[0]).measure != "success"
    return study.deviation or (None if keeps_its_unit else USUAL_DEVIATION)


def seeds_needed(effect: float, smallest_effect: SmallestEffect, tasks: int, deviation: float) -> int | None:
    """The fewest seeds that detect `effect` on so many tasks. None if a study cannot have so many."""
    counts = range(1, MAX_SEEDS + 1)
    seeds = 1 + bisect_left(counts, True, key=lambda seeds: smallest_effect(seeds * tasks, deviation) <= effect)
    return seeds if seeds <= MAX_SEEDS else None


@dataclass(frozen=True)
class Sizing(Generic[S]):
    """How the sensitivity and the cost of one kind of study follow from its seeds."""

    smallest_effect: SmallestEffect
    cost: Callable[[S], StudyCost]

    def with_seeds(self, study: S) -> S:
        """The study with the seeds that its `effect` takes, if it has one. Raises InputError if that cannot be done."""
        if study.effect is None:
            return study
        if (deviation := assumed_deviation(study, study.tasks)) is None:
            raise InputError(
                f"`effect` needs `deviation` here, because the score of {study.tasks[0]} has a unit of its own. Give "
                "its standard deviation from seed to seed, in that unit. A study with a few `seeds` measures it."
            )
        if (needed := seeds_needed(study.effect, self.smallest_effect, len(study.tasks), deviation)) is None:
            raise InputError(
                f"Detecting an effect of {study.effect:g} takes more than {MAX_SEEDS:,} seeds, if scores deviate by "
                f"{deviation:g}. Raise `effect`, or add tasks."
            )
        held_out = study.held_out.seeds if isinstance(study, ClimbStudy) else ()
        seeds = islice((seed for seed in count() if seed not in held_out), needed)
        return study.model_copy(update={"seeds": tuple(seeds)})

    def plan(self, study: S) -> StudyPlan:
        """The cost of a study whose seeds are settled, what it can detect, and the cost of detecting less."""
        tasks, deviation = len(study.tasks), assumed_deviation(study, study.tasks)
        plan = StudyPlan(**dict(self.cost(study)), seeds=len(study.seeds), deviation=deviation)
        if deviation is None:
            return plan
        smallest, larger = self.smallest_effect(len(study.seeds) * tasks, deviation), []
        for effect in _quoted_effects(deviation):
            is_smaller = effect < min(smallest, study.effect or math.inf)
            if is_smaller and seeds_needed(effect, self.smallest_effect, tasks, deviation):
                other = self.with_seeds(study.model_copy(update={"effect": effect}))
                larger.append(EffectCost(effect=effect, seeds=len(other.seeds), cost=self.cost(other)))
        return plan.model_copy(update={"detectable_effect": plain(smallest), "to_detect": tuple(larger)})


def _quoted_effects(deviation: float) -> list[float]:
    """Effects of about the deviation's size and below, in round figures, whose cost a plan gives."""
    magnitude = 10 ** round(math.log10(deviation / USUAL_DEVIATION))
    return [float(f"{effect * magnitude:g}") for effect in (0.2, 0.1, 0.05)]


def measured_deviation(searches: pd.DataFrame) -> float | None:
    """The standard deviation of the pooled score between the seeds of one arm and task. None with one seed."""
    scores = searches.drop_duplicates("folder").groupby(["arm", "task"])["pooled"]
    freedom = scores.count() - 1
    return round(math.sqrt((scores.var() * freedom).sum() / freedom.sum()), 10) if freedom.sum() else None
