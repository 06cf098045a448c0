"""Whether later rounds beat more first draws, and which kinds of children earn their steps.

python benchmarks/iteration.py FOLDER [TASK:SEED ...]

Each pair is the default search, and the same with every candidate drawn afresh. The two share round 1, the learner,
the race and the rule for stopping, but a control that stops first is run again to its last round.
Missing pairs are run and added to the folder's tables, which are then summed up.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import default_search
import pandas as pd

from rewardsmith.generate.stages import REMEDIES, STRATEGIES
from rewardsmith.statistics import interval
from rewardsmith.store.workspace import Workspace

CONTROL = "select.strategy=independent"
ANSWERS = {idea for remedies in REMEDIES.values() for idea, _ in remedies}


def origin(idea: str | None, has_parent: bool) -> str:
    if not has_parent:
        return "fresh draw"
    if idea in ANSWERS:
        return "answer to a finding"
    if idea in STRATEGIES:
        return "untried strategy"
    return "tuned weights" if idea else "random edit"


def children(place: Workspace) -> Iterator[dict[str, object]]:
    """A child leads if it has succeeded, and is the search's best when its round ends."""
    for number in range(2, len(place.summary().rounds) + 1):
        state = place.state(number)
        for id, result in place.record("train", number).results.items():
            member = state.members[id]
            leads = id == state.best and member.fitness > 0
            kind = origin(member.idea, bool(member.brief.parents))
            yield {"id": id, "origin": kind, "led": int(leads), "steps": result.env_steps}


def rounds(folder: Path, pair: str, *changes: str) -> int:
    """How many the search took. It is run first, unless the tables hold it."""
    task, seed = pair.split(":")
    default_search.main(folder / "searches.csv", pair, *changes)
    search = {"task": task, "seed": seed, "changes": " ".join(changes)}
    place = Path(default_search.folder(task, seed, changes))
    if place.exists() and not default_search.holds(folder / "children.csv", search):
        for child in children(Workspace.of_run(place)):
            default_search.append(folder / "children.csv", search | child)
    rows = pd.read_csv(folder / "searches.csv", dtype=str, keep_default_na=False)
    return int(rows.set_index(list(search)).rounds[tuple(search.values())])


def run(folder: Path, pair: str) -> None:
    if rounds(folder, pair) > rounds(folder, pair, CONTROL):
        rounds(folder, pair, CONTROL, "search.stop_when_solved=false")


def latest(table: Path, *keys: str) -> pd.DataFrame:
    """A control that was run again replaces the one that stopped first."""
    rows = pd.read_csv(table)
    rows["side"] = rows.changes.isna().map({True: "ours", False: "control"})
    return rows.drop_duplicates(["task", "seed", "side", *keys], keep="last")


def sum_up(folder: Path) -> None:
    rows = latest(folder / "searches.csv")
    pairs = rows.pivot(index=["task", "seed"], columns="side", values=["mean", "search_steps"]).dropna()
    print(pairs.to_string(), pairs.mean().round(2).to_string(), sep="\n")
    gains = (pairs["mean", "ours"] - pairs["mean", "control"]).groupby("task").mean()
    print("Difference, over tasks: {:+.3f} ({:+.3f} to {:+.3f})".format(*interval(gains, (-1, 1))))
    kinds = latest(folder / "children.csv", "id").groupby("origin")
    print(kinds.agg(trained=("id", "size"), led=("led", "sum"), steps=("steps", "sum")).to_string())


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for each in sys.argv[2:]:
        run(out, each)
    sum_up(out)
