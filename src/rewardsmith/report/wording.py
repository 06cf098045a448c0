"""The report's sentences: the verdict, what score and fitness mean, and the cost.

The verdict claims no more than the intervals allow.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rewardsmith import plugins
from rewardsmith.config.resolve import combine
from rewardsmith.config.values import meaning as meaning
from rewardsmith.records.audit import GAMING, Audit
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.requirements import RequirementResult
from rewardsmith.records.requirements import with_unit as with_unit
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.records.task import RequirementInfo, TaskInfo
from rewardsmith.report.page import counted, number
from rewardsmith.report.views import SearchView
from rewardsmith.statistics import RATE, difference

Tone = Literal["good", "mixed", "bad", ""]

WORKS, SOMETIMES = 0.8, 0.2
"""The success rates from which a reward teaches the task, and teaches it some of the time."""
SURE = 0.5
"""For a clear verdict, the interval's low end must reach this."""

_SUCCEED = {
    "any": "succeed at some step in {} of their test episodes",
    "last": "end {} of their test episodes in success",
    "share": "succeed at {} of their episodes' steps",
}
_SCORE = {
    "any": "the share of test episodes that succeed at some step",
    "last": "the share of test episodes that end in success",
    "share": "the share of successful steps in test episodes",
}
_FITNESS = {
    "task": "the candidate's score, over all its trainings if it had several",
    "task_peak": "the highest score that the candidate reached during training",
    "task_mean": "the candidate's mean score during training",
    "subtasks": "a judge's rating of the policy on each part of the goal, averaged",
    "preferences": "a rating from a judge's comparisons of pairs of policies",
    "none": "absent, since this method never compares candidates",
}
BASELINES = {
    "reference": "the environment's own",
    "sparse": "the task's success or score alone",
    "original": "yours, before tuning",
    "fixed": "the tuned weights, held fixed",
    "steered": "the tuned weights, adjusted in training",
}
_BASELINES_IN_PROSE = {"reference": "the environment's own reward", "original": "your original reward"}
UNTRAINED = {"idle": "doing nothing", "random": "acting at random"}
SOLVED = "A training has solved the task once nearly all its latest episodes succeed."
BASELINE_TITLES = {"original": "Your original reward", "reference": "The reference reward"}
"""The baselines that the first screen may set beside the winner's requirements, the preferred one first."""
_OVER = {
    "mean": "on average",
    "max": "at its peak",
    "min": "at its lowest",
    "sum": "in total",
    "last": "at the end",
}


@dataclass(frozen=True)
class Conclusion:
    """A headline with its explanation. The tone gives it its colour."""

    tone: Tone
    headline: str
    detail: str


def score_meaning(task: TaskInfo) -> str:
    """What "score" means on this task, to follow "is"."""
    if task.requirements:
        return "the share of test episodes that do the task within every limit"
    return _SCORE[task.ref.success_at] if task.measure == "success" else "the task's own metric in test episodes"


def fitness_meaning(evaluator: str, task: TaskInfo) -> str:
    """What "fitness" means in a search with this `evaluate.fitness`, to follow "is"."""
    meaning = f"what the search ranks candidates by. Here it is {_FITNESS.get(evaluator, f'set by {evaluator}')}"
    if task.requirements and evaluator in ("task", "task_peak", "task_mean"):
        meaning += ". If no episode passes, it is negative: the further the policy is from the limits, the lower"
    return meaning


def verdict(summary: Summary) -> Conclusion:
    """What the confirmation shows. The audit is not taken into account."""
    if summary.winner is None:
        detail = "No candidate reached a trained policy. The list below gives each one's cause."
        return Conclusion("bad", "No reward was found.", detail if summary.candidates else "No round finished.")
    confirmed = summary.winner.confirmed
    if summary.measure is None:
        detail = "This task has no success test or score, so judge it by what its policy does."
        return Conclusion("mixed", "A reward was chosen, but not measured.", detail)
    if confirmed is None:
        detail = "It broke when it was retrained on fresh seeds, so it has no confirmed score."
        return Conclusion("bad", "The chosen reward could not be confirmed.", detail)

    tone: Tone = ""
    headline, sentences = f"The reward scores {number(confirmed.mean)} when retrained on fresh seeds.", []
    if summary.measure == "success":
        tone, headline = _success_headline(confirmed)
        sentences = [_success_rates(confirmed, summary.success_at), _trainings_that_worked(confirmed)]
    rule = _success_rule(confirmed) if summary.measure == "success" else ""
    unbeaten = {name: summary.untrained[name].mean for name in summary.no_better_than}
    # A modest headline stands where the untrained policies nearly always fail: it claims nothing that they could.
    modest = tone == "bad" or (tone == "mixed" and max(unbeaten.values(), default=0) < SOMETIMES)
    if unbeaten and not modest:
        rivals = " or ".join(UNTRAINED[name] for name in unbeaten)
        if confirmed.mean <= max(unbeaten.values()):
            rivals = " or ".join(UNTRAINED[name] for name, score in unbeaten.items() if confirmed.mean <= score)
            tone, headline = "bad", f"The reward is no better than {rivals}."
        elif summary.measure == "success":
            tone, headline = "mixed", f"The reward is not clearly better than {rivals}."
        else:
            tone, headline = "mixed", f"{headline} That is not clearly better than {rivals}."
        rule = _untrained_rule(confirmed, unbeaten)
    sentences += [rule, *_against_baselines(confirmed, summary.baselines)]
    return Conclusion(tone, headline, " ".join(filter(None, sentences)))


