"""What a comparison says, from its finished searches."""

from collections.abc import Sequence

import pandas as pd

from rewardsmith.studies import charts, fairness, standings
from rewardsmith.studies.arms import Arm, budget
from rewardsmith.studies.intervals import NO_DIFFERENCE, enough_pairs
from rewardsmith.studies.page import Section, Table, ranged, table
from rewardsmith.studies.publish import Report
from rewardsmith.studies.spec import BASELINE_METHOD, CompareStudy
from rewardsmith.studies.tables import BASELINES, Observations, as_rows, frame, scored, with_baselines, yardstick


def compare_report(study: CompareStudy, arms: Sequence[Arm], seen: Observations) -> Report:
    scores = scored(with_baselines(frame(seen.searches)))
    searches = scored(frame(seen.searches), yardstick(scores))
    tables = {
        "searches": searches,
        "means": standings.means(scores),
        "ratings": standings.ratings(scores),
        "verdicts": standings.verdicts(scores),
        "progress": standings.progress(frame(seen.rounds), searches),
        "budgets": fairness.budgets(arms, searches),
        "differences": fairness.differing(arms),
    }
    verdicts = tables["verdicts"]
    notes = [*fairness.flags(tables["budgets"], budget(study)), *fairness.twins(arms)]
    for task, rows in scores.groupby("task", sort=False):
        if rows["normalised"].isna().all():
            notes.append(f"Normalised scores are undefined on {task}: `reference` does not clearly beat `sparse`.")
    pairs, tests = len(study.tasks) * len(study.seeds), max(1, len(arms) - 1)
    if not enough_pairs(pairs, tests):
        notes.append(
            f"With only {pairs} pairs of task and seed, not even winning every one would be detectable "
            f"against {BASELINE_METHOD}. Add seeds."
        )
    return Report(
        title=", ".join(arm.name for arm in arms) + f" at {budget(study):,} steps a search",
        findings=[_sentence(row) for _, row in verdicts.iterrows() if row["family"] == BASELINE_METHOD],
        notes=notes,
        sections=[
            _scores(tables["means"], scores),
            _verdicts(verdicts),
            _ratings(tables["ratings"]),
            _progress(tables["progress"], tables["means"]),
            _budgets(tables["budgets"], tables["differences"]),
        ],
        tables=tables,
        fields={name: as_rows(tables[name]) for name in ("means", "ratings", "verdicts", "budgets")},
    )


def _sentence(row: pd.Series) -> str:
    outcome = NO_DIFFERENCE + " from" if row["verdict"] == NO_DIFFERENCE else row["verdict"] + " than"
    gap = ranged(row["difference"], row["low"], row["high"])
    return f"{row['arm']}: {outcome} {row['against']} (difference {gap}, {row['pairs']} pairs)."


def _scores(means: pd.DataFrame, scores: pd.DataFrame) -> Section:
    tasks = means[means["level"] == "task"].assign(muted=lambda rows: rows["arm"].isin(BASELINES))
    columns: dict[str, str | tuple[str, str, str]] = {
        "On": "over",
        "Method": "arm",
        "Searches": "searches",
        "Failed": "failed",
        "Score": ("mean", "low", "high"),
        "Normalised": ("normalised_mean", "normalised_low", "normalised_high"),
    }
    pools = means[means["level"] != "task"]
    return Section(
        "Scores",
        "A search's score is that of its winner, retrained on fresh seeds. Intervals are 95%, over search "
        "seeds. A normalised score is 0 at the sparse reward and 1 at the environment's own.",
        [
            (str(task), charts.forest(rows, "arm", "mean", "confirmed score"))
            for task, rows in tasks.groupby("over", sort=False)
        ],
        [
            *(_pool(str(name), rows, scores) for name, rows in pools.groupby("over", sort=False)),
            table(tasks, columns)._replace(caption="Task by task, averaged over the seeds."),
        ],
    )


