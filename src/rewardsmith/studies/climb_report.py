"""What a climb reports: its held-out test, the path of its trials, and the preset and command for its result."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from markupsafe import Markup

from rewardsmith.config.methods import PRESET_FORMAT, load_preset
from rewardsmith.config.resolve import combine
from rewardsmith.config.values import defaults
from rewardsmith.report.page import counted
from rewardsmith.statistics import enough_pairs, gain_p
from rewardsmith.studies import charts
from rewardsmith.studies.analysis import NO_DIFFERENCE, compare_arms, mean_table
from rewardsmith.studies.arms import CANDIDATES, ROUNDS, Arm, make_arm, step_budget
from rewardsmith.studies.report import (
    BUDGET_TOLERANCE,
    ReportSection,
    StudyReport,
    as_yaml,
    budget_table,
    describe_gap,
    fixed_rewards,
    format_interval,
    format_value,
    make_table,
    mismatch_notes,
    run_command,
    run_settings,
)
from rewardsmith.studies.results import (
    StudyRows,
    Trial,
    add_comparable_scores,
    as_rows,
    with_baselines,
)
from rewardsmith.studies.retest import FALSE_GAINS
from rewardsmith.studies.sampler import KEEP_BELOW, paired_gains
from rewardsmith.studies.search_space import Labels, SearchSpace, format_setting, units_differ
from rewardsmith.studies.spec import ClimbStudy

PRESET_FILE = "best.yaml"
START, BEST = "start, held out", "best, held out"
SMALLER = "best on {:.0%} of the budget, held out"
_CONCLUSIONS = {
    "better": "The climb improved on {start}, and the gain held in new searches.",
    "worse": "The climb's gain did not hold: in new searches, its best trial was worse than {start}.",
    NO_DIFFERENCE: "The climb's gain was not confirmed: its best trial was not detectably better than {start}.",
}


@dataclass(frozen=True)
class ClimbHistory:
    """A finished climb. `best` is the number of the last trial that was kept."""

    trials: list[Trial]
    best: int
    arms: list[Arm]
    """One for each trial."""
    seen: StudyRows
    scores: pd.DataFrame
    """Of the trials and their re-tests."""
    held_out: pd.DataFrame
    """The scores of `held_out_arms`."""
    changes: dict[str, Any]
    """The settings in which the best trial differs from the start."""
    notes: list[str]


def climb_report(study: ClimbStudy, history: ClimbHistory) -> StudyReport:
    """The findings, tables and page sections of a finished climb. What decided its conclusion comes first."""
    trials, best, cells = history.trials, history.trials[history.best], study.confirmation
    rows = pd.DataFrame([trial.model_dump(exclude={"choices", "retest"}) | trial.figures() for trial in trials])
    rows = rows.astype({"incumbent": "Int64"})
    choices = [(trial.number, *choice) for trial in trials for choice in trial.choices.items()]
    tables = {
        "searches": pd.concat([history.scores, history.held_out], ignore_index=True),
        "trials": rows,
        "choices": pd.DataFrame(choices, columns=["number", "choice", "value"]),
        "held_out": mean_table(add_comparable_scores(with_baselines(history.held_out))),
        "budgets": budget_table(history.arms, history.scores),
    }
    confirmed = held_out_results(study, history.held_out)
    start, settings = trials[0].change, run_settings(study, history.arms[history.best])
    findings = list(_held_out_sentences(confirmed, start, history.changes))
    if history.best:
        findings.append(
            f"During the climb the score rose from {format_value(trials[0].value)} to {format_value(best.value)}. "
            "That overstates the gain, because the best of many trials is partly lucky."
        )
    else:
        findings.insert(
            0, f"No change clearly beat the starting method, {start}, which scored {format_value(best.value)}."
        )
    notes = [*history.notes, *_unmatched(tables["budgets"], history.best, step_budget(study))]
    if exhausted := len(trials) < study.trials:
        notes.append(
            f"The space is exhausted: it holds only {len(trials)} distinct configurations, not {study.trials}."
        )
    if history.best and not enough_pairs(pairs := len(cells.tasks) * len(cells.seeds)):
        notes.append(f"The held-out test has only {pairs} pairs of task and seed, too few to detect a gain. Add seeds.")
    if not study.held_out.tasks:
        notes.append("No task was held out, so the result is confirmed on fresh seeds only.")
    picture = charts.path(trials)
    held_out = _held_out_section(tables["held_out"], cells.seeds, history)
    result = _result_section(settings, preset_text(study, history), history)
    path = _path_section(study, rows.assign(why=[_why(t, history) for t in trials]), picture)
    return StudyReport(
        title=f"{len(trials)} trials, starting from {start}, at {step_budget(study):,} steps a search",
        findings=findings,
        notes=notes,
        sections=[held_out, result, path] if history.best else [path, held_out, result],
        tables=tables,
        fields={
            "trials": trials,
            "best": history.best,
            "preset_file": PRESET_FILE,
            "best_settings": settings,
            "exhausted": exhausted,
            "held_out": cells.model_dump(mode="json") | {"means": as_rows(tables["held_out"])} | confirmed,
        },
        pictures={"path": picture},
    )


def _unmatched(budgets: pd.DataFrame, best: int, steps: int) -> list[str]:
    """Only the start and the result are flagged one by one. budgets.csv has every trial."""
    notes = mismatch_notes(budgets.iloc[sorted({0, best})], steps)
    if under := int((budgets["env_steps"] < (1 - BUDGET_TOLERANCE) * steps).sum()):
        notes.append(f"{under} of {len(budgets)} trials left part of the budget unspent; see budgets.csv.")
    if over := int((budgets["env_steps"] > (1 + BUDGET_TOLERANCE) * steps).sum()):
        notes.append(f"{over} of {len(budgets)} trials spent more than the budget; see budgets.csv.")
    return notes


def _result_section(settings: Mapping[str, Any], preset: str, history: ClimbHistory) -> ReportSection:
    if not history.best:
        text = "No change was kept. This command runs the starting method as the climb did:"
        return ReportSection(
            "Run the starting method", text, code=[run_command(history.arms[0].values["method"], settings)]
        )
    text = (
        f"The best trial's changes are saved as a method in {PRESET_FILE}, beside this page. Copy it to your "
        "project's folder. This command adds the budget and settings under which the climb measured it:"
    )
    return ReportSection("Run the best trial", text, code=(run_command(f"./{PRESET_FILE}", settings), preset))


def _why(trial: Trial, history: ClimbHistory) -> str:
    """The paired test's verdict in words."""
    if trial.incumbent is None:
        return "The starting method."
    own, theirs = (
        dict(enumerate(history.scores.loc[history.scores["arm"] == history.arms[number].name, "pooled"]))
        for number in (trial.number, trial.incumbent)
    )
    gaps = paired_gains(own, theirs)
    tally = f"won {sum(gap > 1e-12 for gap in gaps)} and lost {sum(gap < -1e-12 for gap in gaps)}"
    against = f"{tally} of {len(gaps)} paired searches against trial {trial.incumbent}"
    if all(abs(gap) <= 1e-12 for gap in gaps):
        return f"Not kept: it scored the same as trial {trial.incumbent} in every search."
    if retest := trial.retest:
        gain = format_interval(retest.gain, retest.low, retest.high)
        return (
            f"{'Kept' if trial.outcome == 'kept' else 'Not kept'}: it {against}. Re-tested on {retest.pairs} fresh "
            f"pairs, it gained {gain}: p = {retest.p:.2g}, where it needed less than {retest.level:.2g}."
        )
    if trial.outcome == "pruned":
        return f"Not kept: it {against}, and was abandoned as unlikely to win."
    if trial.value > history.trials[trial.incumbent].value:
        return (
            f"Not kept: it {against}. Its mean is higher, but that could be luck: "
            f"p = {gain_p(gaps):.2g}, where a re-test needs less than {KEEP_BELOW}."
        )
    return f"Not kept: it {against}, and its mean is no higher."


