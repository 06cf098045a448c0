"""Whether a search moves towards the reference reward, and whether being near it goes with scoring well."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.studies.intervals import interval, is_constant

RANDOM_REWARDS = 32


def random_rewards(task: TaskInfo) -> list[str]:
    """Programs that weigh every value of the next state at random, each field scaled by its range."""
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


def random_distances(tasks: Iterable[str]) -> dict[str, list[float]]:
    from rewardsmith.search.stages.distances import reference_distances
    from rewardsmith.tasks.loading.describe import describe

    store = Store.default()
    found = {task: reference_distances(task, random_rewards(describe(task, store)), store) for task in tasks}
    return {task: [epic for epic in distances if epic is not None] for task, distances in found.items()}


def by_round(candidates: pd.DataFrame) -> pd.DataFrame:
    """Mean EPIC of a round's candidates. A search counts once, since its candidates are related."""
    searches = candidates.groupby(["task", "arm", "round", "seed"], sort=False)["epic"].mean()
    rounds = searches.groupby(["task", "arm", "round"], sort=False)
    return rounds.agg(epic="mean", searches="count").reset_index()


def distinct(candidates: pd.DataFrame) -> pd.DataFrame:
    """A candidate that several arms share, as they often do in round 1, counts once."""
    return candidates.drop_duplicates(["task", "seed", "id", "epic", "benchmark_score"])


def by_task(candidates: pd.DataFrame, random: Mapping[str, Sequence[float]]) -> pd.DataFrame:
    from scipy import stats

    rows = []
    for task, own in distinct(candidates).groupby("task", sort=False):
        both = own.dropna(subset=["epic", "benchmark_score"])
        varies = len(both) > 2 and not (is_constant(both["epic"]) or is_constant(both["benchmark_score"]))
        baseline = interval(random.get(str(task), ()), (0.0, 1.0))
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
