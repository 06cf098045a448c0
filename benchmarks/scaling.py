"""Time and disk of a search of 40 candidates against one of 400, with its report and MLflow's mirror.

python benchmarks/scaling.py [SMALL LARGE]

Trainings are as short as they can be, so that the search's own work shows. Start-up is left out of both.
"""

import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from rewardsmith import api

PER_ROUND = 10
SETTINGS = {
    "task": "minigrid/door-key-5x5",
    "method": "eureka",
    "workers": 1,
    "report.audit": False,
    "train.steps": 64,
    "evaluate.episodes": 1,
    "report.confirm_seeds": 1,
    "report.episodes": 1,
    "report.baselines": False,
    "report.video": False,
}


def measure(candidates):
    """Seconds, and megabytes in the search's folder, the cache and MLflow together."""
    size = min(candidates, PER_ROUND)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        start = time.perf_counter()
        api.run("out", SETTINGS | {"search.rounds": candidates // size, "search.candidates": size})
        seconds = time.perf_counter() - start
        return seconds, sum(path.stat().st_size for path in Path().rglob("*") if path.is_file()) / 1e6


if __name__ == "__main__":
    for name in ("REWARDSMITH_CACHE", "MLFLOW_TRACKING_URI", "DVC_ROOT"):
        os.environ.pop(name, None)
    sizes = [int(word) for word in sys.argv[1:]] or [40, 400]
    measure(2)
    results = [measure(size) for size in sizes]
    for size, (seconds, megabytes) in zip(sizes, results, strict=True):
        print(f"{size} candidates: {seconds:.0f} s, {megabytes:.1f} MB")
    times, disk = (large / small for small, large in zip(*results, strict=True))
    print(f"{sizes[1] / sizes[0]:g} times the candidates: {times:.1f} times the time, {disk:.1f} times the disk")
