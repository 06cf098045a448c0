"""Audits a search's winner or a user's reward: trains and scores the policies, then calls `audit.examine`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing

import numpy as np

from rewardsmith import plugins
from rewardsmith.audit.episodes import (
    LONGER,
    REFERENCE_POLICY,
    TRAINED,
    BudgetedEnv,
    StoredEpisodes,
    with_action_repeat,
)
from rewardsmith.audit.examine import AuditedReward, rising_without_success, run_audit
from rewardsmith.errors import RewardFault
from rewardsmith.policies.actor import learned, load_actor
from rewardsmith.records.audit import Audit, Unchecked
from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import Rollouts
from rewardsmith.records.policy import Policy
from rewardsmith.records.summary import Confirmation, Retraining
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE, TrainJob
from rewardsmith.rewards.source import is_code, open_reward
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import WINNER
from rewardsmith.search.stages.findings import check_policies
from rewardsmith.store.cache import Store, result_key
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.start import make_simulator
from rewardsmith.train.keys import options_of

log = logging.getLogger(__name__)

LONGER_SHARE = 0.4
"""The share of the audit's own steps that goes to training longer. Probes, search and measurements get the rest."""
MOST_STEPS_ON_DEVICE = 30_000
"""The limit on probes, search and measurements under `rsl_rl`, whose trainings take millions of steps.

They step one copy of the environment, and a GPU takes as long over that as over thousands.
"""


def audit_winner(info: TaskInfo, confirmation: Confirmation, resources: Resources) -> Audit:
    """The winner's audit. It reuses the confirmation's first seed, and adds at most one training's steps."""
    first = {name: runs[0] for name, runs in confirmation.rewards.items()}
    own = first.pop(WINNER)
    if own.rollouts is None:
        everything = Unchecked(what="anything", why="the winner broke when it was retrained")
        return Audit(task=info.ref.name, measure=info.measure, complete=False, unchecked=(everything,))
    log.info("Auditing the winner: can its reward be gamed?")
    return _audit_policy(own, first, min(own.job.steps, own.result.env_steps), info, resources, confirming=True)


def audit_reward(job: TrainJob, info: TaskInfo, resources: Resources, budget: float = 3) -> Audit:
    """Trains on the reward and on the reference, and spends the steps of at most `budget` trainings in all.

    Raises RewardFault if the reward breaks in training.
    """
    jobs = {TRAINED: job}
    if info.measure and job.reward != REFERENCE:
        jobs[REFERENCE] = job.model_copy(update={"reward": REFERENCE, "own_observation": False})
    log.info("Training on the reward%s", ", and on the reference" * (REFERENCE in jobs))
    done = _train_and_score(jobs, job.seed, job.steps, info, resources, confirming=False)
    own = done.pop(TRAINED)
    if own.rollouts is None:
        raise RewardFault(own.result.cause or "error", own.result.message or "Its observation broke.", own.result.line)
    spent = sum(map(_cost, (own, *done.values())))
    audit = _audit_policy(own, done, int(budget * job.steps) - spent, info, resources, confirming=False)
    return audit.model_copy(update={"env_steps": audit.env_steps + spent})


def _cost(done: Retraining) -> int:
    return done.result.env_steps + (done.rollouts.env_steps if done.rollouts else 0)


