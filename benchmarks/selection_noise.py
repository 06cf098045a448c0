"""How much of a winner's score is luck, when the same steps go to more rewards or to more seeds of each.

    python benchmarks/selection_noise.py runs/compare      (the folder of `rewardsmith compare studies/compare.yaml`)

It trains nothing. The study's best-of-n searches train the grammar's same first rewards on every seed, so each reward
has many recorded scores. A replay draws `train.seeds` of them for each of the first rewards, and selects the highest
mean. The winner's other recorded scores stand for its confirmation.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from rewardsmith.store.workspace import Workspace

SHAPES = ((9, 1), (4, 2), (3, 3))
"""Rewards, and seeds of each."""
REPLAYS = 10_000


def recorded_scores(folders):
    """From one task's searches, a row of scores for each reward that all of them trained, in the grammar's order."""
    scores = defaultdict(list)
    for files in map(Workspace.of_run, folders):
        for round in files.finished_rounds():
            jobs = files.trainings(round).jobs
            for id, rollouts in files.measurements(round).rollouts.items():
                scores[jobs[id].reward].append(rollouts.benchmark.score)
    return np.array([each for each in scores.values() if len(each) == len(folders)])


def replay(scores, rewards, seeds, rng):
    """The winner's mean score when selected and when confirmed."""
    assert len(scores) >= rewards, f"Only {len(scores)} rewards were trained in every search."
    shuffled = rng.permuted(np.tile(scores[:rewards], (REPLAYS, 1, 1)), axis=2)
    winners = shuffled[np.arange(REPLAYS), shuffled[:, :, :seeds].mean(axis=2).argmax(axis=1)]
    return {"selected": winners[:, :seeds].mean(), "confirmed": winners[:, seeds:].mean()}


def with_interval(by_task):
    mean, margin = by_task.mean(), stats.t.ppf(0.975, len(by_task) - 1) * by_task.sem()
    return f"{mean:.2f} ({mean - margin:.2f} to {mean + margin:.2f})"


def main(study):
    searches, rng, rows = pd.read_csv(study / "searches.csv").query("arm == 'best-of-n'"), np.random.default_rng(0), []
    for task, own in searches.groupby("task"):
        scores = recorded_scores([study / folder for folder in own["folder"]])
        rows += [{"task": task, "shape": f"{k} x {n}"} | replay(scores, k, n, rng) for k, n in SHAPES]
    table = pd.DataFrame(rows)
    table["gap"] = table["selected"] - table["confirmed"]
    table["gain"] = table["confirmed"] - table.groupby("task")["confirmed"].transform("first")
    print("Rewards x seeds. The 95% intervals are over tasks, and `gain` is in the confirmed score.")
    figures = {"selected": "mean", "confirmed": "mean", "gap": with_interval, "gain": with_interval}
    print(table.groupby("shape", sort=False).agg(figures).round(2))


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
