"""Whether `diagnostic` gains by refining, over five searches on each of two MiniGrid tasks.

The controls are the sparse reward, round 1 alone, and three independent samples on the same budget. Every winner is
retrained on the same fresh seed for the same steps.

python benchmarks/door_key.py [key=value ...]
"""

import sys
from statistics import fmean

from rewardsmith import api
from rewardsmith.config.values import parse_assignments

PUBLISHED = {"door-key-8x8": "sparse 0.023, refined 0.976", "key-corridor": "round-1 0.312, refined 0.867"}
"""From the abstract of arXiv 2605.28918."""
SEEDS = range(1, 6)
"""The grammar's milestones were mended on seed 0."""
ARMS = {"refined": {}, "round-1": {"search.rounds": 1}, "independent": {"select.strategy": "independent"}}
SHARED = {"method": "diagnostic", "search.rounds": 3, "train.steps": 100_000, "report.confirm_seeds": 1}
SHARED |= {"report.audit": False, "report.video": False}


def search(task, seed):
    """Each arm's confirmed success. Round 1 and the sparse reward are trained once, and then come from the cache."""
    row = {}
    for arm, change in ARMS.items():
        settings = SHARED | parse_assignments(sys.argv[1:]) | change | {"task": f"minigrid/{task}", "seed": seed}
        summary = api.run(f"runs/{task}/{arm}/{seed}", settings, report=False, track=False)
        row |= {"sparse": summary.baselines["sparse"].mean, arm: summary.winner.confirmed.mean}
    print(f"{task}, seed {seed}, {summary.proposer}: {shown(row)}", flush=True)
    return row


def shown(row):
    return ", ".join(f"{arm} {success:.2f}" for arm, success in row.items())


if __name__ == "__main__":
    for task, published in PUBLISHED.items():
        rows = [search(task, seed) for seed in SEEDS]
        means = {arm: fmean(row[arm] for row in rows) for arm in rows[0]}
        print(f"{task}, mean: {shown(means)} (published: {published})")
