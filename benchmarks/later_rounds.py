"""Whether later rounds beat more first draws.

python benchmarks/later_rounds.py TABLE.csv [TASK:SEED ...]

Each pair is the default search, and a control that draws every candidate afresh. The two share round 1, the learner,
the race and the rule for stopping, but a control that stops first is run again to its last round.
Missing pairs are run and added to the table, which is then summed up.
"""

import sys
from pathlib import Path

import default_search
import pandas as pd

from rewardsmith.statistics import interval

CONTROL = "select.strategy=independent"


def rounds(table: Path, pair: str, *changes: str) -> int:
    """How many the search took. It is run first, unless the table holds it."""
    default_search.main(table, pair, *changes)
    rows = pd.read_csv(table, dtype=str, keep_default_na=False).set_index(["task", "seed", "changes"])
    task, seed = pair.split(":")
    return int(rows.rounds[task, seed, " ".join(changes)])


def sum_up(table: Path) -> None:
    rows = pd.read_csv(table)
    rows["side"] = rows.changes.isna().map({True: "default", False: "control"})
    # A control that was run again replaces the one that stopped first.
    rows = rows.drop_duplicates(["task", "seed", "side"], keep="last")
    pairs = rows.pivot(index=["task", "seed"], columns="side", values=["mean", "search_steps"]).dropna()
    print(pairs.to_string(), pairs.mean().round(2).to_string(), sep="\n")
    gains = (pairs["mean", "default"] - pairs["mean", "control"]).groupby("task").mean()
    print("Difference, over tasks: {:+.3f} ({:+.3f} to {:+.3f})".format(*interval(gains, (-1, 1))))


def main(table: Path, pairs: list[str]) -> None:
    for pair in pairs:
        if rounds(table, pair) > rounds(table, pair, CONTROL):
            rounds(table, pair, CONTROL, "search.stop_when_solved=false")
    sum_up(table)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:])
