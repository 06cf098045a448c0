"""The outcome in plain words, claiming no more than the intervals allow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rewardsmith.records.audit import GAMING, Audit, Kind
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.report.evidence import Evidence, Story
from rewardsmith.report.page import number

Tone = Literal["good", "mixed", "bad", ""]

_WORKS, _SOMETIMES, _SURE = 0.8, 0.2, 0.5
FINDINGS: dict[Kind, str] = {
    "idle_pays": "Doing nothing pays",
    "termination_pays": "Ending the episode pays",
    "cycle_pays": "Going back and forth pays",
    "misaligned": "Failing out-earns succeeding",
    "dead_component": "A component does nothing",
    "dominant_component": "One component drowns the others",
}


@dataclass(frozen=True)
class Outcome:
    tone: Tone
    headline: str
    detail: str


def outcome(summary: Summary, audit: Audit | None = None) -> Outcome:
    """A reward that can be gamed is never called good."""
    scored = _scored(summary)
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
    words = [f"{FINDINGS[kind]}." for kind in kinds]
    for count, what in ((len(audit.warnings), "Warnings"), (len(audit.unchecked), "Not checked")):
        words += [f"{what}: {count}."] * bool(count)
    if not kinds:
        return Outcome("good", "No audit findings.", " ".join(words))
    headline = f"{len(audit.findings)} audit finding{'s' * (len(audit.findings) > 1)}."
    return Outcome("bad" if set(kinds) & set(GAMING) else "mixed", headline, " ".join(words))


def _scored(summary: Summary) -> Outcome:
    if summary.winner is None:
        detail = "No candidate reached a trained policy. The list below gives each one's cause."
        return Outcome("bad", "No reward was found.", detail if summary.candidates else "No round finished.")
    confirmed = summary.winner.confirmed
    if summary.measure is None:
        detail = "This task has no success test or score, so judge it by what its policy does."
        return Outcome("mixed", "A reward was chosen, but not measured.", detail)
    if confirmed is None:
        detail = "It broke when it was retrained on fresh seeds, so it has no confirmed score."
        return Outcome("bad", "The chosen reward could not be confirmed.", detail)
    sentences = _comparisons(confirmed, summary.baselines)
    tone: Tone
    if summary.measure == "success":
        tone, headline = _success(confirmed)
        first = f"Retrained on fresh seeds, its policies succeed in {_percent(confirmed.mean)} of unseen episodes"
        if confirmed.final_step is not None and confirmed.final_step < confirmed.mean - _SOMETIMES:
            first += f", but only {_percent(confirmed.final_step)} end in success"
        sentences.insert(0, f"{first}.")
    else:
        tone, headline = "", f"The reward scores {number(confirmed.mean)} when retrained on fresh seeds."
    return Outcome(tone, headline, " ".join(sentences))


def _success(confirmed: Confirmed) -> tuple[Tone, str]:
    if confirmed.mean >= _WORKS and confirmed.low >= _SURE and len(confirmed.seeds) > 1:
        return "good", "The reward teaches the task."
    if confirmed.mean >= _WORKS:
        return "mixed", "The reward seems to teach the task, on thin evidence."
    if confirmed.mean >= _SOMETIMES:
        return "mixed", "The reward teaches the task only some of the time."
    return "bad", "The reward did not teach the task at this budget."


def _percent(share: float) -> str:
    """Never rounds to all or nothing."""
    return f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else f"{share:.2%}"


def _comparisons(winner: Confirmed, baselines: Mapping[str, Confirmed]) -> list[str]:
    groups = defaultdict(list)
    for name, baseline in baselines.items():
        if winner.low > baseline.high:
            groups["It beats"].append(name)
        elif winner.high < baseline.low:
            groups["It falls short of"].append(name)
        else:
            groups["The intervals do not tell it apart from"].append(name)
    return [f"{words} the {' and '.join(names)} reward{'s' * (len(names) > 1)}." for words, names in groups.items()]


def fate(story: Story, evidence: Evidence) -> str:
    """Why a trained candidate won or lost."""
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
    if own.value < best.value:
        return f"Lost: its fitness is {number(best.value - own.value)} below that of {winner.row.id}."
    if own.tiebreak < best.tiebreak:
        tiebreaks = f"{number(own.tiebreak)} against {number(best.tiebreak)}"
        return f"Tied with {winner.row.id} on fitness, and lost the tiebreak, {tiebreaks}."
    return f"Tied with {winner.row.id} on fitness, and lost the tie."
