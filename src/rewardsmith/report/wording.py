"""The outcome in plain words, claiming no more than the intervals allow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from typing import Literal

import numpy as np

from rewardsmith.records.audit import GAMING, Audit, Kind
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.report.evidence import Evidence, Story
from rewardsmith.report.page import number

Tone = Literal["good", "mixed", "bad", ""]

_WORKS, _SOMETIMES, _SURE = 0.8, 0.2, 0.5
_EQUAL_STEPS = 0.95
"""A learner overshoots its steps by up to one update."""
_NEARNESS = (
    (0.1, "ranks behaviour almost exactly like"),
    (0.35, "is close to"),
    (0.6, "partly agrees with"),
    (0.8, "is about as far as an unrelated reward from"),
    (inf, "tends to oppose"),
)
FINDINGS: dict[Kind, tuple[str, str]] = {  # What was found, and what was tried.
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


_SUCCEED = {
    "any": "succeed in {} of unseen episodes",
    "last": "end {} of unseen episodes in success",
    "share": "succeed at {} of the steps of unseen episodes",
}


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
        first = (
            f"Retrained on fresh seeds, its policies {_SUCCEED[summary.success_at].format(_percent(confirmed.mean))}"
        )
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
    """Why a trained candidate won or lost. Figures are compared only at an equal number of steps."""
    winner, measure = evidence.winner, evidence.summary.measure
    if story is not winner and (cut := story.training.details.get("lost_to")):
        steps, scores, rival = cut["env_steps"], (cut["own"], cut["theirs"]), evidence.stories.get(cut["id"])
        if rival and rival.training.env_steps < steps:  # It had solved the task before the cut.
            steps = rival.training.env_steps
            scores = _score_at(story, steps), _score_at(rival, steps)
        return f"Lost the race to {cut['id']}{_at_equal_steps(steps, *scores, measure)}."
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
    steps, most = sorted((story.training.env_steps, winner.training.env_steps))
    if winner.training.solved and own.value == best.value and steps == winner.training.env_steps < most:
        return f"Lost to {winner.row.id} on speed: it is as fit, but that one solved the task in {steps:,} steps."
    if steps < _EQUAL_STEPS * most:
        equal = _at_equal_steps(steps, _score_at(story, steps), _score_at(winner, steps), measure)
        spans = f"{story.training.env_steps:,} steps against {winner.training.env_steps:,}"
        return f"Lost to {winner.row.id}{equal}. Their fitness comes from unequal trainings, {spans}."
    if own.value < best.value:
        figures = f"{number(own.value)} against {number(best.value)} after {steps:,} steps each"
        return f"Lost: its fitness is {number(best.value - own.value)} below that of {winner.row.id}, {figures}."
    tied_with = f"Tied with {winner.row.id} on fitness after {steps:,} steps each"
    if own.tiebreak < best.tiebreak:
        return f"{tied_with}, and lost the tiebreak, {number(own.tiebreak)} against {number(best.tiebreak)}."
    return f"{tied_with}, and lost the tie, which goes to the earlier one."


def _at_equal_steps(steps: int, own: float | None, theirs: float | None, measure: str | None) -> str:
    if own is None or theirs is None:
        return f" after {steps:,} steps each"
    if own < theirs:
        return f": after {steps:,} steps each, its {measure} in training was {number(own)} against {number(theirs)}"
    level = f"both were at {number(own)}" if own == theirs else f"it led, {number(own)} against {number(theirs)}"
    return f", though on {measure} in training {level} after {steps:,} steps each"


def _score_at(story: Story, steps: int) -> float | None:
    curve = story.training.task_curve
    return float(np.interp(steps, story.training.curves.env_steps, curve)) if curve else None


def nearness(epic: float) -> str:
    """An EPIC distance from the reference reward, in words. Unrelated rewards lie at about 0.71.

    >>> nearness(0.3)
    'is close to'
    """
    return next(words for most, words in _NEARNESS if epic <= most)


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
