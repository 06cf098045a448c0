"""EPIC distances on a task's one fixed coverage set."""

from collections.abc import Mapping, Sequence

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate import epic
from rewardsmith.records.arrays import Array
from rewardsmith.records.base import digest
from rewardsmith.records.evaluation import Distances
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.rewards.source import RewardSource, is_code
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.coverage import Coverage, coverage_set

MATRIX_SIZE = 50
"""Only the first this many valid candidates are compared with each other."""


def canonical_reward(
    reward: str,
    info: TaskInfo,
    coverage: Coverage,
    limits: Limits,
    store: Store,
    discount: float = epic.DISCOUNT,
) -> Array:
    """Raises RewardFault if the code breaks."""
    # For a reward of the action and the next state alone, canonicalising adds only a constant.
    if not is_code(reward):
        return RewardSource(reward).total(coverage)
    key = digest(reward, coverage.blob, discount, epic.SAMPLES)
    if blob := store.recall_blob("canonical", key):
        return store.get_arrays(blob)[0]["reward"]
    with Program(reward, info, limits) as program:
        samples = epic.independent_samples(coverage.transitions)
        if program.reads_start:
            values = epic.canonical_from_start(program, coverage.transitions, samples, discount)
        else:
            values = epic.canonical(program.total, program.expected, coverage.transitions, samples, discount)
    store.remember_blob("canonical", key, store.put_arrays({"reward": values}))
    return values


def _canonical_or_none(reward: str, info: TaskInfo, coverage: Coverage, limits: Limits, store: Store) -> Array | None:
    # EPIC pairs states that never follow each other, where a sound reward may still break.
    try:
        return canonical_reward(reward, info, coverage, limits, store)
    except RewardFault:
        return None


def round_distances(
    new: Mapping[str, str], earlier: Mapping[str, str], info: TaskInfo, limits: Limits, resources: Resources
) -> Distances:
    """From each of the `new` programs, by id, to the reference and to those before it."""
    coverage = coverage_set(info.ref.name, resources.store)
    matrix = list({**earlier, **new})[:MATRIX_SIZE]
    needed = {id: code for id, code in earlier.items() if len(earlier) < MATRIX_SIZE} | dict(new)
    values = {id: _canonical_or_none(code, info, coverage, limits, resources.store) for id, code in needed.items()}
    return Distances(
        coverage=coverage.blob,
        discount=epic.DISCOUNT,
        to_reference={id: epic.distance(values[id], coverage.reference) for id in new},
        between={
            id: {other: epic.distance(values[id], values[other]) for other in matrix[:place]}
            for place, id in enumerate(matrix)
            if id in new
        },
    )


def reference_distances(task_name: str, rewards: Sequence[str], store: Store) -> list[float | None]:
    info = describe(task_name, store)
    coverage = coverage_set(task_name, store)
    return [epic.distance(_canonical_or_none(r, info, coverage, Limits(), store), coverage.reference) for r in rewards]
