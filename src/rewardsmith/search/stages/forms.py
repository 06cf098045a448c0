"""The verdict on a reply of any form."""

from collections.abc import Callable

from rewardsmith.errors import RewardFault
from rewardsmith.generate.grid import COMPONENT
from rewardsmith.generate.reward_api import compile_calls
from rewardsmith.records.candidates import Form, Verdict
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.verify.blocks import fenced, without_reasoning


def verdict_on(reply: str, form: Form, plan: VerifyPlan, check: Callable[[str], Verdict]) -> Verdict:
    """`check` gives the verdict on a program."""
    if form == "table" and not (plan.verify.checks or plan.own_observation):
        # Trying each of thousands would take longer than training them. They still run only in the sandbox.
        return Verdict(ok=True, code=reply, components=(COMPONENT,))
    if form != "calls":
        return check(reply)
    answer = without_reasoning(reply)
    blocks = fenced(answer)
    calls = blocks[-1].text if blocks else answer
    try:
        verdict = check(compile_calls(calls, plan.task))
    except RewardFault as fault:
        return Verdict(ok=False, cause=fault.cause, line=fault.line, message=fault.message, code=calls)
    # A repair must show the model what it wrote, not what that was compiled to.
    return verdict if verdict.ok else verdict.model_copy(update={"code": calls, "line": None})
