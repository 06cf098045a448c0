"""The verify stage: check each reply, repair it, fit its numbers, and screen it before any training."""

import logging
from collections.abc import Callable, Mapping
from math import ceil

import numpy as np

from rewardsmith.errors import RewardFault
from rewardsmith.generate.model_proposer import critic_requests, repair_request
from rewardsmith.methods.l2r.reward_api import compile_calls
from rewardsmith.methods.optimal_reward_search.grid import COMPONENT
from rewardsmith.methods.r_star.refit import label_segments, refit
from rewardsmith.records.arrays import Episode
from rewardsmith.records.base import derive_seed
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.candidates import Form, Proposals, Verdict, Verdicts, Verified
from rewardsmith.records.plans import VerifyPlan
from rewardsmith.records.state import SearchState
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages.probing import audit_screen
from rewardsmith.tasks.sim.coverage import sample
from rewardsmith.verify.blocks import fenced, without_reasoning
from rewardsmith.verify.checks import verify_reply
from rewardsmith.verify.screens import alignment, success_order

log = logging.getLogger(__name__)

RECENT_CANDIDATES = 20
"""`success_order` and refitting use the episodes of this many of the latest trained candidates."""


def verify(plan: VerifyPlan, proposals: Proposals, state: SearchState, resources: Resources) -> Verdicts:
    checker = _Checker(plan, state, resources)
    verdicts = {c.id: _verdict_on(c.reply, c.form, plan, checker.check) for c in proposals.candidates}
    verified = {id: Verified(id=id, verdict=verdict) for id, verdict in verdicts.items()}
    if plan.verify.repair != "none":
        checker.repair(verified, proposals)
    calls = checker.refit(verified) if plan.verify.refit else []
    if plan.verify.screen == "audit":
        checker.audit(verified)
    elif plan.verify.screen != "none":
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


def _as_fault(verdict: Verdict) -> RewardFault:
    return RewardFault(str(verdict.cause), verdict.message, verdict.line)


def _refused(each: Verified, fault: RewardFault) -> Verified:
    refusal = {"ok": False, "cause": fault.cause, "line": fault.line, "message": fault.message}
    return each.model_copy(update={"verdict": each.verdict.model_copy(update=refusal)})


class _Checker:
    def __init__(self, plan: VerifyPlan, state: SearchState, resources: Resources) -> None:
        self.plan, self.state, self.resources = plan, state, resources
        self.limits = Limits.of(plan.verify)
        self.sample = sample(plan.task.ref.name, resources.store)
        self.trained = [member for member in state.members.values() if member.evaluation.episodes]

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
            log.info("  asking again for %d refused reward(s)", len(refused))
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
        """Tunes each reward's numbers to the votes of model-written critics (R*). Gives the model calls made."""
        plan = self.plan
        if not (self.trained and plan.model):
            return []
        calls = self.resources.model(plan.model).ask(critic_requests(plan.task, plan.seed))
        verdicts = [verify_reply(call.reply, plan.task, self.sample, self.limits) for call in calls]
        critics = [verdict.code for verdict in verdicts if verdict.ok]
        if not critics:
            log.warning("  no critic passed verification, so no reward is refitted")
            return calls
        rng = np.random.default_rng(derive_seed(plan.seed, "refit", plan.round))
        episodes = [episode for kept in self._episodes().values() for episode in kept]
        pairs = label_segments(critics, episodes, plan.task, self.limits, rng)
        for id, each in verified.items():
            if each.verdict.ok:
                fitted = self.check(refit(each.verdict.code, pairs, plan.task, self.limits, rng))
                verified[id] = each.model_copy(update={"verdict": fitted if fitted.ok else each.verdict})
        return calls

    def audit(self, verified: dict[str, Verified]) -> None:
        codes = {id: each.verdict.code for id, each in verified.items() if each.verdict.ok}
        stopped = audit_screen(self.plan, codes, self.limits, self.state, self.resources) if codes else {}
        for id, why in stopped.items():
            each = verified[id]
            verified[id] = (
                _refused(each, why) if isinstance(why, RewardFault) else each.model_copy(update={"screened": why})
            )

    def screen(self, verified: dict[str, Verified]) -> None:
        """Marks the rewards that `success_order` or `alignment` keeps from being trained."""
        by_order = self.plan.verify.screen == "success_order"
        episodes: list[Episode] = []
        successes: list[bool] = []
        if by_order:
            for id, kept in self._episodes().items():
                flags = self.state.members[id].evaluation.successes or ()
                episodes += kept[: len(flags)]
                successes += flags[: len(kept)]
        compared = {m.id: self._load(m.evaluation.episodes)[0] for m in self.trained if not by_order}
        agreement: dict[str, float | None] = {}
        for id, each in verified.items():
            if not each.verdict.ok:
                continue
            try:
                with Program(each.verdict.code, self.plan.task, self.limits) as program:
                    if by_order:
                        reason = success_order(program, episodes, successes, self.plan.verify.threshold)
                        verified[id] = each.model_copy(update={"screened": reason})
                    else:
                        agreement[id] = alignment(program, compared, self.state.preferences)
            except RewardFault as fault:
                verified[id] = _refused(each, fault)
        # Two are kept at the least, for the judge to compare. Sorting is stable, so ties keep the first.
        places = max(2, ceil(self.plan.verify.keep_share * len(verified)))
        for id in sorted(agreement, key=lambda id: -(agreement[id] or 0.0))[places:]:
            how = "is unknown" if agreement[id] is None else f"is {agreement[id]:.2f}"
            reason = f"Its agreement with the judge's earlier preferences {how}, and {places} others came first."
            verified[id] = verified[id].model_copy(update={"screened": reason})

    def _episodes(self) -> Mapping[str, list[Episode]]:
        return {m.id: self._load(m.evaluation.episodes) for m in self.trained[-RECENT_CANDIDATES:]}

    def _load(self, blob: str | None) -> list[Episode]:
        return self.resources.store.get_episodes(str(blob))
