"""The default search's confirmed success on Meta-World, without the baselines and the audit.

python benchmarks/default_search.py [TASK:SEED ...] [KEY=VALUE ...]      (by default MT10, on seed 0)
"""

import logging
import sys

from rewardsmith import api
from rewardsmith.config.values import parse_assignments

TUNED = ("reach", "push", "pick-place", "drawer-close", "peg-insert-side", "window-open", "window-close")
HELD_OUT = ("door-open", "drawer-open", "button-press-topdown")

logging.basicConfig(format="%(message)s")
logging.getLogger("rewardsmith").setLevel(logging.INFO)
changes = parse_assignments(word for word in sys.argv[1:] if "=" in word)
for case in [word for word in sys.argv[1:] if "=" not in word] or [f"{task}:0" for task in TUNED + HELD_OUT]:
    task, seed = case.split(":")
    settings = {"task": f"metaworld/{task}", "seed": int(seed), "report.baselines": False, "report.audit": False}
    summary = api.run(f"runs/default/{task}-{seed}", settings | changes, report=False, track=False)
    score, cost = summary.winner.confirmed, summary.cost
    figures = f"{score.mean:.2f} ({score.low:.2f} to {score.high:.2f}) | {len(summary.rounds)} | {cost.env_steps:,}"
    print(f"| {task} | {seed} | {summary.winner.id} | {figures} |", flush=True)
