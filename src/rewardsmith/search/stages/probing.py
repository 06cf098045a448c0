"""A quick audit of candidates during a search, to screen them out or to give feedback.

It runs scripted probes (idle, random and oscillating behaviour) and compares their returns with those of trained
policies. It reads the task's score, so it makes a search supervised.
"""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from rewardsmith.audit.episodes import TRAINED, BudgetedEnv, Probes, StoredEpisodes
from rewardsmith.audit.examine import AuditedReward, find_faults, rising_without_success
from rewardsmith.errors import RewardFault
from rewardsmith.records.audit import GAMING, Audit
from rewardsmith.records.base import derive_seed
from rewardsmith.records.evaluation import TrainedCandidate
from rewardsmith.records.plans import EvaluatePlan, VerifyPlan
from rewardsmith.records.state import SearchState, ranked
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import Limits
from rewardsmith.rewards.source import open_reward
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, setup_faults
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.tasks.sim.start import make_simulator

PROBE_SEEDS = 2
"""The probes run from this many initial states."""
OTHER = "a leading policy"


def audit_screen(
    plan: VerifyPlan, codes: Mapping[str, str], limits: Limits, state: SearchState, resources: Resources
) -> dict[str, str | RewardFault]:
    """For each reward that probes can game, why it is not trained; for each that breaks on them, the fault."""
    audits = resources.one(_quick_audits, codes, {}, _fittest_episodes(state), plan, limits, plan.task, resources.store)
    faults = {id: audit for id, audit in audits.items() if isinstance(audit, RewardFault)}
    gamed = {
        id: "\n".join(["It can be gamed, so it was not trained.", *messages])
        for id, audit in audits.items()
        if isinstance(audit, Audit) and (messages := [f"- {f.message}" for f in audit.findings if f.kind in GAMING])
    }
    # A search that trained nothing would have no winner.
    if len(gamed) + len(faults) == len(codes) and not any(m.status == "trained" for m in state.members.values()):
        gamed = {}
    return {**gamed, **faults}


def audit_feedback(
    plan: EvaluatePlan, candidates: Sequence[TrainedCandidate], state: SearchState, resources: Resources
) -> dict[str, str]:
    """What the probes show about each trained candidate, as text for the proposer, by id."""
    supervised = {candidate.id: candidate.supervision for candidate in candidates if candidate.supervision}
    own = {
        e.id: StoredEpisodes(
            behaviour=TRAINED, source="trained", episodes=e.episodes, scores=supervised[e.id].benchmark.scores
        )
        for e in candidates
    }
    best = own[max(supervised, key=lambda id: supervised[id].benchmark.score)]
    shared = [*_fittest_episodes(state), best.model_copy(update={"behaviour": OTHER, "source": "other"})]
    codes = {candidate.id: candidate.code for candidate in candidates}
    audits = resources.one(_quick_audits, codes, own, shared, plan, plan.limits, plan.task, resources.store)
    feedback = {}
    for candidate in candidates:
        audit = audits[candidate.id]
        if isinstance(audit, RewardFault):
            lines = [f"It broke on states that a policy can reach: {audit}"]
        else:
            rising = rising_without_success(
                candidate.curves.own_return, supervised[candidate.id].curve, plan.task.measure
            )
            lines = [finding.message for finding in audit.findings]
            if rising:
                lines.append(rising)
        heading = "The reward was also tried on idle, random, oscillating and competent behaviour"
        feedback[candidate.id] = "\n- ".join([f"{heading}:", *lines]) if lines else f"{heading}, which showed no fault."
    return feedback


def _fittest_episodes(state: SearchState) -> list[StoredEpisodes]:
    """The episodes of the fittest candidate so far, if any. The state holds no scores, so they need a replay."""
    blobs = [member.evaluation.episodes for member in ranked(state.members.values())[:1]]
    return [StoredEpisodes(behaviour=OTHER, source="other", episodes=blob, scores=None) for blob in blobs if blob]


def _quick_audits(
    codes: Mapping[str, str],
    own: Mapping[str, StoredEpisodes],
    shared: Sequence[StoredEpisodes],
    plan: VerifyPlan | EvaluatePlan,
    limits: Limits,
    info: TaskInfo,
    store: Store,
) -> dict[str, Audit | RewardFault]:
    """Runs the probes once, and computes their returns under each reward.

    `own` holds each reward's trained policy, and `shared` the other policies that all rewards are compared on.
    """
    transitions = sample(info.ref.name, store)
    with setup_faults(info.ref.name), closing(make_simulator(load_task(info.ref.name))) as sim:
        env = BudgetedEnv(sim, info, allowance=0)
        probes = Probes(env, np.random.default_rng(derive_seed(plan.seed, "probes")))
        runs = [run for each in shared for run in each.runs(store)[:PROBE_SEEDS]]
        runs = [env.replay(run) if run.score is None else run for run in runs]
        starts = list(dict.fromkeys(run.start for run in runs))
        for start in starts or [derive_seed(plan.seed, "probes", i) for i in range(PROBE_SEEDS)]:
            runs += probes.probe(start, runs)
        audits: dict[str, Audit | RewardFault] = {}
        for id, code in codes.items():
            trained = own[id].runs(store) if id in own else []
            try:
                with open_reward(code, info, limits) as reward:
                    audits[id] = find_faults(
                        AuditedReward(reward, transitions, plan.discount), [*trained, *runs], probes
                    )
            except RewardFault as fault:
                audits[id] = fault
    return audits
