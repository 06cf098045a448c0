"""The statistics of an ablation: effect sizes, and where the variance of a score comes from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from rewardsmith.studies.intervals import holm, interval, is_constant, sign_flip_p, verdict
from rewardsmith.studies.tables import failures


class Contrast(NamedTuple):
    """One change on one baseline, by the names of its two arms."""

    change: str
    baseline: str
    control: str
    treated: str


def glass_delta(treated: pd.Series, control: pd.Series) -> float:
    """The gap between the means, in standard deviations of the control. NaN if the control never varies.

    >>> glass_delta(pd.Series([4, 5, 6]), pd.Series([0, 2, 4]))
    1.5
    """
    gap = float(treated.mean() - control.mean())
    if abs(gap) < 1e-12 and len(control) > 1:
        return 0.0
    return math.nan if is_constant(control) else gap / float(control.std(ddof=1))


def deltas(scores: pd.DataFrame, contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """One row for each change, baseline and task."""
    cells = dict(iter(scores.groupby(["arm", "task"])))
    rows = []
    for contrast in contrasts:
        for task in scores["task"].unique():
            treated, control = cells[contrast.treated, task], cells[contrast.control, task]
            rows.append(
                {
                    "change": contrast.change,
                    "baseline": contrast.baseline,
                    "task": task,
                    "delta": glass_delta(treated["counted"], control["counted"]),
                    "difference": treated["pooled"].mean() - control["pooled"].mean(),
                    "failed": failures(treated) + failures(control),
                }
            )
    return pd.DataFrame(rows, columns=["change", "baseline", "task", "delta", "difference", "failed"])


def pooled(by_task: pd.DataFrame) -> pd.DataFrame:
    """Each change's deltas, averaged over baselines and then over tasks. The task is the unit of evidence."""
    rows: list[dict[str, Any]] = []
    for change, cells in by_task.groupby("change", sort=False):
        tasks = cells.groupby("task")[["delta", "difference"]].mean()
        defined = tasks["delta"].dropna()
        delta, low, high = interval(defined)
        # A control stuck at 0 has no delta just where a change helps most, so then the differences are tested.
        tested = tasks["difference" if cells["delta"].isna().any() else "delta"]
        rows.append(
            {
                "change": change,
                "delta": delta,
                "low": low,
                "high": high,
                "difference": tasks["difference"].mean(),
                "baselines": cells["baseline"].nunique(),
                "tasks": len(defined),
                "undefined": int(cells["delta"].isna().sum()),
                "failed": int(cells["failed"].sum()),
                "p": _p_over_tasks(tested),
                "tested": tested.mean(),
            }
        )
    for row, p in zip(rows, holm(row["p"] for row in rows), strict=True):
        row |= {"p_holm": p, "verdict": verdict(row.pop("tested"), p)}
    return pd.DataFrame(rows)


def _p_over_tasks(effects: pd.Series) -> float:
    from scipy import stats

    if len(effects) < 2:
        return math.nan
    return sign_flip_p(effects) if is_constant(effects) else float(stats.ttest_1samp(effects, 0.0).pvalue)


def variance_split(retrainings: pd.DataFrame) -> pd.DataFrame:
    """A one-way analysis of variance for each arm and task, with training seeds nested in search seeds."""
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