def _success_headline(confirmed: Confirmed) -> tuple[Tone, str]:
    task = "the task within its limits" if confirmed.requirements else "the task"
    if confirmed.mean >= WORKS and (confirmed.low or 0) >= SURE and len(confirmed.seeds) > 1:
        return "good", f"The reward teaches {task}."
    if confirmed.mean >= WORKS:
        return "mixed", f"The reward seems to teach {task}, on thin evidence."
    if confirmed.mean >= SOMETIMES:
        return "mixed", f"The reward teaches {task} only some of the time."
    return "bad", f"With this much training, the reward did not teach {task}."


def _success_rule(confirmed: Confirmed) -> str:
    """What a reward with a high score lacks for the clear verdict. Empty for any other."""
    if confirmed.mean < WORKS:
        return ""
    if len(confirmed.seeds) == 1:
        return "A firm verdict needs more than one seed."
    if (low := confirmed.low or 0) < SURE:
        return f"A firm verdict needs the 95% interval to start at {number(SURE)}, and it starts at {number(low)}."
    return ""


def _untrained_rule(confirmed: Confirmed, unbeaten: Mapping[str, float]) -> str:
    name = max(unbeaten, key=unbeaten.__getitem__)
    rival = f"{UNTRAINED[name].capitalize()} scores {number(unbeaten[name])}"
    if confirmed.mean <= unbeaten[name]:
        return f"{rival}, and the reward {number(confirmed.mean)}."
    return f"{rival}, and with only {counted(len(confirmed.seeds), 'seed')} the reward's lead over that could be luck."


def _success_rates(confirmed: Confirmed, success_at: str) -> str:
    if confirmed.requirements:
        return f"Policies retrained on it meet every requirement in {percent(confirmed.mean)} of their test episodes."
    sentence = f"Policies retrained on it {_SUCCEED[success_at].format(percent(confirmed.mean))}"
    if success_at != "last" and confirmed.final_step is not None:
        joint = "but only" if confirmed.final_step < confirmed.mean - SOMETIMES else "and"
        sentence += f", {joint} {percent(confirmed.final_step)} end in success"
    return f"{sentence}."


def _trainings_that_worked(confirmed: Confirmed) -> str:
    worked, count = sum(score >= WORKS for score in confirmed.seeds), len(confirmed.seeds)
    return f"{worked} of {count} seed{'s' if count > 1 else ''} reached {WORKS:.0%} or more."


def percent(share: float) -> str:
    """Never rounds to all or nothing."""
    return f"{share:.0%}" if share in (0, 1) or 0.005 < share < 0.995 else f"{share:.2%}"


def _clearly_above(first: Confirmed, second: Confirmed) -> bool:
    if first.requirements:  # A baseline may have had fewer seeds, and its own interval is then too wide to tell.
        return difference(first.seeds, second.seeds, RATE).low > 0
    return first.low is not None and second.high is not None and first.low > second.high


def _against_baselines(winner: Confirmed, baselines: Mapping[str, Confirmed]) -> list[str]:
    groups = defaultdict(list)
    for name, baseline in baselines.items():
        if _clearly_above(winner, baseline):
            sentence = "It clearly beats {}."
        elif _clearly_above(baseline, winner):
            sentence = "It clearly falls short of {}."
        elif winner.mean == baseline.mean:
            sentence = "It scores the same as {}."
        else:
            sentence = "Its difference from {} could be luck."
        groups[sentence].append(f"{_BASELINES_IN_PROSE.get(name, f'the {name} reward')} ({number(baseline.mean)})")
    return [sentence.format(" and ".join(rewards)) for sentence, rewards in groups.items()]


def rival_baseline(summary: Summary) -> str | None:
    """The baseline that is shown beside the winner on a task with requirements, if one was trained."""
    return next((name for name in BASELINE_TITLES if name in summary.baselines), None)


def limit(requirement: RequirementInfo) -> str:
    """A limit with what it applies to, such as "at most 40 N at its peak"."""
    return f"{requirement.limit} {_OVER.get(requirement.over, '')}".rstrip()


