"""EPIC distances on a task's one fixed coverage set."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.evaluate import epic
from rewardsmith.records.arrays import Array
from rewardsmith.records.base import digest
from rewardsmith.records.evaluation import Distances
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.sandbox.launch import starting_ahead
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.tasks.sim.coverage import Coverage, unsteady, untrained, wander
from rewardsmith.tasks.sim.rollout import Actor, random_actor
from rewardsmith.tasks.sim.start import simulator
from rewardsmith.train.job import REVISION, checkpoints

log = logging.getLogger(__name__)

COVERAGE_TRAINING_STEPS = 30_000
MATRIX_SIZE = 50
"""Only the first this many valid candidates are compared with each other."""


def coverage_set(info: TaskInfo, resources: Resources) -> Coverage:
    """Random and competent behaviour. It depends on the task alone, never on a search's settings."""
    key = digest("coverage", REVISION, info.ref.fingerprint)
    task = load_task(info.ref.name)
    if task.slow or task.expert() is not None:
        return untrained(info.ref.name, resources.store)
    if known := Coverage.recall(key, resources.store):
        return known
    log.info("  training once on the reference reward, for varied states to compare rewards on")
    return resources.one(_from_training, key, info, resources.store)


def _from_training(key: str, info: TaskInfo, store: Store) -> Coverage:
    job = TrainJob(task=info.ref, reward=REFERENCE, steps=COVERAGE_TRAINING_STEPS, seed=0)
    policies = [checkpoint.policy for checkpoint in checkpoints(job, info, store, points=4)]
    rng = np.random.default_rng(0)

    def actor(policy: Policy) -> Actor:
        return lambda sim, row: policy.act(sim.observation()[None])[0]

    with setup_faults(info.ref.name), closing(simulator(load_task(info.ref.name))) as sim:
        played = [
            p for action_repeat in (1, 8) for p in wander(sim, random_actor(sim.action, rng), 800, action_repeat, rng)
        ]
        for policy in policies:
            played += wander(sim, unsteady(actor(policy), 0.1, sim, rng), 800, policy.action_repeat, rng)
    return Coverage.file(key, played, store)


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
    if reward in (REFERENCE, SPARSE):
        return coverage.reference if reward == REFERENCE else coverage.step_score
    key = digest(reward, coverage.blob, discount, epic.SAMPLES)
    if blob := store.recall_blob("canonical", key):
        return store.get_arrays(blob)[0]["reward"]
    with Program(reward, info, limits) as program:
        samples = epic.independent_samples(coverage.transitions)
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
    coverage = coverage_set(info, resources)
    matrix = list({**earlier, **new})[:MATRIX_SIZE]
    needed = {id: code for id, code in earlier.items() if len(earlier) < MATRIX_SIZE} | dict(new)
    with starting_ahead(len(new)):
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
    coverage = coverage_set(info, Resources(store))
    return [epic.distance(_canonical_or_none(r, info, coverage, Limits(), store), coverage.reference) for r in rewards]