def _pool(name: str, means: pd.DataFrame, scores: pd.DataFrame) -> Table:
    """A column that no row can fill is left out, and the caption says why."""
    scores = scores if name == standings.ALL else scores[scores["suite"] == name]
    tasks, normalised = scores["task"].unique(), scores.dropna(subset="normalised")["task"].unique()
    columns: dict[str, str | tuple[str, str, str]] = {"Method": "arm"}
    words = [f"{name.capitalize()} together: averaged over the tasks, and then over {scores['seed'].nunique()} seeds."]
    if means["mean"].notna().any():
        columns["Mean success"] = ("mean", "low", "high")
        words.append(f"Mean success covers {', '.join(tasks)}.")
    else:
        words.append("Their scores have different units, so they have no plain mean.")
    if len(normalised):
        columns["Mean normalised score"] = ("normalised_mean", "normalised_low", "normalised_high")
        only = "only " * (len(normalised) < len(tasks))
        words.append(f"The normalised mean covers {only}{', '.join(normalised)}, where reference clearly beats sparse.")
    return table(means, columns | {"Searches": "searches", "Failed": "failed"})._replace(caption=" ".join(words))


def _verdicts(verdicts: pd.DataFrame) -> Section:
    columns: dict[str, str | tuple[str, str, str]] = {
        "Method": "arm",
        "Against": "against",
        "Verdict": "verdict",
        "Difference": ("difference", "low", "high"),
        "Won": "won",
        "Lost": "lost",
        "Pairs": "pairs",
        "Corrected p": "p_holm",
    }
    return Section(
        "Verdicts",
        "Paired on task and seed. The verdict is a permutation test with Holm's correction; the interval is "
        "not corrected. Where tasks differ in unit, each task's own metric is divided by its largest mean.",
        tables=[table(verdicts, columns)],
    )


def _wide(rows: pd.DataFrame, index: str, columns: str, values: str, corner: str) -> Table:
    wide = rows.pivot_table(index=index, columns=columns, values=values, aggfunc="first", sort=False)
    named = wide.rename_axis(corner).reset_index()
    return table(named, {str(name): name for name in named})


def _ratings(ratings: pd.DataFrame) -> Section:
    pooled = ratings[ratings["over"] == standings.ALL].sort_values("rating", ascending=False, kind="stable")
    return Section(
        "Bradley-Terry ratings",
        "Each task and seed is a match between every two methods, and a failed search loses it. A gap of 1 "
        "means odds of e to 1. Ratings give an order, but no verdict.",
        tables=[_wide(pd.concat([pooled, ratings]), "arm", "over", "rating", "Method")],
    )


def _progress(progress: pd.DataFrame, means: pd.DataFrame) -> Section:
    figures = []
    baselines = means[means["arm"].isin(BASELINES)]
    for task, rows in progress.groupby("task", sort=False):
        levels = baselines[baselines["over"] == task].set_index("arm")["mean"].to_dict()
        for x, axis in (("env_steps", "simulator steps"), ("tokens", "tokens")):
            if rows[x].any():
                figures.append((str(task), charts.lines(rows, x, "score", (axis, "selection score"), levels)))
    return Section(
        "Score against cost",
        "The candidate that would have won after each round, as scored during the search. Picking the best "
        "flatters it; the dashed baselines were not picked."
        + ("" if progress["tokens"].any() else " No tokens were spent."),
        figures,
    )


def _budgets(budgets: pd.DataFrame, differences: pd.DataFrame) -> Section:
    columns = {
        "Method": "arm",
        "Rounds": "rounds",
        "Candidates": "candidates",
        "Steps allowed": "planned_steps",
        "Steps spent": "env_steps",
        "Model calls": "model_calls",
        "Tokens": "tokens",
        "Learner": "learner",
        "Proposer": "proposer",
        "Feedback": "feedback",
    }
    if not budgets["model_calls"].any():
        del columns["Model calls"], columns["Tokens"]
    whole = budgets.round().astype(dict.fromkeys(("env_steps", "model_calls", "tokens"), int))
    marked = differences.assign(
        value=[value if matters else f"({value})" for value, matters in differences[["value", "effective"]].values]
    )
    return Section(
        "Budgets and settings",
        "Means for one search, then every setting that differs. A value in brackets has no effect here.",
        tables=[table(whole, columns), _wide(marked, "setting", "arm", "value", "Setting")],
    )
