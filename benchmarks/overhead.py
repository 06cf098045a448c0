"""The default pipeline's time and memory, and the share that is not training or scoring policies.

python benchmarks/overhead.py FOLDER      (a new folder, on an otherwise idle machine)

1. `dvc repro` in a new project is the whole.
2. In another, with the first one's trainings and scorings cached, it leaves DVC, verification, EPIC, the audit's
   probes, the report and MLflow.
3. That run starts no workers to train or score, so their starts are timed apart and added.
4. The sandbox's share of a training is timed in one more.
"""

import cProfile
import pstats
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
from common import job

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.train.job import training


def timed(folder, *command):
    """Seconds, and the peak memory in GB of all processes together and of the largest."""
    began, together, largest = time.perf_counter(), 0, 0
    process = psutil.Popen(command, cwd=folder)
    while process.poll() is None:
        with suppress(psutil.Error):
            sizes = [each.memory_info().rss / 2**30 for each in (process, *process.children(recursive=True))]
            together, largest = max(together, sum(sizes)), max(largest, *sizes)
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            process.wait(1)
    assert process.returncode == 0
    return time.perf_counter() - began, together, largest


def sandbox_share():
    with training(*job("metaworld/window-open", 10_000, 0)) as run, cProfile.Profile() as profile:
        while run.envs.env_steps < 10_000:
            run.advance()
    return pstats.Stats(profile).get_stats_profile().func_profiles["components"].cumtime / run.seconds


def worker_start(*modules):
    """Seconds until two workers, started together, have imported what a job needs."""
    code = f"from rewardsmith.config.collector import collect_less; collect_less(); import {', '.join(modules)}"
    began = time.perf_counter()
    for process in [subprocess.Popen([sys.executable, "-c", code]) for _ in range(2)]:
        assert process.wait() == 0
    return time.perf_counter() - began


cold, warm = Path(sys.argv[1], "cold"), Path(sys.argv[1], "warm")
api.init(cold)
api.init(warm)
whole, together, largest = timed(cold, "dvc", "repro")
for shelf in ("trainings", "rollouts", "blobs"):
    shutil.copytree(cold / ".rewardsmith" / shelf, warm / ".rewardsmith" / shelf)
rest = timed(warm, "dvc", "repro")[0]
rounds, scoring = resolve({}).search.rounds, ("rewardsmith.search.execution.jobs", "metaworld")
starts = (rounds + 1) * worker_start(*scoring, "rewardsmith.train.learners.ppo") + rounds * worker_start(*scoring)
parts = {"cached run": rest, "worker starts": starts, "sandbox in training": sandbox_share() * (whole - rest - starts)}
print(f"whole {whole:.0f} s, {together:.1f} GB, largest process {largest:.2f} GB")
print({name: round(seconds) for name, seconds in parts.items()}, f"overhead {sum(parts.values()) / whole:.0%}")
