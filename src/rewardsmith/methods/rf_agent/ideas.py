"""RF-Agent's thought alignment (`generate.redescribe`): the model restates a trained reward's idea from its code.

Code often drifts from the idea that its author stated, and later prompts should show what it really does.
"""

from collections.abc import Sequence

from rewardsmith.generate.proposer import prompt_renderer, without_thinking
from rewardsmith.models.model import Model
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, ModelCall, Request
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate

LONGEST_IDEA = 1000
"""In characters."""

render_own_prompt = prompt_renderer("rewardsmith.methods.rf_agent")


def restate_ideas(
    members: Sequence[EvaluatedCandidate], plan: GeneratePlan, model: Model
) -> tuple[dict[str, str], list[ModelCall]]:
    """Each candidate's restated idea by id, leaving out empty answers, and the model calls that were made."""
    calls = model.ask([_request(member, plan) for member in members])
    ideas = {}
    for member, call in zip(members, calls, strict=True):
        prose = without_thinking(call.reply).partition("```")[0]
        if idea := " ".join(prose.split())[:LONGEST_IDEA]:
            ideas[member.id] = idea
    return ideas, calls


def _request(member: EvaluatedCandidate, plan: GeneratePlan) -> Request:
    message = Message(role="user", text=render_own_prompt("redescribe", task=plan.task, member=member))
    return Request(purpose="redescribe", messages=(message,), seed=derive_seed(plan.seed, "redescribe", member.id))
