"""The generate stage: the strategy picks each candidate's parent and kind of change, and the proposer writes it."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rewardsmith import plugins
from rewardsmith.evaluate.feedback import with_review
from rewardsmith.evaluate.judge import Judge
from rewardsmith.generate.model_proposer import stated_idea, stated_rating, summary_request
from rewardsmith.generate.proposer import Proposal, ProposalRequest, Proposer, lineage, without_thinking
from rewardsmith.generate.splice import splice, splice_briefs
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Brief, Candidate, Proposals
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.report.page import counted
from rewardsmith.search.execution.resources import Resources
from rewardsmith.select.strategy import Strategy

log = logging.getLogger(__name__)

_READY_MADE = {
    "given": "taking {} that you gave",
    "splice": "splicing {} from earlier ones",
    "keep": "keeping {} from an earlier round",
}
"""How the log describes the candidates that need no proposer, by their operator."""


def generate(plan: GeneratePlan, state: SearchState, resources: Resources) -> Proposals:
    """The round's candidates: first the user's files, splices and kept rewards, and then the proposer's."""
    resources.meter.before_round()
    rng = np.random.default_rng(derive_seed(plan.seed, "ask", plan.round))
    ready = [(Brief(operator="given"), path, Proposal(text)) for path, text in plan.given.items()]
    for brief in splice_briefs(state, round(plan.count * plan.generate.splice_share), rng):
        host, donor = (state.members[id].code for id in brief.parents)
        if code := splice(host, donor, rng):
            ready.append((brief, "splice", Proposal(code)))

    strategy: Strategy = plugins.load("strategies", plan.select.strategy)(plan.select)
    briefs = strategy.ask(state, plan.count - len(ready), rng) if len(ready) < plan.count else []
    for brief in briefs:
        if brief.operator == "keep":
            ready.append((brief, "kept", Proposal(state.members[brief.parents[0]].code)))
    briefs = [brief for brief in briefs if brief.operator != "keep"]
    requests = [
        ProposalRequest(brief, derive_seed(plan.seed, "propose", plan.round, slot))
        for slot, brief in enumerate(briefs, len(ready) + 1)
    ]
    state, calls = _prepare_parents(plan, state, briefs, resources)
    model = resources.model(plan.model) if plan.model.name else None
    proposer: Proposer = plugins.load("proposers", plan.proposer)(plan, model)
    _announce(plan, len(requests), [brief for brief, _, _ in ready])
    proposals = proposer.propose(requests, state)
    ready += [(brief, plan.proposer, proposal) for brief, proposal in zip(briefs, proposals, strict=True)]

    candidates = (
        Candidate(
            id=f"r{plan.round}c{slot}",
            round=plan.round,
            slot=slot,
            brief=brief.model_copy(update={"operator": "different"}) if proposal.ignores_parents else brief,
            origin=origin,
            reply=proposal.reply,
            form=proposal.form,
            idea=proposal.idea or stated_idea(proposal.reply),
            prior=stated_rating(proposal.reply) if brief.rate else None,
            factors=proposal.factors,
            steer_within=proposal.steer_within,
            calls=proposal.calls,
        )
        for slot, (brief, origin, proposal) in enumerate(ready, 1)
    )
    return Proposals(candidates=tuple(candidates), calls=tuple(calls))


def _announce(plan: GeneratePlan, asked: int, ready: Sequence[Brief]) -> None:
    """Logs where each of the round's rewards comes from, so that the later stages' counts add up."""
    if not plugins.traits("proposers", plan.proposer).needs_model:
        source = f"from the built-in {plan.proposer} (no language model)"
    elif plan.model.by_file:
        source = "by exchanging prompt and reply files"
    else:
        source = f"from the model {plan.model.name}"
    actions = [f"asking for {counted(asked, 'reward')} {source}"] if asked else []
    for operator, count in Counter(brief.operator for brief in ready).items():
        actions.append(_READY_MADE[operator].format(counted(count, "reward")))
    log.info("Round %d: %s", plan.round, ", and ".join(actions))


def _prepare_parents(
    plan: GeneratePlan, state: SearchState, briefs: Sequence[Brief], resources: Resources
) -> tuple[SearchState, list[ModelCall]]:
    """The state as the proposer sees it, with reviews, summaries and restated ideas, and the calls that these took.

    Each costs a model call, so only the candidates that appear in this round's prompts get them.
    """
    parent_ids = {id for brief in briefs for id in brief.parents}
    for brief in briefs:
        if brief.parents:
            parent_ids.update(ancestor.id for ancestor in lineage(state, brief.parents[0], plan.generate.history))
    trained = [member for member in state.members.values() if member.status == "trained"]
    parents = [member for member in trained if member.id in parent_ids]
    feedback, calls = _reviewed_feedback(plan, parents, resources)

    members = dict(state.members)
    for id, text in feedback.items():
        members[id] = members[id].with_evaluation(feedback=text.strip())
    if plan.generate.redescribe and plan.learning and plan.model.name:
        shown_ids = parent_ids | {id for brief in briefs for id in brief.shown}
        shown = [member for member in trained if member.id in shown_ids]
        hook = plugins.load("hooks", "generate.redescribe")
        ideas, idea_calls = hook.restate_ideas(shown, plan, resources.model(plan.model))
        for id, idea in ideas.items():
            members[id] = members[id].model_copy(update={"idea": idea, "reply": ""})
        calls += idea_calls
    return state.model_copy(update={"members": members}), calls


def _reviewed_feedback(
    plan: GeneratePlan, parents: Sequence[EvaluatedCandidate], resources: Resources
) -> tuple[dict[str, str], list[ModelCall]]:
    """Each parent's feedback, with the judge's review and then summarised, where the method asks for either."""
    feedback = {parent.id: parent.evaluation.feedback for parent in parents}
    calls: list[ModelCall] = []
    if plan.reviewer and parents:
        judge = Judge(resources.model(plan.reviewer), plan.reviewer, plan.task, resources.store, plan.seed)
        for parent in parents:
            if review := judge.review(str(parent.evaluation.episodes)):
                feedback[parent.id] = with_review(feedback[parent.id], review)
        calls += judge.calls
    if plan.summarise:
        summarised = [parent for parent in parents if feedback[parent.id]]
        requests = [summary_request(plan.task, parent, feedback[parent.id], plan.seed) for parent in summarised]
        summaries = resources.model(plan.model).ask(requests)
        for parent, call in zip(summarised, summaries, strict=True):
            feedback[parent.id] = without_thinking(call.reply) or feedback[parent.id]
        calls += summaries
    return feedback, calls