def _path_section(study: ClimbStudy, rows: pd.DataFrame, picture: Markup) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Trial": "number",
        "Change": "change",
        "Score": ("value", "low", "high"),
        "Verdict": "why",
    }
    if rows["failed_searches"].any():
        columns["Failed searches"] = "failed_searches"
    sentences = [
        f"Each trial changes the best settings so far, and searches {', '.join(study.tasks)} with "
        f"{counted(len(study.seeds), 'seed')}. A trial that leads (p < {KEEP_BELOW} in a paired t-test) is re-tested "
        "against those settings on fresh seeds, and is kept only if it wins again. Each failed re-test makes the next "
        f"one stricter. So if no change helps, the chance of keeping one is at most {FALSE_GAINS:.0%}."
    ]
    if (rows["outcome"] == "pruned").any():
        sentences.append("The score of a trial that was abandoned early is estimated from the searches that ran.")
    if units_differ(study):
        sentences.append(
            "Where tasks differ in unit, each one's scores are divided by the largest mean of the starting method "
            "and the two fixed rewards."
        )
    return ReportSection("The trials", " ".join(sentences), [("", picture)], [make_table(rows, columns)])


def held_out_arms(study: ClimbStudy, space: SearchSpace, best: Labels | None) -> list[Arm]:
    """The arms of the final test: the start, the best trial at each share of the budget, and the rivals."""
    there = study.model_copy(update={"tasks": study.confirmation.tasks})
    start = space.start_arm.name
    arms = [make_arm(there, START, start)]
    if best:
        arms.append(whole := make_arm(there, BEST, start, space.changes(best)))
        for share in sorted(set(study.shares)):
            # Its first rounds, if that is small enough, since their trainings are in the cache.
            search = whole.settings.search
            rounds = max(1, int(share * search.rounds))
            shape = {ROUNDS: rounds, CANDIDATES: max(1, int(search.candidates * min(1, share * search.rounds)))}
            arms.append(make_arm(there, SMALLER.format(share), start, space.changes(best) | shape))
    return arms + [make_arm(there, _rival(name), name) for name in dict.fromkeys(study.rivals)]


