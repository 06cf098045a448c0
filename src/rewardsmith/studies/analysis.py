"""The figures of a study: mean scores, verdicts, ratings, variances and EPIC distances.

Most functions take `scores`, the table from `results.add_comparable_scores` with one row per search, and return a table
that the study writes as a CSV file.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rewardsmith.config.settings import Settings
from rewardsmith.evaluate.preferences import bradley_terry
from rewardsmith.records.evaluation import Preference
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import REFERENCE
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.distances import reward_distances
from rewardsmith.search.setup.preflight import fitted
from rewardsmith.statistics import LEVEL, RATE, Interval, difference, holm, interval, is_constant, sign_flip_p
from rewardsmith.studies.results import BASELINES, PAIR, count_failures, task_scales
from rewardsmith.studies.spec import BASELINE_METHOD
from rewardsmith.tasks.sim.describe import describe

NO_DIFFERENCE = "no detectable difference"
ALL = "all tasks"
RANDOM_REWARDS = 32


def mean_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each arm's mean score and interval: on each task, on each suite of several tasks, and on all tasks."""
    scales = task_scales(scores)
    tasks = [("task", str(task), rows) for task, rows in scores.groupby("task", sort=False)]
    pools = [pool for pool in _pools(scores) if pool[2]["task"].nunique() > 1]
    return pd.DataFrame(
        {"level": level, "over": name, "arm": arm} | _mean_row(rows, scales)
        for level, name, pool in (*tasks, *pools)
        for arm, rows in pool.groupby("arm", sort=False)
    )


def mean_score(rows: pd.DataFrame, column: str, scales: pd.DataFrame) -> Interval:
    """The mean of one of the score columns, with its interval. Each search is one value."""
    rows = rows.dropna(subset=column)
    return interval(rows[column], **_score_range(rows, column, scales))


def paired_difference(ours: pd.DataFrame, theirs: pd.DataFrame, scales: pd.DataFrame) -> Interval:
    """The mean pooled score of `ours` minus that of `theirs`, whose rows have the same tasks and seeds."""
    return difference(ours["pooled"], theirs["pooled"], paired=True, **_score_range(ours, "pooled", scales))


def _score_range(rows: pd.DataFrame, column: str, scales: pd.DataFrame) -> dict[str, Any]:
    """How low and high `column` can be on the tasks of `rows`, as keywords of `interval` and `difference`."""
    tasks = scales.loc[rows["task"].unique()]
    ends = tasks[["lowest", "highest"]]
    if column == "pooled":
        ends = ends.div(tasks["scale"], axis="index")
    elif column == "normalised":
        ends = ends.sub(tasks["zero"], axis="index").div(tasks["span"], axis="index")
    extremes = (ends["lowest"].min(), ends["highest"].max())
    return {"bounds": extremes} if _all_rates(rows) else {"others": extremes}


def _all_rates(rows: pd.DataFrame) -> bool:
    return bool((rows["measure"] == "success").all())


def _mean_row(rows: pd.DataFrame, scales: pd.DataFrame) -> dict[str, Any]:
    # Raw scores in different units have no mean.
    comparable = rows["task"].nunique() == 1 or _all_rates(rows)
    raw = mean_score(rows, "counted", scales) if comparable else interval(())
    normalised = mean_score(rows, "normalised", scales)
    return {
        "searches": len(rows),
        "failed": count_failures(rows),
        **raw._asdict(),
        **{f"normalised_{name}": value for name, value in normalised._asdict().items()},
        "normalised_tasks": rows.dropna(subset="normalised")["task"].nunique(),
    }


