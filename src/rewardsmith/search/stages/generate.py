"""The generate stage: the strategy says what to ask for, and the proposer writes it."""

import logging
from collections.abc import Sequence

import numpy as np

from rewardsmith import plugins
from rewardsmith.evaluate.judge import Judge
from rewardsmith.generate.proposer import Proposal, ProposalRequest, Proposer, lineage
from rewardsmith.generate.splice import splice, splice_briefs
from rewardsmith.generate.templates import without_thinking
from rewardsmith.generate.writer import idea_request, stated_idea, stated_rating, summary_request
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Brief, Candidate, Proposals
from rewardsmith.records.evaluation import TrainedCandidate
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Curves
from rewardsmith.search.execution.resources import Resources
from rewardsmith.select.strategy import Strategy

log = logging.getLogger(__name__)

LONGEST_IDEA = 1000


def generate(plan: GeneratePlan, state: SearchState, resources: Resources) -> Proposals:
    resources.meter.before_round()
    rng = np.random.default_rng(derive_seed(plan.seed, "ask", plan.round))
    ready = [(Brief(operator="given"), path, Proposal(text)) for path, text in plan.given.items()]
    for brief in splice_briefs(state, round(plan.count * plan.generate.splice_share), rng):
        host, donor = (state.members[id].code for id in brief.parents)
        if code := splice(host, donor, rng):
            ready.append((brief, "splice", Proposal(code)))

    strategy: Strategy = plugins.load("strategies", plan.select.strategy)(plan.select)
    briefs = strategy.ask(state, plan.count - len(ready), rng) if len(ready) < plan.count else []
    ready += [(b, "kept", Proposal(state.members[b.parents[0]].code)) for b in briefs if b.operator == "keep"]
    briefs = [brief for brief in briefs if brief.operator != "keep"]
    orders = [
        ProposalRequest(brief, derive_seed(plan.seed, "propose", plan.round, slot))
        for slot, brief in enumerate(briefs, len(ready) + 1)
    ]
    state, calls = _with_written_feedback(plan, state, briefs, resources)
    model = resources.model(plan.model) if plan.model.name else None
    proposer: Proposer = plugins.load("proposers", plan.proposer)(plan, model)
    author = (
        plan.model.name
        if plugins.traits("proposers", plan.proposer).needs_model
        else f"the {plan.proposer} (no language model)"
    )
    log.info("Round %d: asking %s for %d reward(s)", plan.round, author, len(orders))
    drafts = proposer.propose(orders, state)
    ready += [(brief, plan.proposer, draft) for brief, draft in zip(briefs, drafts, strict=True)]

    candidates = (
        Candidate(
            id=f"r{plan.round}c{slot}",
            round=plan.round,
            slot=slot,
            brief=brief,
            origin=origin,
            reply=draft.reply,
            form=draft.form,
            idea=draft.idea or stated_idea(draft.reply),
            prior=stated_rating(draft.reply) if brief.rate else None,
            calls=draft.calls,
        )
        for slot, (brief, origin, draft) in enumerate(ready, 1)
    )
    return Proposals(candidates=tuple(candidates), calls=tuple(calls))


def _with_written_feedback(
    plan: GeneratePlan, state: SearchState, briefs: Sequence[Brief], resources: Resources
) -> tuple[SearchState, list[ModelCall]]:
    """Adds reviews, summaries and restated ideas. They cost a call each, so only the members in a prompt get them."""
    used = {m.id for b in briefs for id in b.parents[:1] for m in lineage(state, id, plan.generate.history)}
    used |= {id for brief in briefs for id in brief.parents}
    parents = [member for member in state.members.values() if member.id in used and member.status == "trained"]
    feedback = {member.id: member.evaluation.feedback for member in parents}
    calls: list[ModelCall] = []
    if plan.reviewer and parents:
        judge = Judge(resources.model(plan.reviewer), plan.reviewer, plan.task, resources.store, plan.seed)
        for member in parents:
            entrant = TrainedCandidate(
                id=member.id, code=member.code, curves=Curves(), episodes=str(member.evaluation.episodes)
            )
            if review := judge.review(entrant):
                feedback[member.id] += f"\n\nSomeone who watched the policy says:\n{review}"
        calls += judge.calls
    if plan.summarise:
        long = {id: text for id, text in feedback.items() if text}
        requests = [summary_request(plan.task, state.members[id], text, plan.seed) for id, text in long.items()]
        summaries = resources.model(plan.model).ask(requests)
        for id, call in zip(long, summaries, strict=True):
            feedback[id] = without_thinking(call.reply) or feedback[id]
        calls += summaries
    members = dict(state.members)
    if plan.generate.redescribe and plan.learning and plan.model.name:
        used |= {id for brief in briefs for id in brief.shown}
        shown = [member for member in members.values() if member.id in used and member.status == "trained"]
        ideas = resources.model(plan.model).ask([idea_request(plan.task, member, plan.seed) for member in shown])
        for member, call in zip(shown, ideas, strict=True):
            if idea := " ".join(without_thinking(call.reply).partition("```")[0].split())[:LONGEST_IDEA]:
                members[member.id] = member.model_copy(update={"idea": idea, "reply": ""})
        calls += ideas
    for id, text in feedback.items():
        evaluation = members[id].evaluation.model_copy(update={"feedback": text.strip()})
        members[id] = members[id].model_copy(update={"evaluation": evaluation})
    return state.model_copy(update={"members": members}), calls
