"""How the methods of a comparison stand: means, ratings, verdicts and progress."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from rewardsmith.evaluate.ranking import bradley_terry
from rewardsmith.records.evaluation import Preference
from rewardsmith.studies.intervals import holm, interval, sign_flip_p, verdict
from rewardsmith.studies.spec import BASELINE_METHOD
from rewardsmith.studies.tables import BASELINES, CELL, bounds, failures

ALL = "all tasks"


def means(scores: pd.DataFrame) -> pd.DataFrame:
    """Each arm on each task, on each suite of several tasks, and on all. Intervals are over seeds."""
    tasks = [("task", str(task), rows) for task, rows in scores.groupby("task", sort=False)]
    pools = [pool for pool in _pools(scores) if pool[2]["task"].nunique() > 1]
    return pd.DataFrame(
        {"level": level, "over": name, "arm": arm} | _mean(rows)
        for level, name, pool in (*tasks, *pools)
        for arm, rows in pool.groupby("arm", sort=False)
    )


def _mean(rows: pd.DataFrame) -> dict[str, Any]:
    by_seed = rows.groupby("seed")[["counted", "normalised"]].mean()
    # Raw scores in different units have no mean.
    comparable = rows["task"].nunique() == 1 or bounds(rows) is not None
    raw = interval(by_seed["counted"] if comparable else (), bounds(rows))
    normalised = interval(by_seed["normalised"].dropna())
    return {
        "searches": len(rows),
        "failed": failures(rows),
        **raw._asdict(),
        **{f"normalised_{name}": value for name, value in normalised._asdict().items()},
        "normalised_tasks": rows.dropna(subset="normalised")["task"].nunique(),
    }


def _pools(scores: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    if scores["suite"].nunique() > 1:
        yield from (("suite", str(suite), rows) for suite, rows in scores.groupby("suite", sort=False))
    yield "all", ALL, scores


def ratings(scores: pd.DataFrame) -> pd.DataFrame:
    """Bradley-Terry log-strengths. Every task and seed is one match between every two arms."""
    found = []
    for _, name, rows in _pools(scores):
        # A failure loses even to a score of zero.
        wide = rows.pivot(index=CELL, columns="arm", values="score").fillna(-math.inf)
        wide = wide.where(rows.pivot(index=CELL, columns="arm", values="counted").notna())
        matches = (
            Preference(first=first, second=second, share=0.5 if math.isclose(a, b) else float(a > b))
            for first, second in combinations(wide.columns, 2)
            for a, b in wide[[first, second]].dropna().to_numpy()
        )
        strengths = bradley_terry(list(matches))
        found += [{"over": name, "arm": arm, "rating": strengths.get(arm)} for arm in rows["arm"].unique()]
    return pd.DataFrame(found).astype({"rating": float})


def difference(first: pd.Series, second: pd.Series) -> dict[str, Any]:
    """`first` minus `second`, on the tasks and seeds that both have."""
    gaps = (first - second).dropna()
    mean, low, high = interval(gaps)
    counts = {"pairs": len(gaps), "won": int((gaps > 1e-12).sum()), "lost": int((gaps < -1e-12).sum())}
    return {"difference": mean, "low": low, "high": high, **counts, "p": sign_flip_p(gaps)}


def verdicts(scores: pd.DataFrame) -> pd.DataFrame:
    """Each method against each baseline, and against each other. Each such family is corrected by itself."""
    wide = scores.pivot(index=CELL, columns="arm", values="pooled")
    searched = [arm for arm in scores["arm"].unique() if arm not in BASELINES]
    methods = [arm for arm in searched if arm != BASELINE_METHOD]
    families = {
        BASELINE_METHOD: [(arm, BASELINE_METHOD) for arm in methods if BASELINE_METHOD in wide],
        "methods": list(combinations(methods, 2)),
        **{name: [(arm, name) for arm in searched] for name in BASELINES if name in wide},
    }
    rows = []
    for family, pairs in families.items():
        tests = [{"family": family, "arm": a, "against": b} | difference(wide[a], wide[b]) for a, b in pairs]
        for test, p in zip(tests, holm(test["p"] for test in tests), strict=True):
            rows.append(test | {"p_holm": p, "verdict": verdict(test["difference"], p)})
    return pd.DataFrame(rows)


def progress(rounds: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """The score of the candidate that would have won after each round, against what was spent by then."""
    is_rate = scores.groupby("task")["measure"].first() == "success"
    lowest = np.fmin(rounds.groupby("task")["score"].min(), scores.groupby("task")["counted"].min())
    floor = rounds["task"].map(lowest.mask(is_rate, 0.0))
    counted = rounds.assign(score=rounds["score"].fillna(floor))
    by_round = counted.groupby(["task", "arm", "round"], sort=False)
    return by_round[["env_steps", "tokens", "score"]].mean().reset_index()
