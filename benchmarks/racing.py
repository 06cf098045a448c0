"""The `racing` preset against the same search with every candidate trained in full, on three seeds.

python benchmarks/racing.py [TASK]
"""

import sys

from rewardsmith import api

ARMS = {
    "racing": {"method": "racing"},
    "whole": {"method": "racing", "train.planner": "single", "train.skip_within": 0},
}

TASK = sys.argv[1] if sys.argv[1:] else "metaworld/window-open"

for seed in range(3):
    cells = []
    for name, choices in ARMS.items():
        settings = {"task": TASK, "seed": seed, "report.baselines": False, "report.audit": False} | choices
        summary = api.run(f"runs/racing/{TASK}/{name}-{seed}", settings, report=False, track=False)
        score = summary.winner.confirmed
        cells.append(f"{summary.cost.env_steps:,} | {score.mean:.2f} ({score.low:.2f} to {score.high:.2f})")
    print(f"| {seed} | {' | '.join(cells)} |", flush=True)
