"""How much any choice of method can gain on a study's tasks, and how much of a score is the training's seed.

python benchmarks/headroom.py STUDY.yaml [TASK ...] [KEY=VALUE ...]

Each of the grammar's strategies is trained on four seeds, as the study confirms its winners. The best by k of the
seeds is then scored on the others.
"""

import sys
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.generate.stages import STRATEGIES, Stages
from rewardsmith.store.cache import Store
from rewardsmith.studies.spec import ClimbStudy, load_study
from rewardsmith.tasks.loading.describe import describe

SEEDS = 4


def scores(task, settings):
    """Strategies by seeds."""
    stages = Stages.of(describe(task, Store.default()))
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.py") for number in range(len(STRATEGIES))]
        for file, weights in zip(files, STRATEGIES.values(), strict=True):
            file.write_text(stages.recipe(weights).code())
        own = {key: settings[key] for key in ("report.episodes", "workers") if key in settings}
        results = api.confirm(files, task, steps=settings["train.steps"], seeds=SEEDS, settings=own)
    return np.array([result.seeds for result in results])


def picked(table, k):
    """Ties share the pick."""
    found = []
    for seen in map(list, combinations(range(SEEDS), k)):
        means = table[:, seen].mean(axis=1)
        found.append(np.delete(table[np.isclose(means, means.max())], seen, axis=1).mean())
    return np.mean(found)


def main(file, *words):
    study = load_study(ClimbStudy, file, parse_assignments([word for word in words if "=" in word]))
    rows = {}
    for task in [word for word in words if "=" not in word] or study.tasks:
        table = scores(task, study.settings)
        print(task, table.tolist(), file=sys.stderr, flush=True)
        best = table[np.argsort(-table.mean(axis=1))[:3]]
        rows[task] = {
            "picked by 1 seed": picked(table, 1),
            "picked by 3": picked(table, 3),
            "best in hindsight": table.mean(axis=1).max(),
            "deviation between seeds, best three": best.var(axis=1, ddof=1).mean() ** 0.5,
        }
    table = pd.DataFrame(rows).T
    print(pd.concat([table, table.mean().to_frame("mean").T]).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
