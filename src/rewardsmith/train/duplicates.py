"""Finds rewards that would teach what an already trained one has taught."""

from collections.abc import Mapping

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.records.arrays import Array
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.sandbox.program import Program
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import coverage_set

REMEMBERED = 30
"""A round is compared with this many of the latest trained members, and within itself."""


def near_duplicates(
    jobs: Mapping[str, TrainJob], state: SearchState, within: float, task: TaskInfo, store: Store
) -> dict[str, str]:
    """The candidates to skip, each with the reason.

    The distance is Pearson's on raw values. EPIC would not do: it ignores shaping, and shaping decides how
    soon a policy learns. Where episodes can end early a constant matters too, so the mean stays in.
    """
    if not (within and jobs):
        return {}
    coverage = coverage_set(task.ref.name, store)
    if task.measure == "success" and not coverage.step_score.any():  # Rewards may differ in all that success pays.
        return {}
    transitions, limits = coverage.transitions, next(iter(jobs.values())).limits

    def direction(code: str) -> Array:
        try:
            with Program(code, task, limits) as program:
                values = program.total(transitions)
        except RewardFault:
            return np.zeros(len(transitions))
        values = values if task.can_terminate else values - values.mean()
        return values / (np.linalg.norm(values) or 1.0)

    trained = [m for m in state.members.values() if m.status == "trained" and m.observation_size is None]
    earlier = trained[-REMEMBERED:]
    # More than the reward decides what the others learn.
    new = {id: job.reward for id, job in jobs.items() if not (job.own_observation or job.start_policy)}
    known = {member.id: direction(member.code) for member in earlier}
    directions = {id: direction(code) for id, code in new.items()}
    skipped = {}
    for id, own in directions.items():
        gaps = {other: float(np.sqrt(max(0.0, 1 - own @ values) / 2)) for other, values in known.items()}
        twin = min(gaps, key=gaps.__getitem__, default=None)
        if twin and gaps[twin] < within:
            skipped[id] = f"It is nearly the same reward as {twin} (Pearson distance {gaps[twin]:.3f})."
        else:
            known[id] = own
    return skipped
