"""The proposer that asks a language model for rewards, and the requests that repair a reward or summarise feedback."""

import re
from collections.abc import Sequence

from rewardsmith import plugins
from rewardsmith.generate.proposer import Proposal, ProposalRequest, conversation, lineage, render_prompt
from rewardsmith.models.model import Model
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import Message, Request
from rewardsmith.records.candidates import Brief, Verdict
from rewardsmith.records.plans import GeneratePlan
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.records.task import TaskInfo

SIBLINGS = 8
"""At most this many other candidates are listed in a prompt as already tried."""


class ModelProposer:
    """Makes one model call for each reward."""

    def __init__(self, plan: GeneratePlan, model: Model) -> None:
        self.plan, self.model = plan, model
        self.examples = []
        if count := plan.generate.examples:
            self.examples = plugins.load("hooks", "generate.examples").similar_examples(plan.task, count)

    def propose(self, requests: Sequence[ProposalRequest], state: SearchState) -> list[Proposal]:
        if self.plan.generate.reward_api:
            return plugins.load("hooks", "generate.reward_api").propose(self.plan, self.model, requests, state)
        questions = [
            Request(purpose="propose", messages=self.messages(request.brief, state, place), seed=request.seed)
            for place, request in enumerate(requests)
        ]
        return [Proposal(call.reply, (call,)) for call in self.model.ask(questions)]

    def messages(self, brief: Brief, state: SearchState, place: int = 0) -> tuple[Message, ...]:
        """The prompt: the rules, the task, and then each ancestor's code and feedback. `place` is the child's slot."""
        plan, choices = self.plan, self.plan.generate
        turns = lineage(state, brief.parents[0], choices.history) if brief.parents else []
        task = render_prompt(
            "task", task=plan.task, context=choices.context, examples=self.examples, learning=plan.learning
        )
        texts = [task + ("\n\n" + render_prompt("safety") if choices.safety else "")]
        if plan.steered:
            texts[0] += "\n\n" + render_prompt("steering", task=plan.task)
        for member in turns:
            texts += [
                render_prompt("answer", member=member, whole_reply=choices.reflection),
                render_prompt("outcome", member=member),
            ]
        texts[-1] += "\n\n" + render_prompt(
            "ask",
            brief=brief,
            partners=[state.members[id] for id in brief.parents[1:]],
            shown=[state.members[id] for id in brief.shown if id not in brief.parents],
            tried=[m for m in state.members.values() if m not in turns][-SIBLINGS:] if plan.findings and turns else [],
            place=place if plan.findings and plan.count > 1 else None,
            subtasks=state.subtasks,
            guidance=plan.guidance,
            design_thought=choices.design_thought,
            reflection=choices.reflection,
            observation=choices.observation,
        )
        return conversation(render_prompt("rules", task=plan.task, observation=choices.observation), *texts)


def stated_idea(reply: str) -> str:
    """What follows the reply's last `Idea:`, to the end of that paragraph."""
    found = re.findall(r"(?ims)^[#*\s]{0,8}idea[*]{0,2}:[*]{0,2}\s*(.{1,1000}?)(?:\n\s*\n|\n```|\Z)", reply)
    return " ".join(found[-1].split()) if found else ""


def stated_rating(reply: str) -> float | None:
    """The number after the reply's last `Rating:`, kept within -1 and 1."""
    found = re.findall(r"(?im)^[#*\s]{0,8}rating[*]{0,2}:[* ]{0,4}([-+]?\d*\.?\d+)", reply)
    return max(-1.0, min(1.0, float(found[-1]))) if found else None


def repair_request(first: Request, reply: str, verdict: Verdict, show_error: bool, attempt: int) -> Request:
    """A request to try again with a new seed. With `show_error` it holds the refused code and its error."""
    messages = first.messages
    if show_error:
        refused = f"```python\n{verdict.code.rstrip()}\n```" if verdict.code else reply[:2000] or "(nothing)"
        messages += (
            Message(role="assistant", text=refused),
            Message(role="user", text=render_prompt("repair", verdict=verdict)),
        )
    return Request(purpose="repair", messages=messages, seed=derive_seed(first.seed, "repair", attempt))


def summary_request(task: TaskInfo, member: EvaluatedCandidate, feedback: str, seed: int) -> Request:
    """A request to summarise a candidate's training feedback."""
    message = Message(role="user", text=render_prompt("summarise", task=task, code=member.code, feedback=feedback))
    return Request(purpose="summarise", messages=(message,), seed=derive_seed(seed, "summarise", member.id))
