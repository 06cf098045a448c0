"""The `racing` preset against the same search with every candidate trained in full, on window-open.

python benchmarks/racing.py [SEED ...]
"""

import sys

from rewardsmith import api

ARMS = {"racing": {}, "whole": {"train.planner": "single", "train.skip_within": 0}}

for seed in map(int, sys.argv[1:] or "012"):
    cells = []
    for name, choices in ARMS.items():
        settings = {"method": "racing", "seed": seed, "report.baselines": False, "report.audit": False} | choices
        summary = api.run(f"runs/racing/{name}-{seed}", settings, report=False, track=False)
        score = summary.winner.confirmed
        cells.append(f"{summary.cost.env_steps:,} | {score.mean:.2f} ({score.low:.2f} to {score.high:.2f})")
    print(f"| {seed} | {' | '.join(cells)} |", flush=True)
