"""What a climb says, from its finished trials."""

import shlex
from dataclasses import dataclass

import pandas as pd
from markupsafe import Markup

from rewardsmith.studies import charts, fairness, held_out, paired, standings
from rewardsmith.studies.arms import Arm, budget
from rewardsmith.studies.intervals import enough_pairs
from rewardsmith.studies.page import Section, cell, table
from rewardsmith.studies.preset_file import PRESET_FILE
from rewardsmith.studies.publish import Report
from rewardsmith.studies.results import Trial
from rewardsmith.studies.spec import ClimbStudy
from rewardsmith.studies.tables import Observations, as_rows, scored, with_baselines


@dataclass(frozen=True)
class Ascent:
    trials: list[Trial]
    best: int
    arms: list[Arm]
    """One for each trial."""
    seen: Observations
    scores: pd.DataFrame
    held_out: pd.DataFrame
    """The scores of `held_out_arms`."""
    preset: str
    notes: list[str]


def climb_report(study: ClimbStudy, ascent: Ascent) -> Report:
    trials, best, cells = ascent.trials, ascent.trials[ascent.best], study.confirmation
    rows = pd.DataFrame([trial.model_dump(exclude={"choices"}) for trial in trials]).astype({"incumbent": "Int64"})
    choices = [(trial.number, *choice) for trial in trials for choice in trial.choices.items()]
    tables = {
        "searches": pd.concat([ascent.scores, ascent.held_out], ignore_index=True),
        "trials": rows,
        "choices": pd.DataFrame(choices, columns=["number", "choice", "value"]),
        "held_out": standings.means(scored(with_baselines(ascent.held_out))),
        "budgets": fairness.budgets(ascent.arms, ascent.scores),
    }
    confirmed = held_out.figures(study, ascent.held_out)
    if ascent.best:
        kept = "; then ".join(trial.change for trial in trials if trial.outcome == "kept")
        findings = [
            f"Kept {kept}. The score rose from {cell(trials[0].value)} to {cell(best.value)} in the climb, "
            "where picking the best flatters it.",
        ]
    else:
        findings = [f"No change won its paired test against {trials[0].change}, which scored {cell(best.value)}."]
    notes = [*ascent.notes, *_unmatched(tables["budgets"], ascent.best, budget(study))]
    if exhausted := len(trials) < study.trials:
        notes.append(f"The space is exhausted: it holds {len(trials)} effective configurations, not {study.trials}.")
    if ascent.best and not enough_pairs(pairs := len(cells.tasks) * len(cells.seeds)):
        notes.append(f"With {pairs} held-out pairs, not even winning every one would be detectable. Add seeds.")
    if not study.held_out.tasks:
        notes.append("No task was held out, so the result is confirmed on fresh seeds only.")
    picture = charts.path(trials)
    return Report(
        title=f"{len(trials)} configurations from {trials[0].change}, at {budget(study):,} steps a search",
        findings=[*findings, *held_out.sentences(confirmed)],
        notes=notes,
        sections=[
            _result_section(study, ascent.preset),
            _path_section(study, rows.assign(why=[_why(t, ascent) for t in trials]), picture),
            held_out.section(tables["held_out"], cells.seeds),
        ],
        tables=tables,
        fields={
            "trials": trials,
            "best": ascent.best,
            "preset_file": PRESET_FILE,
            "exhausted": exhausted,
            "held_out": cells.model_dump(mode="json") | {"means": as_rows(tables["held_out"])} | confirmed,
        },
        pictures={"path": picture},
    )


def _unmatched(budgets: pd.DataFrame, best: int, steps: int) -> list[str]:
    """Only the start and the result are flagged one by one. budgets.csv has every trial."""
    notes = fairness.flags(budgets.iloc[sorted({0, best})], steps)
    if under := int((budgets["env_steps"] < (1 - fairness.TOLERANCE) * steps).sum()):
        notes.append(f"{under} of {len(budgets)} trials left part of the budget unspent; see budgets.csv.")
    if over := int((budgets["env_steps"] > (1 + fairness.TOLERANCE) * steps).sum()):
        notes.append(f"{over} of {len(budgets)} trials spent more than the budget, probes included; see budgets.csv.")
    return notes


def _result_section(study: ClimbStudy, preset: str) -> Section:
    command = f"rewardsmith run --out runs/best -S method=./{PRESET_FILE} -S {shlex.quote(f'task={study.tasks[0]}')}"
    text = f"It is a method, saved as {PRESET_FILE} beside this page. Copy it to your project's folder, and run:"
    return Section("Use the result", text, code=(command, preset))


def _why(trial: Trial, ascent: Ascent) -> str:
    """The paired test's verdict in words."""
    if trial.incumbent is None:
        return "The start."
    own, theirs = (
        dict(enumerate(ascent.scores.loc[ascent.scores["arm"] == ascent.arms[number].name, "pooled"]))
        for number in (trial.number, trial.incumbent)
    )
    gaps = paired.differences(own, theirs)
    tally = f"won {sum(gap > 1e-12 for gap in gaps)} and lost {sum(gap < -1e-12 for gap in gaps)}"
    against = f"{tally} of {len(gaps)} paired searches against trial {trial.incumbent}"
    if all(abs(gap) <= 1e-12 for gap in gaps):
        return f"Not kept: it scored the same as trial {trial.incumbent} in every search."
    if trial.outcome == "kept":
        return f"Kept: it {against}, enough to pass the climb's lenient test."
    if trial.outcome == "pruned":
        return f"Not kept: it {against}, so unlikely to win that the rest were not run."
    if trial.value > ascent.trials[trial.incumbent].value:
        return f"Not kept: it {against}. Its mean is higher, but that could be luck."
    return f"Not kept: it {against}, and its mean is no higher."


def _path_section(study: ClimbStudy, rows: pd.DataFrame, picture: Markup) -> Section:
    columns = {"Trial": "number", "Change": "change", "Score": "value", "Verdict": "why"}
    return Section(
        "The path",
        f"Each trial searched {', '.join(study.tasks)} with seeds {', '.join(map(str, study.seeds))}, and is "
        "scored by its retrained winners. Among several tasks, a task's own metric is divided by the largest mean "
        f"of the start and its baselines. A change is kept if a paired t-test gives its gain p < {paired.KEEP_BELOW}. "
        "A pruned trial's score is estimated from the pairs that ran.",
        [("", picture)],
        [table(rows, columns | ({"Failed searches": "failed_searches"} if rows["failed_searches"].any() else {}))],
    )
