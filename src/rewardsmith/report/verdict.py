"""A search's verdict in plain words, claiming no more than the intervals allow."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.report.page import number

Tone = Literal["good", "mixed", "bad", ""]

WORKS, SOMETIMES = 0.8, 0.2
"""The success rates from which a reward teaches the task, and teaches it some of the time."""
SURE = 0.5
"""For a clear verdict, the interval's low end must reach this."""

_SUCCEED = {
    "any": "succeed at some step of {} of their episodes",
    "last": "end {} of their episodes in success",
    "share": "succeed at {} of their episodes' steps",
}
_UNTRAINED = {"idle": "doing nothing", "random": "acting at random"}


@dataclass(frozen=True)
class Outcome:
    tone: Tone
    headline: str
    detail: str


def verdict(summary: Summary) -> Outcome:
    """What the confirmation shows. The audit is not taken into account."""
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

    tone: Tone = ""
    headline, sentences = f"The reward scores {number(confirmed.mean)} when retrained on fresh seeds.", []
    if summary.measure == "success":
        tone, headline = _success_headline(confirmed)
        sentences = [_success_rates(confirmed, summary.success_at), _trainings_that_worked(confirmed)]
    unbeaten = {name: summary.untrained[name].mean for name in summary.no_better_than}
    # A modest headline stands where the untrained policies nearly always fail: it claims nothing that they could.
    modest = tone == "bad" or (tone == "mixed" and max(unbeaten.values(), default=0) < SOMETIMES)
    if unbeaten and not modest:
        rivals = " or ".join(_UNTRAINED[name] for name in unbeaten)
        if confirmed.mean <= max(unbeaten.values()):
            rivals = " or ".join(_UNTRAINED[name] for name, score in unbeaten.items() if confirmed.mean <= score)
            tone, headline = "bad", f"The reward is no better than {rivals}."
        elif summary.measure == "success":
            tone, headline = "mixed", f"The reward is not clearly better than {rivals}."
        else:
            tone, headline = "mixed", f"{headline} That is not clearly better than {rivals}."
    sentences += _against_baselines(confirmed, summary.baselines)
    return Outcome(tone, headline, " ".join(sentences))


def _success_headline(confirmed: Confirmed) -> tuple[Tone, str]:
    if confirmed.mean >= WORKS and (confirmed.low or 0) >= SURE and len(confirmed.seeds) > 1:
        return "good", "The reward teaches the task."
    if confirmed.mean >= WORKS:
        return "mixed", "The reward seems to teach the task, on thin evidence."
    if confirmed.mean >= SOMETIMES:
        return "mixed", "The reward teaches the task only some of the time."
    return "bad", "The reward did not teach the task at this budget."


def _success_rates(confirmed: Confirmed, success_at: str) -> str:
    sentence = f"Retrained on fresh seeds, its policies {_SUCCEED[success_at].format(_percent(confirmed.mean))}"
    if success_at != "last" and confirmed.final_step is not None:
        joint = "but only" if confirmed.final_step < confirmed.mean - SOMETIMES else "and"
        sentence += f", {joint} {_percent(confirmed.final_step)} end in success"
    return f"{sentence}."


def _trainings_that_worked(confirmed: Confirmed) -> str:
    worked, count = sum(score >= WORKS for score in confirmed.seeds), len(confirmed.seeds)
    return f"{worked} of {count} training{'s' if count > 1 else ''} worked, scoring {WORKS} or more."


def _percent(share: float) -> str:
    """Never rounds to all or nothing."""
    return f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else f"{share:.2%}"


def _clearly_above(first: Confirmed, second: Confirmed) -> bool:
    return first.low is not None and second.high is not None and first.low > second.high


def _against_baselines(winner: Confirmed, baselines: Mapping[str, Confirmed]) -> list[str]:
    groups = defaultdict(list)
    for name, baseline in baselines.items():
        if _clearly_above(winner, baseline):
            groups["It beats"].append(name)
        elif _clearly_above(baseline, winner):
            groups["It falls short of"].append(name)
        else:
            groups["The intervals do not tell it apart from"].append(name)
    return [
        f"{words} the {' and '.join(names)} {'rewards' if len(names) > 1 else 'reward'}."
        for words, names in groups.items()
    ]
