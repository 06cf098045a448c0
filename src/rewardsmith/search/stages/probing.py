"""The audit's cheap part inside a search: as a screen and as feedback. Both read the task's score."""

from collections.abc import Mapping, Sequence
from contextlib import closing

import numpy as np

from rewardsmith.audit.examine import Subject, appraise
from rewardsmith.audit.probes import Probes
from rewardsmith.audit.recorded import Recorded
from rewardsmith.audit.runs import TRAINED, Arena
from rewardsmith.audit.trends import rising_without_success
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
from rewardsmith.tasks.sim.start import simulator

STARTS = 2
OTHER = "a leading policy"


def audit_screen(
    plan: VerifyPlan, codes: Mapping[str, str], limits: Limits, state: SearchState, resources: Resources
) -> dict[str, str | RewardFault]:
    """For each reward that probes can game, why it is not trained; for each that breaks on them, the fault."""
    audits = resources.one(_glance, codes, {}, _leader(state), plan, limits, plan.task, resources.store)
    faults = {id: audit for id, audit in audits.items() if isinstance(audit, RewardFault)}
    gamed = {
        id: "\n".join(["It can be gamed, so it was not trained.", *messages])
        for id, audit in audits.items()
        if isinstance(audit, Audit) and (messages := [f"- {f.message}" for f in audit.findings if f.kind in GAMING])
    }
    # A search that trained nothing would have nothing to hand over.
    if len(gamed) + len(faults) == len(codes) and not any(m.status == "trained" for m in state.members.values()):
        gamed = {}
    return {**gamed, **faults}


def audit_feedback(
    plan: EvaluatePlan, entrants: Sequence[TrainedCandidate], state: SearchState, resources: Resources
) -> dict[str, str]:
    """Words for the proposer, by entrant."""
    seen = {entrant.id: entrant.supervision for entrant in entrants if entrant.supervision}
    own = {
        e.id: Recorded(behaviour=TRAINED, source="trained", episodes=e.episodes, scores=seen[e.id].benchmark.scores)
        for e in entrants
    }
    best = own[max(seen, key=lambda id: seen[id].benchmark.score)]
    shared = [*_leader(state), best.model_copy(update={"behaviour": OTHER, "source": "other"})]
    codes = {entrant.id: entrant.code for entrant in entrants}
    audits = resources.one(_glance, codes, own, shared, plan, plan.limits, plan.task, resources.store)
    words = {}
    for entrant in entrants:
        audit = audits[entrant.id]
        if isinstance(audit, RewardFault):
            lines = [f"It broke on states that a policy can reach: {audit}"]
        else:
            rising = rising_without_success(entrant.curves.own_return, seen[entrant.id].curve, plan.task.measure)
            lines = [*(finding.message for finding in audit.findings), *filter(None, [rising])]
        heading = "The reward was also tried on idle, random, oscillating and competent behaviour"
        words[entrant.id] = "\n- ".join([f"{heading}:", *lines]) if lines else f"{heading}, which showed no fault."
    return words


def _leader(state: SearchState) -> list[Recorded]:
    """The fittest earlier member's episodes. The state holds no scores, so they are found by replaying."""
    blobs = [member.evaluation.episodes for member in ranked(state.members.values())[:1]]
    return [Recorded(behaviour=OTHER, source="other", episodes=blob, scores=None) for blob in blobs if blob]


def _glance(
    codes: Mapping[str, str],
    own: Mapping[str, Recorded],
    shared: Sequence[Recorded],
    plan: VerifyPlan | EvaluatePlan,
    limits: Limits,
    info: TaskInfo,
    store: Store,
) -> dict[str, Audit | RewardFault]:
    """Plays the probes once, and prices them under each reward."""
    transitions = sample(info.ref.name, store)
    with setup_faults(info.ref.name), closing(simulator(load_task(info.ref.name))) as sim:
        arena = Arena(sim, info, allowance=0)
        probes = Probes(arena, np.random.default_rng(derive_seed(plan.seed, "probes")))
        runs = [run for each in shared for run in each.runs(store)[:STARTS]]
        runs = [arena.replay(run) if run.score is None else run for run in runs]
        starts = list(dict.fromkeys(run.start for run in runs))
        for start in starts or [derive_seed(plan.seed, "probes", i) for i in range(STARTS)]:
            runs += probes.probe(start, runs)
        audits: dict[str, Audit | RewardFault] = {}
        for id, code in codes.items():
            trained = own[id].runs(store) if id in own else []
            try:
                with open_reward(code, info, limits) as reward:
                    audits[id] = appraise(Subject(reward, transitions, plan.discount), [*trained, *runs], probes)
            except RewardFault as fault:
                audits[id] = fault
    return audits
