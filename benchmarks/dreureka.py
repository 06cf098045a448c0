"""DrEureka's randomised policies beside the plain ones, under the task's own physics and under held-out physics.

python benchmarks/dreureka.py [key=value ...]

Without `model.name` the grammar writes the rewards, and the ranges are drawn at random within the bounds.
"""

import sys
from pathlib import Path

from rewardsmith import api
from rewardsmith.config.values import parse_assignments
from rewardsmith.records.randomisation import RANDOMISATION_FILE, Randomisation
from rewardsmith.store.files import read_record

out = Path("runs/dreureka")
settings = {"task": "mujoco/half-cheetah", "method": "dreureka", "search.candidates": 3, "search.rounds": 1}
settings |= {"evaluate.episodes": 5, "report.baselines": False, "report.audit": False}
api.run(out, settings | parse_assignments(sys.argv[1:]), report=False, track=False)
found = read_record(out / "winner" / RANDOMISATION_FILE, Randomisation)
print(f"bounds: {found.sweep.bounds}\nranges by {found.model or 'chance'}:")
for proposal in found.proposals:
    print(f"  {proposal.ranges} {proposal.message}")
for name, scores in (("plain", found.plain), ("randomised", found.randomised)):
    for physics, score in scores or ():
        seeds = ", ".join(f"{seed:.4g}" for seed in score.seeds)
        print(f"{name:10} {physics:8} {score.mean:8.4g} ({score.low:.4g} to {score.high:.4g}); by seed {seeds}")