def _pools(scores: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """The groups of tasks that are averaged, as (level, name, rows): each suite if there are several, and all tasks."""
    if scores["suite"].nunique() > 1:
        yield from (("suite", str(suite), rows) for suite, rows in scores.groupby("suite", sort=False))
    yield "all", ALL, scores


def rating_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Bradley-Terry log-strengths. Every task and seed is one match between every two arms."""
    found = []
    for _, name, rows in _pools(scores):
        # A failure loses even to a score of zero.
        wide = rows.pivot(index=PAIR, columns="arm", values="score").fillna(-math.inf)
        wide = wide.where(rows.pivot(index=PAIR, columns="arm", values="counted").notna())
        matches = (
            Preference(first=first, second=second, share=0.5 if math.isclose(a, b) else float(a > b))
            for first, second in combinations(wide.columns, 2)
            for a, b in wide[[first, second]].dropna().to_numpy()
        )
        strengths = bradley_terry(list(matches))
        found += [{"over": name, "arm": arm, "rating": strengths.get(arm)} for arm in rows["arm"].unique()]
    return pd.DataFrame(found).astype({"rating": float})


def compare_arms(scores: pd.DataFrame, pairs: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
    """For each pair of arms, the first one's pooled score minus the second's, on the tasks and seeds that both have.

    A verdict of better or worse needs both a paired permutation test, with Holm's correction over all `pairs`, and an
    interval that excludes 0. The test alone would not allow for rare failed searches that the study happened to miss.
    """
    wide = scores.pivot(index=PAIR, columns="arm", values="pooled")
    score_range = _score_range(scores, "pooled", task_scales(scores))
    rows: list[dict[str, Any]] = []
    for arm, rival in pairs:
        both = pd.DataFrame({"ours": wide[arm], "theirs": wide[rival]}).dropna()
        gaps = both["ours"] - both["theirs"]
        mean, low, high = difference(both["ours"], both["theirs"], paired=True, **score_range)
        counts = {"pairs": len(gaps), "won": int((gaps > 1e-12).sum()), "lost": int((gaps < -1e-12).sum())}
        rows.append({"difference": mean, "low": low, "high": high, **counts, "p": sign_flip_p(gaps)})
    for row, p in zip(rows, holm(row["p"] for row in rows), strict=True):
        row |= {"p_holm": p, "verdict": verdict(row["low"], row["high"], p)}
    return rows


def verdict(low: float, high: float, p: float) -> str:
    """`better` or `worse` if the corrected `p` and the interval agree on that."""
    if p < 1 - LEVEL and low > 0:
        return "better"
    if p < 1 - LEVEL and high < 0:
        return "worse"
    return NO_DIFFERENCE


def verdict_table(scores: pd.DataFrame) -> pd.DataFrame:
    """Each method against each baseline, and against the other methods. Each such family has its own correction."""
    arms = scores["arm"].unique().tolist()
    searched = [arm for arm in arms if arm not in BASELINES]
    methods = [arm for arm in searched if arm != BASELINE_METHOD]
    families = {
        BASELINE_METHOD: [(arm, BASELINE_METHOD) for arm in methods if BASELINE_METHOD in arms],
        "methods": list(combinations(methods, 2)),
        **{name: [(arm, name) for arm in searched] for name in BASELINES if name in arms},
    }
    rows = []
    for family, pairs in families.items():
        results = compare_arms(scores, pairs)
        for (arm, rival), result in zip(pairs, results, strict=True):
            rows.append({"family": family, "arm": arm, "against": rival} | result)
    return pd.DataFrame(rows)


def selection_table(searches: pd.DataFrame, scales: pd.DataFrame) -> pd.DataFrame:
    """For each arm, its winners' pooled score when selected and when retrained, and the gap with its interval.

    The gap is the winner's curse: the best of many noisy scores is partly lucky. Failed searches are left out.
    """
    rows = []
    for arm, own in searches.dropna(subset=["score", "selection_score"]).groupby("arm", sort=False):
        selected = own.assign(pooled=own["selection_score"] / own["task"].map(scales["scale"]))
        rows.append((arm, selected["pooled"].mean(), own["pooled"].mean(), *paired_difference(selected, own, scales)))
    return pd.DataFrame(rows, columns=["arm", "selected", "confirmed", "gap", "low", "high"])


def progress_table(rounds: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """The score of the candidate that would have won after each round, against what was spent by then."""
    is_rate = scores.groupby("task")["measure"].first() == "success"
    lowest = np.fmin(rounds.groupby("task")["score"].min(), scores.groupby("task")["counted"].min())
    floor = rounds["task"].map(lowest.mask(is_rate, 0.0))
    counted = rounds.assign(score=rounds["score"].fillna(floor))
    by_round = counted.groupby(["task", "arm", "round"], sort=False)
    return by_round[["env_steps", "tokens", "score"]].mean().reset_index()


def variance_split(retrainings: pd.DataFrame) -> pd.DataFrame:
    """How much of a score's variance comes from the search seed, and how much from the training seed.

    A one-way analysis of variance for each arm and task. `retrainings` has one row per retraining of a winner.
    """
    from statsmodels.formula.api import ols

    rows = []
    for (arm, task), scores in retrainings.groupby(["arm", "task"], sort=False) if len(retrainings) else ():
        searches = scores["seed"].nunique()
        search = training = math.nan
        if 1 < searches < len(scores):
            fit = ols("score ~ C(seed)", scores).fit()
            training = round(fit.mse_resid, 12)
            search = max(0.0, round((fit.mse_model - fit.mse_resid) * searches / len(scores), 12))
        share = search / (search + training) if search + training > 0 else math.nan
        rows.append((arm, task, searches, search, training, share))
    return pd.DataFrame(
        rows, columns=["arm", "task", "searches", "search_variance", "training_variance", "search_share"]
    )


def random_rewards(task: TaskInfo) -> list[str]:
    """Source code of `RANDOM_REWARDS` rewards, each a random linear function of the next state's fields."""
    rng = np.random.default_rng(0)
    programs = []
    for _ in range(RANDOM_REWARDS):
        terms = []
        for field in task.fields:
            weights = rng.standard_normal(field.size) / ((field.high - field.low) or 1.0)
            listed = ", ".join(f"{weight:.4g}" for weight in weights)
            terms.append(f"next_state.{field.name}.reshape(len(action), -1) @ np.array([{listed}])")
        total = "\n        + ".join(terms)
        programs.append(f"def reward(state, action, next_state):\n    total = (\n        {total}\n    )\n")
    return [program + '    return {"random": total}\n' for program in programs]


def random_distances(tasks: Iterable[str], settings: Settings) -> dict[str, list[float]]:
    """By task, the EPIC distances from random rewards to the reference reward, under one arm's `settings`."""
    return {task: _random_distances_on(settings.model_copy(update={"task": task})) for task in tasks}


def _random_distances_on(settings: Settings) -> list[float]:
    resources = Resources.for_settings(settings)
    task = describe(settings.task, resources.store, settings.success_at)
    settings, _ = fitted(settings, task, resources.store)
    rewards = {f"random {number}": code for number, code in enumerate(random_rewards(task))}
    table = reward_distances(rewards, settings, task, resources)
    return [distance for name in rewards if (distance := table.between(name, REFERENCE)) is not None]


def distance_by_round(candidates: pd.DataFrame) -> pd.DataFrame:
    """Mean EPIC of a round's candidates. A search counts once, since its candidates are related."""
    searches = candidates.groupby(["task", "arm", "round", "seed"], sort=False)["epic"].mean()
    rounds = searches.groupby(["task", "arm", "round"], sort=False)
    return rounds.agg(epic="mean", searches="count").reset_index()


def distinct_candidates(candidates: pd.DataFrame) -> pd.DataFrame:
    """Keeps one row for a candidate that several arms share, as they often do in round 1."""
    return candidates.drop_duplicates(["task", "seed", "id", "epic", "benchmark_score"])


def distance_by_task(candidates: pd.DataFrame, random: Mapping[str, Sequence[float]]) -> pd.DataFrame:
    """By task: the candidates' mean EPIC distance, that of `random` rewards, and EPIC's correlation with score."""
    from scipy import stats

    rows = []
    for task, own in distinct_candidates(candidates).groupby("task", sort=False):
        both = own.dropna(subset=["epic", "benchmark_score"])
        varies = len(both) > 2 and not (is_constant(both["epic"]) or is_constant(both["benchmark_score"]))
        baseline = interval(random.get(str(task), ()), RATE)
        rows.append(
            {
                "task": task,
                "candidates": len(both),
                "left_out": len(own) - len(both),
                "epic": both["epic"].mean(),
                "random_epic": baseline.mean,
                "random_low": baseline.low,
                "random_high": baseline.high,
                "spearman": stats.spearmanr(both["epic"], both["benchmark_score"])[0] if varies else math.nan,
            }
        )
    return pd.DataFrame(rows)
