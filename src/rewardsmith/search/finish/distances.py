"""Measures EPIC distances: between all rewards of a finished search, or between a few given ones.

It runs once the rounds are over, so no distance can reach selection or a prompt.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardFault
from rewardsmith.evaluate.epic import Canonicaliser, RewardValues, fit_reference, with_equal_rewards_merged
from rewardsmith.records.arrays import Episode
from rewardsmith.records.distances import DISTANCES_FILE, DistanceTable, SearchDistances
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.state import SearchState
from rewardsmith.records.summary import Confirmation
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, SPARSE, Limits, TrainJob
from rewardsmith.rewards.source import is_code
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.sim.coverage import epic_coverage
from rewardsmith.tasks.sim.history_env import history_of
from rewardsmith.tasks.task import Task
from rewardsmith.train.keys import options_of

log = logging.getLogger(__name__)

BEST_POLICIES = 3
OTHER_POLICIES = 2
"""How many of a search's policies the coverage set holds: the best by benchmark score, and some across the rest."""
TRAINING_EPISODES, TRAINING_STEPS = 200, (2_000, 10_000)
"""Outside a search, a policy is trained for this many episodes, within these bounds on its steps."""


def search_distances(files: Workspace, state: SearchState, confirmation: Confirmation, store: Store) -> DistanceTable:
    """Compares every candidate that passed verification, and the reference. Writes the result into `winner/`."""
    plan = files.report_plan()
    rewards = {id: member.reward for id, member in state.members.items() if member.status != "refused"}
    if not (rewards and plan.settings.report.distances):
        (files.winner_folder / DISTANCES_FILE).unlink(missing_ok=True)
        return DistanceTable()
    log.info("Measuring how much the rewards differ (EPIC distance)")
    policies = [store.get_episodes(each.episodes) for each in _covered_rollouts(files, state, confirmation)]
    discount = _learner_discount(plan.settings, plan.task)
    table = _measure(rewards, policies, plan.task, discount, Limits.of(plan.settings.verify), store)
    assert table.record
    files.keep_blobs(files.winner_folder, table.record.blobs(), store)
    write_record(files.winner_folder / DISTANCES_FILE, table.record)
    return table


def reward_distances(
    rewards: Mapping[str, str],
    settings: Settings,
    info: TaskInfo,
    resources: Resources,
    *,
    train_on: Sequence[str] = (REFERENCE,),
    discount: float | None = None,
) -> DistanceTable:
    """Compares `rewards` (code, `reference` or `sparse`, by name) and `reference`, outside a search.

    Unless the task has a scripted expert, competent behaviour comes from a short, cached training on each reward of
    `train_on`. The discount is that of the learner in `settings`, unless it is given.
    """
    policies = [] if load_task(info.ref.name).expert() else _trained_episodes(train_on, settings, info, resources)
    discount = _learner_discount(settings, info) if discount is None else discount
    return _measure(rewards, policies, info, discount, Limits.of(settings.verify), resources.store)


def _learner_discount(settings: Settings, info: TaskInfo) -> float:
    return options_of(TrainJob.of(settings.train, info.ref, REFERENCE, 0), info).step_discount


def _covered_rollouts(files: Workspace, state: SearchState, confirmation: Confirmation) -> list[Rollouts]:
    """Those of some candidates, and of the first retraining of the winner and of each baseline."""
    scored = [each for round in range(1, state.round + 1) for each in files.measurements(round).rollouts.values()]
    scored.sort(key=lambda each: -each.benchmark.score if each.benchmark else 0)
    best, rest = scored[:BEST_POLICIES], scored[BEST_POLICIES:]
    spread = sorted({len(rest) * (n + 1) // (OTHER_POLICIES + 1) for n in range(OTHER_POLICIES)}) if rest else []
    retrained = [runs[0].rollouts for name, runs in confirmation.rewards.items() if name != SPARSE and runs[0].rollouts]
    return [*best, *(rest[place] for place in spread), *retrained]


def _trained_episodes(
    rewards: Sequence[str], settings: Settings, info: TaskInfo, resources: Resources
) -> list[list[Episode]]:
    """Of each reward that does not break. The order is fixed, so that a distance is symmetric."""
    steps = int(np.clip(TRAINING_EPISODES * info.episode_steps, *TRAINING_STEPS))
    short = {"steps": steps, "until_solved": False, "limits": Limits.of(settings.verify)}
    jobs = {
        f"policy {n + 1}": TrainJob.of(settings.train, info.ref, reward, settings.seed, **short)
        for n, reward in enumerate(sorted(set(rewards)))
    }
    log.info("Training briefly, so that the rewards are compared on competent behaviour too")
    scorings = {
        label: rollout_job(jobs[label], trained.result.policy, settings.seed, 8, "probe")
        for label, trained in train_all(jobs, info, resources).items()
        if trained.result.policy
    }
    scored = score_all(scorings, info, resources).values()
    return [resources.store.get_episodes(each.episodes) for each in scored if isinstance(each, Rollouts)]


def _measure(
    rewards: Mapping[str, str],
    policies: Sequence[Sequence[Episode]],
    info: TaskInfo,
    discount: float,
    limits: Limits,
    store: Store,
) -> DistanceTable:
    """Each distinct program runs once, so time and memory grow with the number of rewards, not of pairs."""
    coverage = epic_coverage(info, policies, store)
    canonicaliser = Canonicaliser(coverage, discount, history_of(info))
    values: dict[str, RewardValues] = {}
    for code in sorted(filter(is_code, set(rewards.values()))):
        with suppress(RewardFault), Program(code, info, limits) as program:
            values[code] = canonicaliser.evaluate(program)
    programs = with_equal_rewards_merged(list(values.values()))
    values = dict(zip(values, programs, strict=True))
    if load_task(info.ref.name).suite != Task.suite:  # The suites pay by the action and the next state alone.
        values[REFERENCE] = RewardValues(coverage.reference)
    elif reference := fit_reference(canonicaliser, info, programs):
        values[REFERENCE] = reference
    if not np.array_equal(coverage.sparse, coverage.reference):
        values[SPARSE] = RewardValues(coverage.sparse)
    elif REFERENCE in values:  # The task's score is its return.
        values[SPARSE] = values[REFERENCE]

    vectors = {}
    for name, text in {REFERENCE: REFERENCE, **rewards}.items():
        if text in values and (vector := canonicaliser.vector(values[text])) is not None:
            vectors[name] = vector.astype(np.float32)
    matrix = np.array(list(vectors.values()), np.float32).reshape(len(vectors), len(coverage.weights) + 1)
    record = SearchDistances(
        names=tuple(vectors),
        vectors=store.put_arrays({"vectors": matrix}),
        discount=discount,
        reference="known" if REFERENCE in vectors else "constant" if REFERENCE in values else "unknown",
        env_steps=coverage.env_steps,
    )
    return DistanceTable(record.names, matrix, record)
