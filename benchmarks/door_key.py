"""The sparse reward against the `diagnostic` method's refined one, on door-key-8x8, over five searches.

python benchmarks/door_key.py [key=value ...]
"""

import sys
from statistics import fmean

from rewardsmith import api
from rewardsmith.config.values import parse_assignments

rows = []
for seed in range(5):
    settings = {"task": "minigrid/door-key-8x8", "method": "diagnostic", "seed": seed, "report.confirm_seeds": 1}
    summary = api.run(f"runs/door-key/{seed}", settings | parse_assignments(sys.argv[1:]), report=False, track=False)
    rows.append((summary.baselines["sparse"].mean, summary.winner.confirmed.mean))
    print(f"seed {seed}, {summary.proposer}: sparse {rows[-1][0]:.2f}, refined {rows[-1][1]:.2f}", flush=True)
print("mean: sparse {:.3f}, refined {:.3f}".format(*map(fmean, zip(*rows, strict=True))))
