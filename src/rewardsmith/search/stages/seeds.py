"""Rates each candidate on all of its seeds."""

from collections.abc import Callable, Sequence
from statistics import fmean, median

from rewardsmith.records.evaluation import Evaluation, Evaluations, Fitness, Measurements
from rewardsmith.records.training import Trainings


def _interquartile_mean(values: Sequence[float]) -> float:
    """
    >>> _interquartile_mean([9, 0, 2, 1])
    1.5
    """
    quarters = sorted(value for value in values for _ in range(4))  # So that any number of seeds can be quartered.
    return fmean(quarters[len(values) : -len(values)])


_RULES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": fmean,
    "median": median,
    "interquartile_mean": _interquartile_mean,
    "minimum": min,
}


def on_all_seeds(
    seeds: Sequence[tuple[Evaluations, Measurements]], trainings: Trainings, rule: str
) -> tuple[Evaluations, Measurements]:
    """The first seed's records, with the fitness and the cost of all."""
    (evaluations, measurements), *others = seeds
    candidates, rollouts = dict(evaluations.candidates), dict(measurements.rollouts)
    for id, played in rollouts.items():
        further = [
            rated.candidates.get(id) or Evaluation(cause=results[id].cause, message=results[id].message)
            for (rated, _), results in zip(others, trainings.repeats, strict=True)
            if id in results
        ]
        candidates[id] = _as_one(candidates[id], further, rule)
        steps = sum(measured.rollouts[id].env_steps for _, measured in seeds if id in measured.rollouts)
        rollouts[id] = played.model_copy(update={"env_steps": steps})
    return evaluations.model_copy(update={"candidates": candidates}), measurements.model_copy(
        update={"rollouts": rollouts}
    )


def _as_one(first: Evaluation, others: Sequence[Evaluation], rule: str) -> Evaluation:
    """A reward that broke on any seed is broken."""
    if broken := next((each for each in (first, *others) if each.cause), None):
        return broken
    if not (others and first.fitness):
        return first
    each = [seed.fitness for seed in (first, *others) if seed.fitness]
    values = [fitness.value for fitness in each]
    fitness = Fitness(value=_RULES[rule](values), tiebreak=fmean(fitness.tiebreak for fitness in each))
    words = f"Its fitness on {len(values)} training seeds, this one first: {', '.join(f'{v:.3g}' for v in values)}."
    failing = next((seed for seed in (first, *others) if seed.findings), first)
    if failing is not first:
        words += f" On another of them it fails. {failing.feedback}"
    update = {"fitness": fitness, "feedback": f"{first.feedback}\n\n{words}".strip(), "findings": failing.findings}
    return first.model_copy(update=update | {"holds_up": all(seed.holds_up for seed in (first, *others))})
