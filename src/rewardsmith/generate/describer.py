"""Has a model describe the motion, and then turn that description into calls to the reward API."""

from collections.abc import Sequence

from rewardsmith.generate.proposer import Proposal, ProposalRequest, lineage
from rewardsmith.generate.reward_api import manual
from rewardsmith.generate.templates import conversation, fill, without_thinking
from rewardsmith.models.model import Model
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Request
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import SearchState

LONGEST_DESCRIPTION = 4000


def describe_then_call(
    plan: GeneratePlan, model: Model, orders: Sequence[ProposalRequest], state: SearchState
) -> list[Proposal]:
    """Two calls for each order. The second sees the description, but not the goal, the guidance or any result."""
    described = model.ask([_describing(plan, order, state) for order in orders])
    descriptions = [without_thinking(call.reply)[:LONGEST_DESCRIPTION] for call in described]
    rules = fill("calls", task=plan.task, manual=manual())
    talks = [conversation(rules, description or "(No description was given.)") for description in descriptions]
    seeds = [derive_seed(order.seed, "calls") for order in orders]
    coded = model.ask([Request(purpose="propose", messages=m, seed=s) for m, s in zip(talks, seeds, strict=True)])
    return [
        Proposal(second.reply, (first, second), form="calls", idea=description)
        for first, second, description in zip(described, coded, descriptions, strict=True)
    ]


def _describing(plan: GeneratePlan, order: ProposalRequest, state: SearchState) -> Request:
    parents = order.brief.parents
    texts = [fill("task", task=plan.task, context="fields", examples=[], learning=plan.learning)]
    texts[0] += "\n\n" + fill("safety") if plan.generate.safety else ""
    for member in lineage(state, parents[0], plan.generate.history) if parents else ():
        texts += [
            member.idea or fill("answer", member=member, whole_reply=False),
            member.evaluation.feedback or member.message,
        ]
    texts[-1] = f"{texts[-1]}\n\n{fill('describe_ask', guidance=plan.guidance, again=bool(parents))}".strip()
    return Request(purpose="describe", messages=conversation(fill("describe", task=plan.task), *texts), seed=order.seed)
