"""Whether diagnostic refinement mends a language model's rewards on `minigrid/key-corridor`, as in arXiv 2605.28918.

python benchmarks/key_corridor.py TABLE.csv [KEY=VALUE ...]

By default the prompts go to `exchange/`. Answer each in a new chat, and run it again until none is left.
"""

import sys
from pathlib import Path

import pandas as pd
from default_search import append, holds

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.errors import WaitingForReplies
from rewardsmith.statistics import RATE, interval

SETTINGS = {
    "task": "minigrid/key-corridor",
    "method": "diagnostic",
    "model.name": "exchange",
    "workers": 1,
    "search.rounds": 3,
    "train.steps": 100_000,
    "report.confirm_seeds": 2,
    "report.baselines": False,
    "report.audit": False,
}
ARMS = {"round-1": {"search.rounds": 1}, "independent": {"select.strategy": "independent"}, "refined": {}}
"""All three share a seed's first reward."""
SEEDS = range(1, 9)
SHORT = {"report.steps": 33_300}
"""The winner is also retrained for only as long as a candidate is, where scores have more room."""


def search(arm, seed, changes):
    settings = SETTINGS | ARMS[arm] | {"seed": seed} | changes
    summary, short = (
        api.run(f"runs/key-corridor/{arm}/{seed}", settings | more, report=False, track=False) for more in ({}, SHORT)
    )
    return {
        "winner": summary.winner.id,
        "score": round(summary.winner.confirmed.mean, 3),
        "short_score": round(short.winner.confirmed.mean, 3),
        "probe_scores": " ".join(f"{row.benchmark_score or 0:.1f}" for row in summary.candidates),
        "model_calls": summary.cost.model_calls,
    }


def print_results(title, scores):
    print(title)
    for arm in ARMS:
        print("  {}: {:.2f} ({:.2f} to {:.2f})".format(arm, *interval(scores[arm], RATE)))
    for control in ("round-1", "independent"):
        gain = interval(scores["refined"] - scores[control], (-1.0, 1.0))
        print("  Gain over {}: {:.2f} ({:.2f} to {:.2f})".format(control, *gain))


def main(table, changes):
    for seed in SEEDS:
        for arm in ARMS:
            row = {"arm": arm, "seed": str(seed)}
            try:
                if not holds(table, row):
                    append(table, row | search(arm, seed, changes))
            except WaitingForReplies:
                print(f"{arm}, seed {seed}, waits for a reply in exchange/.")
    if table.exists() and len(rows := pd.read_csv(table)) == len(ARMS) * len(SEEDS):
        for column in ("score", "short_score"):
            print_results(column, rows.pivot(index="seed", columns="arm", values=column))


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]), parse_assignments(sys.argv[2:]))
