"""The default search's confirmed success, on three seeds of window-open and on two other tasks.

python benchmarks/default_search.py [TASK:SEED ...]
"""

import sys

from rewardsmith import api

CASES = ("window-open:0", "window-open:1", "window-open:2", "window-close:0", "reach:0")

for case in sys.argv[1:] or CASES:
    task, seed = case.split(":")
    settings = {"task": f"metaworld/{task}", "seed": int(seed), "report.baselines": False, "report.audit": False}
    winner = api.run(f"runs/default/{task}-{seed}", settings, report=False, track=False).winner
    score = winner.confirmed
    print(
        f"| {task} | {seed} | {score.mean:.2f} ({score.low:.2f} to {score.high:.2f}) | {winner.selection_score:.2f} |",
        flush=True,
    )
