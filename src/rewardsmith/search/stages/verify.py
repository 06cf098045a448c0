"""The verify stage: check each reply, repair it, fit its numbers, and screen it before any training."""

import logging
from collections.abc import Callable, Mapping

from rewardsmith import plugins
from rewardsmith.errors import RewardFault
from rewardsmith.generate.model_proposer import repair_request
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Form, Proposals, Verdict, Verdicts, Verified
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Limits
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.probing import audit_screen
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.check import verify_reply
from rewardsmith.verify.screens import Screened, recent_episodes

log = logging.getLogger(__name__)


def verify(plan: VerifyPlan, proposals: Proposals, state: SearchState, resources: Resources) -> Verdicts:
    checker = _Checker(plan, state, resources)
    verdicts = {c.id: _verdict_on(c.reply, c.form, plan, checker.check) for c in proposals.candidates}
    verified = {id: Verified(id=id, verdict=verdict) for id, verdict in verdicts.items()}
    if plan.verify.repair != "none":
        checker.repair(verified, proposals)
    calls = checker.refit(verified) if plan.verify.refit else []
    if plan.verify.screen != "none":
        checker.screen(verified)
    own = {c.id: f"{c.id} ({c.origin})" for c in proposals.candidates if c.brief.operator == "given"}
    for id, each in verified.items():
        level, name = (logging.WARNING, own[id]) if id in own else (logging.INFO, id)
        for warning in each.verdict.warnings:
            log.log(level, "  %s: %s", name, warning)
        if not each.verdict.ok:
            log.log(level, "  %s: refused, %s", name, _as_fault(each.verdict))
        elif each.screened:
            log.info("  %s: not trained. %s", name, each.screened.splitlines()[0])
    passed = sum(each.verdict.ok and not each.screened for each in verified.values())
    log.info("Round %d: %d of %d passed verification", plan.round, passed, len(verified))
    return Verdicts(candidates=tuple(verified.values()), calls=tuple(calls))


def _verdict_on(reply: str, form: Form, plan: VerifyPlan, check: Callable[[str], Verdict]) -> Verdict:
    """The verdict on a reply of any form. `check` gives the verdict on a program."""
    if form == "table" and not (plan.verify.checks or plan.own_observation):
        return plugins.load("proposers", "grid").verdict(reply)
    if form == "calls":
        return plugins.load("hooks", "generate.reward_api").verdict_on_calls(reply, plan.task, check)
    return check(reply)


def _accepted_codes(verified: Mapping[str, Verified]) -> dict[str, str]:
    return {id: each.verdict.code for id, each in verified.items() if each.verdict.ok}


def _as_fault(verdict: Verdict) -> RewardFault:
    return RewardFault(str(verdict.cause), verdict.message, verdict.line)


def _refused(each: Verified, fault: RewardFault) -> Verified:
    refusal = {"ok": False, "cause": fault.cause, "line": fault.line, "message": fault.message}
    return each.model_copy(update={"verdict": each.verdict.model_copy(update=refusal)})


class _Checker:
    """The steps of one round's verification. Those after `check` update the dict that they are given."""

    def __init__(self, plan: VerifyPlan, state: SearchState, resources: Resources) -> None:
        self.plan, self.state, self.resources = plan, state, resources
        self.limits = Limits.of(plan.verify)
        self.sample = sample(plan.task.ref.name, resources.store)

    def check(self, reply: str) -> Verdict:
        plan = self.plan
        return verify_reply(
            reply,
            plan.task,
            self.sample,
            self.limits,
            own_observation=plan.own_observation,
            checks=plan.verify.checks,
        )

    def repair(self, verified: dict[str, Verified], proposals: Proposals) -> None:
        """Asks the model again for each refused reward, up to `verify.attempts` times, and updates `verified`."""
        asked = {candidate.id: candidate.calls[-1] for candidate in proposals.candidates if candidate.calls}
        forms = {candidate.id: candidate.form for candidate in proposals.candidates}
        for attempt in range(self.plan.verify.attempts):
            refused = [verified[id] for id in asked if not verified[id].verdict.ok]
            if not (refused and self.plan.model):
                return
            log.info("  asking again for the refused rewards (%d)", len(refused))
            trace = self.plan.verify.repair == "trace"
            requests = [
                repair_request(asked[v.id].request, (asked[v.id], *v.calls)[-1].reply, v.verdict, trace, attempt)
                for v in refused
            ]
            for each, call in zip(refused, self.resources.model(self.plan.model).ask(requests), strict=True):
                verified[each.id] = Verified(
                    id=each.id,
                    verdict=_verdict_on(call.reply, forms[each.id], self.plan, self.check),
                    refusals=(*each.refusals, each.verdict),
                    calls=(*each.calls, call),
                )

    def refit(self, verified: dict[str, Verified]) -> list[ModelCall]:
        """Tunes each reward's numbers on stored episodes, and verifies the result. Gives the model calls made."""
        if not (self.plan.model and (stored := recent_episodes(self.state, self.resources.store))):
            return []
        episodes = [episode for each in stored.values() for episode in each]
        codes, calls = plugins.load("hooks", "verify.refit").refit_rewards(
            _accepted_codes(verified), episodes, self.sample, self.plan, self.resources.model(self.plan.model)
        )
        for id, code in codes.items():
            if (verdict := self.check(code)).ok:
                verified[id] = verified[id].model_copy(update={"verdict": verdict})
        return calls

    def screen(self, verified: dict[str, Verified]) -> None:
        """Marks the rewards that `verify.screen` keeps from being trained, and refuses those that break on it."""
        plan, codes = self.plan, _accepted_codes(verified)
        if not codes:
            return
        screened: Screened
        if plan.verify.screen == "audit":
            screened = audit_screen(plan, codes, self.limits, self.state, self.resources)
        else:
            hook = plugins.load("hooks", f"verify.screen={plan.verify.screen}")
            screened = hook.screen(codes, len(verified), plan, self.state, self.resources.store)
        for id, why in screened.items():
            if isinstance(why, RewardFault):
                verified[id] = _refused(verified[id], why)
            else:
                verified[id] = verified[id].model_copy(update={"screened": why})