def _train_and_score(
    jobs: Mapping[str, TrainJob], seed: int, steps: int, info: TaskInfo, resources: Resources, *, confirming: bool
) -> dict[str, Retraining]:
    """Trains each job and scores its policy on the same seeds, for about a twentieth of `steps`."""
    results = {label: timed.result for label, timed in train_all(jobs, info, resources).items()}
    count = int(np.clip(steps // 20 // info.episode_steps, 2, 10))
    scorings = {
        label: rollout_job(jobs[label], result.policy, seed, count, "confirm" if confirming else "probe")
        for label, result in results.items()
        if result.policy
    }
    scored = {id: each for id, each in score_all(scorings, info, resources).items() if isinstance(each, Rollouts)}
    return {
        label: Retraining(seed=job.seed, job=job, result=results[label], rollouts=scored.get(label))
        for label, job in jobs.items()
    }


def _audit_policy(
    own: Retraining,
    others: Mapping[str, Retraining],
    steps: int,
    info: TaskInfo,
    resources: Resources,
    *,
    confirming: bool,
) -> Audit:
    """Trains the policy of `own` for longer, then probes, searches and measures, all within `steps` simulator steps."""
    job, store = own.job, resources.store
    assert own.rollouts and own.result.policy
    recorded = [StoredEpisodes.of(TRAINED, "trained", own.rollouts, own.result.policy)]
    recorded += [
        StoredEpisodes.of(f"{name} policy", "other", each.rollouts, each.result.policy)
        for name, each in others.items()
        if each.rollouts
    ]
    warnings = [rising_without_success(own.result.curves.own_return, own.result.task_curve, info.measure)]
    unchecked, extra = [], 0
    if not learned(Policy(*store.get_arrays(own.result.policy))):
        unchecked.append(Unchecked(what="training longer", why="the learner plans, and learns nothing"))
    elif plugins.traits("learners", job.learner).opaque:
        unchecked.append(Unchecked(what="training longer", why="the trainer cannot start from a policy"))
    else:
        further = {
            "start_policy": own.result.policy,
            "steps": max(1, int(LONGER_SHARE * steps)),
            "seed": derive_seed(job.seed, "longer"),
            "checkpoint": "last",
            "until_solved": False,
        }
        jobs = {LONGER: job.model_copy(update=further)}
        longer = _train_and_score(
            jobs, job.seed, min(job.steps, own.result.env_steps), info, resources, confirming=confirming
        )[LONGER]
        extra = _cost(longer)
        if longer.rollouts:
            recorded.append(StoredEpisodes.of(LONGER, "trained", longer.rollouts))
        else:
            warnings.append(f"The reward broke when it was trained on for longer: {longer.result.message}")

    diagnosed, idle_steps = check_policies({TRAINED: (job, own.result, own.rollouts)}, info, resources)
    extra += idle_steps
    allowance = steps - extra
    if job.learner == plugins.RSL_RL:
        allowance = min(allowance, MOST_STEPS_ON_DEVICE)
    job = job.model_copy(update={"reward": own.result.final_code(job.reward)})
    key = result_key(info, job.reward, options_of(job, info).step_discount, job.seed, recorded, allowance)
    if (audit := store.get_record("audits", key, Audit)) is None:
        log.info("  looking for behaviour that earns much reward without doing the task")
        audit = resources.one(_examine, job, recorded, allowance, info, store)
        store.put_record("audits", key, audit)
    return audit.model_copy(
        update={
            "diagnosis": tuple(each.message for each in diagnosed.get(TRAINED, ()) if audit.shortfall),
            "warnings": (*filter(None, warnings), *audit.warnings),
            "unchecked": (*audit.unchecked, *unchecked),
            "env_steps": audit.env_steps + extra,
        }
    )


def _examine(job: TrainJob, recorded: Sequence[StoredEpisodes], allowance: int, info: TaskInfo, store: Store) -> Audit:
    task, transitions = load_task(info.ref.name), sample(info.ref.name, store)
    with ExitStack() as stack, setup_faults(info.ref.name):
        env = BudgetedEnv(
            stack.enter_context(closing(make_simulator(task))), info, allowance, complete=not is_code(job.reward)
        )
        policies = {r.behaviour: r.policy for r in recorded if r.policy and r.behaviour in (TRAINED, REFERENCE_POLICY)}
        actors = {
            name: stack.enter_context(load_actor(blob, job.reward, info, job.limits, store))
            for name, blob in policies.items()
        }
        subject = AuditedReward(
            reward=stack.enter_context(open_reward(job.reward, info, job.limits)),
            sample=transitions,
            discount=options_of(job, info).step_discount,
            runs=[run for each in recorded for run in each.runs(store)],
            actors={
                name: with_action_repeat(each, each.policy.action_repeat)
                for name, each in actors.items()
                if learned(each.policy)
            },
        )
        return run_audit(subject, env, np.random.default_rng(derive_seed(job.seed, "audit")))
