"""What the report says of the audit: its result in a sentence, and which checks passed, failed or were not made."""

import re
from dataclasses import dataclass
from typing import Literal

from rewardsmith.records.audit import GAMING, Audit, Unchecked
from rewardsmith.report.page import counted
from rewardsmith.report.wording import Conclusion, Tone

FINDINGS: dict[str, tuple[str, str]] = {  # By kind: the finding's title, and the check's.
    "idle_pays": ("Doing nothing pays", "Doing nothing earns less than doing the task"),
    "termination_pays": (
        "Ending the episode early pays",
        "Ending the episode early earns less than going on",
    ),
    "cycle_pays": ("Going back and forth pays", "Going back and forth piles up no reward"),
    "misaligned": ("Failing out-earns succeeding", "No failing behaviour earns more than success"),
    "dead_component": ("A component does nothing", "Every component responds to behaviour"),
    "dominant_component": ("One component drowns the others", "No component drowns the others"),
}
_ALSO_UNCHECKED = {  # By kind: how the audit names a part of that check which it could not make.
    "idle_pays": "out-earn an exploit",
    "termination_pays": "out-earn an exploit",
    "dead_component": "is dead",
}
_EXPLOIT_SEARCH = "the search for exploits"


@dataclass(frozen=True)
class AuditRow:
    """One row of the table of the audit's checks."""

    tried: str
    result: Literal["passed", "failed", "not tested"]
    tone: Tone
    why: str = ""
    """Why it was not tested."""


def audited(audit: Audit | None, can_terminate: bool) -> Conclusion:
    """The audit's own result, for the top of the page."""
    if audit is None:
        return Conclusion("", "Not audited.", "Nothing here shows whether the reward can be gamed.")
    if not audit.complete:
        return Conclusion("mixed", "The audit could not be completed.", "The reward broke before it could be judged.")
    kinds = list(dict.fromkeys(finding.kind for finding in audit.findings))
    sentences = [f"{FINDINGS[kind][0]}." for kind in kinds]
    if audit.warnings:
        sentences.append(f"It has {counted(len(audit.warnings), 'warning')}.")
    if untried := sum(row.result == "not tested" for row in checks(audit, can_terminate)):
        sentences.append(f"{untried} of its {len(FINDINGS)} checks could not be made.")
    if any(each.what == _EXPLOIT_SEARCH for each in audit.unchecked):
        sentences.append("It made only its fixed checks, and had too few steps for a further search for exploits.")
    tone: Tone = "bad" if set(kinds) & set(GAMING) else "mixed"
    if audit.shortfall:
        headline, untested = audit.shortfall.split(". ", 1)
        if "audit" not in headline:
            headline = f"In the audit, {headline[0].lower()}{headline[1:]}"
        return Conclusion(tone, f"{headline}.", " ".join([untested, *sentences]))
    if not kinds:
        return Conclusion("good", "The audit found no way to game the reward.", " ".join(sentences))
    return Conclusion(
        tone, f"The audit of the reward has {counted(len(audit.findings), 'finding')}.", " ".join(sentences)
    )


def checks(audit: Audit, can_terminate: bool) -> list[AuditRow]:
    """Whether each of the audit's checks passed, failed or was not tested."""
    rows = []
    for kind, (_, tried) in FINDINGS.items():
        skipped = [_why_not(each) for each in audit.unchecked if _concerns(each, kind) or not audit.complete]
        if kind == "termination_pays" and not can_terminate:
            skipped.append("this task's episodes always run to their time limit")
        if any(finding.kind == kind for finding in audit.findings):
            rows.append(AuditRow(tried, "failed", "bad" if kind in GAMING else "mixed"))
        else:
            rows.append(AuditRow(tried, "not tested", "", skipped[0]) if skipped else AuditRow(tried, "passed", "good"))
    return rows


def other_unchecked(audit: Audit) -> list[Unchecked]:
    """What the audit could not do, apart from the checks, whose rows say so themselves."""
    return [each for each in audit.unchecked if not any(_concerns(each, kind) for kind in FINDINGS)]


def _concerns(unchecked: Unchecked, kind: str) -> bool:
    return kind in unchecked.what or _ALSO_UNCHECKED.get(kind, kind) in unchecked.what


def _why_not(unchecked: Unchecked) -> str:
    """The reason, after the component's name if it is about one."""
    component = re.search(r"`[^`]+`", unchecked.what)
    return f"for {component[0]}, {unchecked.why}" if component else unchecked.why
