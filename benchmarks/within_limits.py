"""One round of the default search on tasks with requirements, with or without steering.

python benchmarks/within_limits.py TABLE.csv TASK:SEED ... [KEY=VALUE ...]

The control is `train.steer=false`: the same terms, learner and race, but each candidate keeps weights drawn at random.
Each search takes one core and adds a row to the table. Those that it holds already are skipped.

`mean` is the share of episodes that meet every requirement, over the winner's retrainings. `worst` is the requirement
whose mean value is the largest multiple of its limit, and `worst_ratio` that multiple.
"""

import logging
import sys
from pathlib import Path

from default_search import append, cpu_seconds, holds

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.store.workspace import Workspace


def search(task, seed, changes):
    """Runs one search, and returns its figures for the table."""
    settings = {"task": task, "seed": int(seed), "workers": 1, "search.rounds": 1}
    settings |= {"report.baselines": False, "report.audit": False} | parse_assignments(changes)
    folder = Path("runs/limits", "-".join([task.replace("/", "-"), seed, *changes]))
    began = cpu_seconds()
    summary = api.run(folder, settings, report=False, track=False)
    score = summary.winner.confirmed
    requirements = Workspace.of_run(folder).report_plan().task.requirements
    ratios = {each.name: float(each.ratio(score.requirements[each.name].value)) for each in requirements}
    worst = max(ratios, key=ratios.get)
    return {
        "winner": summary.winner.id,
        **{name: round(getattr(score, name), 3) for name in ("mean", "low", "high")},
        "seeds": " ".join(f"{each:.2f}" for each in score.seeds),
        "worst": worst,
        "worst_ratio": round(ratios[worst], 2),
        "search_steps": summary.cost.env_steps,
        "cpu_s": round(cpu_seconds() - began),
    }


def main(table, *words):
    logging.basicConfig(format="%(message)s")
    logging.getLogger("rewardsmith").setLevel(logging.INFO)
    table, changes = Path(table), [word for word in words if "=" in word]
    for task, seed in (word.split(":") for word in words if "=" not in word):
        row = {"task": task, "seed": seed, "changes": " ".join(changes)}
        if not holds(table, row):
            append(table, row | search(task, seed, changes))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
