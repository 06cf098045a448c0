"""Seconds per candidate of Optimal Reward Search: in lockstep, and with a training of its own for each.

python benchmarks/sweep_speed.py [candidates]
"""

import os
import sys
import time
from tempfile import TemporaryDirectory

from rewardsmith import api

SETTINGS = {"task": "gridworld/hungry-thirsty", "method": "optimal-reward-search", "workers": 1}
SETTINGS |= {"report.confirm_seeds": 1, "report.episodes": 1, "report.baselines": False, "report.audit": False}


def seconds(planner, candidates):
    with TemporaryDirectory() as folder:
        os.environ["REWARDSMITH_CACHE"] = f"{folder}/cache"
        began = time.perf_counter()
        settings = SETTINGS | {"train.planner": planner, "search.candidates": candidates}
        api.run(f"{folder}/search", settings, report=False, track=False)
        return time.perf_counter() - began


count = int(sys.argv[1]) if sys.argv[1:] else 252
few = max(3, count // 18)
seconds("single", 2)  # Starts the worker.
base = seconds("single", 2)
single, lockstep = seconds("single", few), seconds("lockstep", count)
print(f"single: {few} candidates in {single:.0f} s; lockstep: {count} in {lockstep:.0f} s")
print(f"each further candidate: {(single - base) / (few - 2):.2f} s against {(lockstep - base) / (count - 2):.3f} s")
