"""Whether later rounds beat more first draws, and which kinds of children earn their steps.

python benchmarks/iteration.py FOLDER [TASK:SEED ...]

Each pair is the default search, and the same with every candidate drawn afresh. The two share round 1, the learner,
the race and the rule for stopping. Missing pairs are run and added to the folder's tables, which are then summed up.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import default_search
import pandas as pd

from rewardsmith.generate.stages import REMEDIES, STRATEGIES
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.intervals import interval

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


def run(folder: Path, pair: str) -> None:
    task, seed = pair.split(":")
    for changes in ([], [CONTROL]):
        default_search.main(folder / "searches.csv", pair, *changes)
        search = {"task": task, "seed": seed, "changes": " ".join(changes)}
        place = Path(default_search.folder(task, seed, changes))
        if place.exists() and not default_search.holds(folder / "children.csv", search):
            for child in children(Workspace.of_run(place)):
                default_search.append(folder / "children.csv", search | child)


def sum_up(folder: Path) -> None:
    rows = pd.read_csv(folder / "searches.csv").replace({"changes": {CONTROL: "control"}}).fillna({"changes": "ours"})
    pairs = rows.pivot(index=["task", "seed"], columns="changes", values=["mean", "search_steps"]).dropna()
    print(pairs.to_string(), pairs.mean().round(2).to_string(), sep="\n")
    gains = pairs["mean", "ours"] - pairs["mean", "control"]
    print("Difference: {:+.2f} ({:+.2f} to {:+.2f})".format(*interval(gains)))
    kinds = pd.read_csv(folder / "children.csv").groupby("origin")
    print(kinds.agg(trained=("id", "size"), led=("led", "sum"), steps=("steps", "sum")).to_string())


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    for each in sys.argv[2:]:
        run(out, each)
    sum_up(out)