def requirement_tone(result: RequirementResult) -> Tone:
    return "good" if result.met >= WORKS else "mixed" if result.met >= SOMETIMES else "bad"


def episode_result(task: TaskInfo, benchmark: Benchmark | None, index: int) -> Conclusion:
    """How one test episode went, as the label of its video."""
    if benchmark is None:
        return Conclusion("", "", "")
    score = benchmark.scores[index]
    if task.measure != "success":
        return Conclusion("", f"It scores {number(score)}.", "")
    if task.requirements and score:
        return Conclusion("good", "It meets every requirement.", "")
    if task.requirements:
        values = [(each, benchmark.requirements[each.name][index]) for each in task.requirements]
        missed = [
            f"`{each.name}` is {with_unit(value, each)}, and must be {each.limit}."
            for each, value in values
            if not each.meets(value)
        ]
        ended_early = benchmark.terminated and benchmark.terminated[index]
        detail = " ".join(missed) or ("" if ended_early else "It keeps to the limits, but does not reach the goal.")
        return Conclusion("bad", "It fails by ending early." if ended_early else "It fails.", detail)
    if not score:
        return Conclusion("bad", "It fails.", "")
    if task.ref.success_at == "share":
        return Conclusion("", f"It succeeds at {score:.0%} of its steps.", "")
    lost = benchmark.final and not benchmark.final[index]
    return Conclusion("good", "It succeeds.", "The success does not last to the final step." if lost else "")


def outcome(summary: Summary, audit: Audit | None = None) -> Conclusion:
    """The verdict together with the audit's result, so that a reward that can be gamed is never called good."""
    scored = verdict(summary)
    if audit and not audit.complete and scored.tone in ("good", ""):
        return Conclusion("mixed", f"{scored.headline} It broke in the audit.", scored.detail)
    if not (audit and any(finding.kind in GAMING for finding in audit.findings)):
        return scored
    return Conclusion("bad" if scored.tone == "bad" else "mixed", f"{scored.headline} It can be gamed.", scored.detail)


def notes(search: SearchView) -> list[str]:
    """The summary's notes, without those that the page's section on the audit gives in full."""
    if not search.audit:
        return list(search.summary.notes)
    return [note for note in search.summary.notes if not note.startswith("Audit") and note not in search.audit.warnings]


def costs(search: SearchView) -> dict[str, int]:
    """Simulator steps by what they were spent on. They add up to the whole."""
    cost = search.summary.cost
    audit, physics = (part.env_steps if part else 0 for part in (search.audit, search.physics))
    training = min(sum(view.training.env_steps for view in search.candidates.values()), cost.env_steps)
    other_training = "their test episodes during training, second seeds and other extra trainings"
    if search.summary.stopped_by:
        other_training += ", and any unfinished round"
    parts = {
        "training the candidates (the sum of the Steps column)": training,
        other_training: cost.env_steps - training,
        "scoring them, and playing untrained policies to learn the state's ranges": cost.evaluation_steps,
        "retraining and scoring the winner and any baselines": max(cost.confirmation_steps - audit - physics, 0),
        "auditing the winner": audit,
        "randomising its physics": physics,
    }
    return {name: steps for name, steps in parts.items() if steps}


def rounds_run(summary: Summary) -> str:
    """How many of its rounds the search ran, and why it ended if that was early."""
    run, planned = len(summary.rounds), summary.settings["search.rounds"]
    count = counted(len(summary.candidates), "candidate reward")
    if run >= planned:
        return f"The search tried {count} in {counted(run, 'round')}."
    reason = f"it reached {summary.stopped_by}" if summary.stopped_by else "one had already solved the task"
    return f"The search tried {count}, and ended after {run} of {planned} rounds because {reason}."


def changed_settings(summary: Summary, task: TaskInfo) -> list[tuple[str, str, str]]:
    """The settings that differ from those of a search that is given none, as (key, value, default) in JSON."""
    defaults, settings = combine().flat(), summary.settings
    # Every search has its learner, its steering and its step limit fitted to the task before its settings are stored.
    usual_limit = defaults.pop("train.max_steps_with_requirements")
    if task.requirements:
        defaults["train.max_steps"] = usual_limit
    else:
        defaults["train.steer"] = False
    if settings["train.learner"] in plugins.AUTO_LEARNERS:
        defaults["train.learner"] = settings["train.learner"]
    if summary.measure != "success":
        defaults["train.max_steps"] = None
    elif limit := settings.get("train.max_steps"):
        defaults["train.steps"] = limit
    return [
        (key, json.dumps(value, ensure_ascii=False), json.dumps(defaults.get(key)))
        for key, value in settings.items()
        if value != defaults.get(key)
    ]
