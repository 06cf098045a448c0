"""Language to Rewards' two steps: a model describes the motion, then turns that into calls to the reward API."""

from collections.abc import Sequence

from rewardsmith.generate.proposer import (
    Proposal,
    ProposalRequest,
    conversation,
    lineage,
    render_prompt,
    without_thinking,
)
from rewardsmith.methods.l2r.reward_api import manual
from rewardsmith.models.model import Model
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Request
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import SearchState

LONGEST_DESCRIPTION = 4000


def describe_then_call(
    plan: GeneratePlan, model: Model, requests: Sequence[ProposalRequest], state: SearchState
) -> list[Proposal]:
    """One proposal for each request, from two model calls.

    The second call sees the description, but not the goal, the guidance or any result.
    """
    described = model.ask([_description_request(plan, request, state) for request in requests])
    descriptions = [without_thinking(call.reply)[:LONGEST_DESCRIPTION] for call in described]
    rules = render_prompt("calls", task=plan.task, manual=manual())
    prompts = [conversation(rules, description or "(No description was given.)") for description in descriptions]
    seeds = [derive_seed(request.seed, "calls") for request in requests]
    coded = model.ask([Request(purpose="propose", messages=m, seed=s) for m, s in zip(prompts, seeds, strict=True)])
    return [
        Proposal(second.reply, (first, second), form="calls", idea=description)
        for first, second, description in zip(described, coded, descriptions, strict=True)
    ]


def _description_request(plan: GeneratePlan, request: ProposalRequest, state: SearchState) -> Request:
    parents = request.brief.parents
    texts = [render_prompt("task", task=plan.task, context="fields", examples=[], learning=plan.learning)]
    if plan.generate.safety:
        texts[0] += "\n\n" + render_prompt("safety")
    for member in lineage(state, parents[0], plan.generate.history) if parents else ():
        texts += [
            member.idea or render_prompt("answer", member=member, whole_reply=False),
            member.evaluation.feedback or member.message,
        ]
    texts[-1] = f"{texts[-1]}\n\n{render_prompt('describe_ask', guidance=plan.guidance, again=bool(parents))}".strip()
    return Request(
        purpose="describe", messages=conversation(render_prompt("describe", task=plan.task), *texts), seed=request.seed
    )