def _rival(method: str) -> str:
    return f"{load_preset(method).name}, held out"


def _compare_held_out(scores: pd.DataFrame, arm: str, other: str) -> dict[str, Any]:
    return as_rows(pd.DataFrame(compare_arms(scores, [(arm, other)])))[0]


def held_out_results(study: ClimbStudy, scores: pd.DataFrame) -> dict[str, Any]:
    """The best against the start, the result against each rival, and the least budget that matches the start."""
    result = BEST if BEST in set(scores["arm"]) else START
    found = _compare_held_out(scores, BEST, START) if result == BEST else {}
    found["rivals"] = {load_preset(name).name: _compare_held_out(scores, result, _rival(name)) for name in study.rivals}
    if result == BEST and study.shares:
        means = scores.groupby("arm")[["pooled", "env_steps"]].mean()
        sizes = means.loc[[BEST, *map(SMALLER.format, study.shares)]]
        level = sizes.loc[sizes["pooled"] >= means["pooled"][START], "env_steps"]
        found["level_at"] = round(level.min() / means["env_steps"][START], 3) if len(level) else None
    return found


def _held_out_sentences(found: dict[str, Any], start: str, changes: Mapping[str, Any]) -> Iterator[str]:
    result = "the best trial" if "verdict" in found else start
    if "verdict" in found:
        yield _CONCLUSIONS[found["verdict"]].format(start=start)
        changed = ", ".join(f"{key}={format_setting(value)}" for key, value in changes.items())
        yield f"The best trial sets {changed}. Held out, against {start}: {describe_gap(found)}."
    for rival, gap in found["rivals"].items():
        yield f"Held out, {result} against {rival}: {describe_gap(gap)}."
    if share := found.get("level_at"):
        yield f"The best trial still matched the mean score of {start} with {share:.0%} of its training steps."
    elif "level_at" in found:
        yield f"Held out, the best trial's mean score was below that of {start} at every budget that was tried."


def _held_out_section(means: pd.DataFrame, seeds: Sequence[int], history: ClimbHistory) -> ReportSection:
    columns: dict[str, str | tuple[str, str, str]] = {
        "On": "over",
        "Configuration": "arm",
        "Failed": "failed",
        "Score": ("mean", "low", "high"),
    }
    if means["normalised_mean"].notna().any():
        columns["Normalised"] = ("normalised_mean", "normalised_low", "normalised_high")
    names = f"`start` is {history.trials[0].change}" + (f", and `best` is trial {history.best}" if history.best else "")
    return ReportSection(
        "The held-out test",
        f"These are new searches, on {counted(len(seeds), 'seed')} that the climb never saw, so their scores differ "
        f"from those of the trials. {names}. {fixed_rewards(means)}",
        charts.scores_by_task(means),
        [make_table(means, columns)],
    )


def net_changes(start: Arm, best: Arm, changed: Collection[str]) -> dict[str, Any]:
    """Those of the `changed` settings that differ from the start's and still have an effect, with their values."""
    before, effective = start.settings.flat(), set(changed) - best.inactive.keys()
    return {key: value for key, value in best.settings.flat().items() if key in effective and value != before.get(key)}


def preset_text(study: ClimbStudy, history: ClimbHistory) -> str:
    """`best.yaml`: the start's method with the climb's changes. The study's budget and fixed settings are not in it."""
    start, best, choices = history.arms[0], history.arms[history.best], history.changes
    method = start.settings.method
    preset = {
        "format": PRESET_FORMAT,
        "summary": f"Climbed from {method} on {', '.join(study.tasks)}, with the {best.settings.proposer} proposer.",
        "extends": method,
        "choices": choices,
    }
    if (start_preset := load_preset(method)).files:
        # A path would break when either file moves, so the start's choices are copied in.
        own = combine({"method": method}).flat().items()
        inherited = {key: value for key, value in own if key != "method" and value != defaults().get(key)}
        preset["choices"] = inherited | choices
        if start_preset.published:
            preset["published"] = {key: given.value for key, given in start_preset.published.items()}
        del preset["extends"]
    return as_yaml(preset)
