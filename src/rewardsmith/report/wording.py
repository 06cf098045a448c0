"""The report's sentences on the audit, on why each candidate won or lost, and on costs."""

from dataclasses import dataclass
from typing import Literal

from rewardsmith.records.audit import GAMING, Audit
from rewardsmith.records.summary import Summary
from rewardsmith.report.evidence import Evidence, Story
from rewardsmith.report.page import number
from rewardsmith.report.verdict import Outcome, Tone, verdict

_EQUAL_STEPS = 0.95
"""A learner overshoots its steps by up to one update."""
FINDINGS: dict[str, tuple[str, str]] = {  # What was found, and what was tried.
    "idle_pays": ("Doing nothing pays", "Doing nothing earns less than doing the task"),
    "termination_pays": ("Ending the episode pays", "Ending the episode early earns less than going on"),
    "cycle_pays": ("Going back and forth pays", "Going back and forth piles up no reward"),
    "misaligned": ("Failing out-earns succeeding", "No failing behaviour out-earns success"),
    "dead_component": ("A component does nothing", "Every component responds to behaviour"),
    "dominant_component": ("One component drowns the others", "No component drowns the others"),
}
_ALSO_UNCHECKED = {  # The audit's words for a check that it could make only in part.
    "idle_pays": "out-earn an exploit",
    "termination_pays": "out-earn an exploit",
    "dead_component": "is dead",
}


@dataclass(frozen=True)
class Check:
    tried: str
    result: Literal["passed", "failed", "not tested"]
    tone: Tone
    why: str = ""


def outcome(summary: Summary, audit: Audit | None = None) -> Outcome:
    """A reward that can be gamed is never called good."""
    scored = verdict(summary)
    if audit and not audit.complete and scored.tone in ("good", ""):
        return Outcome("mixed", f"{scored.headline} It broke in the audit.", scored.detail)
    if not (audit and any(finding.kind in GAMING for finding in audit.findings)):
        return scored
    return Outcome("bad" if scored.tone == "bad" else "mixed", f"{scored.headline} It can be gamed.", scored.detail)


def audited(audit: Audit | None) -> Outcome:
    if audit is None:
        return Outcome("", "Not audited.", "Nothing here shows whether the reward can be gamed.")
    if not audit.complete:
        return Outcome("mixed", "The audit could not be completed.", "The reward broke before it could be judged.")
    kinds = list(dict.fromkeys(finding.kind for finding in audit.findings))
    words = [f"{FINDINGS[kind][0]}." for kind in kinds]
    for count, what in ((len(audit.warnings), "Warnings"), (len(audit.unchecked), "Not checked")):
        words += [f"{what}: {count}."] * bool(count)
    tone: Tone = "bad" if set(kinds) & set(GAMING) else "mixed"
    if audit.shortfall:
        headline, untested = audit.shortfall.split(". ", 1)
        return Outcome(tone, f"{headline}.", " ".join([untested, *words]))
    if not kinds:
        return Outcome("good", "No audit findings.", " ".join(words))
    return Outcome(tone, f"{len(audit.findings)} audit finding{'s' * (len(audit.findings) > 1)}.", " ".join(words))


def fate(story: Story, evidence: Evidence) -> str:
    """Why a trained candidate won or lost: the rule that decided, with its figures."""
    winner = evidence.winner
    if winner is None or story.row.status != "trained":
        return ""
    own, best = story.member.evaluation.fitness, winner.member.evaluation.fitness
    if story is winner:
        others = (other.member for other in evidence.stories.values() if other is not winner)
        rivals = [other.fitness for other in others if other.fitness is not None]
        if best is None or any(rival > best.value for rival in rivals):
            return "Won by the method's rule for the final choice, not by the highest fitness."
        tied = rivals.count(best.value)
        return f"Won with the highest fitness{f', tied with {tied} more' if tied else ''}."
    if own is None or best is None or own.value > best.value:
        return f"The method's rule for the final choice picked {winner.row.id}."
    own_steps, best_steps = story.training.env_steps, winner.training.env_steps
    if own.value < best.value:
        lost = f"Lost to {winner.row.id} on fitness, {number(own.value)} against {number(best.value)}"
        if min(own_steps, best_steps) < _EQUAL_STEPS * max(own_steps, best_steps):
            return f"{lost}, after {own_steps:,} steps against {best_steps:,}."
        return f"{lost}, after {own_steps:,} steps each."
    tied_with = f"Tied with {winner.row.id} on fitness, at {number(own.value)}"
    if own.tiebreak == best.tiebreak:
        return f"{tied_with}. A tie goes to the earlier candidate."
    if winner.training.solved and not story.training.solved:
        return f"{tied_with}, which alone passed the early-stopping test, after {best_steps:,} steps."
    if winner.training.solved and best_steps < own_steps:
        return f"{tied_with}, which solved the task sooner: in {best_steps:,} steps against {own_steps:,}."
    return f"{tied_with}, and lost the tiebreak, {own.tiebreak:.4g} against {best.tiebreak:.4g}."


def checks(audit: Audit, can_terminate: bool) -> list[Check]:
    rows = []
    for kind, (_, tried) in FINDINGS.items():
        marks = (kind, _ALSO_UNCHECKED.get(kind, kind))
        skipped = [u.why for u in audit.unchecked if any(mark in u.what for mark in marks) or not audit.complete]
        if kind == "termination_pays" and not can_terminate:
            skipped.append("no episode of this task ends early")
        if any(finding.kind == kind for finding in audit.findings):
            rows.append(Check(tried, "failed", "bad" if kind in GAMING else "mixed"))
        else:
            rows.append(Check(tried, "not tested", "", skipped[0]) if skipped else Check(tried, "passed", "good"))
    return rows


def costs(evidence: Evidence) -> dict[str, int]:
    """Simulator steps by what they were spent on. They add up to the whole."""
    cost = evidence.summary.cost
    audit, physics = (part.env_steps if part else 0 for part in (evidence.audit, evidence.physics))
    parts = {
        "training the candidates": cost.env_steps,
        "scoring them, and getting to know the task": cost.evaluation_steps,
        "retraining and scoring the winner and any baselines": max(cost.confirmation_steps - audit - physics, 0),
        "auditing the winner": audit,
        "randomising its physics": physics,
    }
    return {name: steps for name, steps in parts.items() if steps}
