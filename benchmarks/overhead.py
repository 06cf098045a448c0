"""The default pipeline's time and memory, and the share that is not training or scoring policies.

python benchmarks/overhead.py FOLDER      (a new folder, on an otherwise idle machine)

1. `dvc repro` in a new project is the whole.
2. `rewardsmith run` with an empty cache does the same without DVC. The difference is DVC, with its restarts of workers.
3. `run` again, with trainings and scorings cached, leaves verification, EPIC, the audit's probes, report and MLflow.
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


root = Path(sys.argv[1])
api.init(root / "dvc")
(plain := root / "plain").mkdir()
whole, together, largest = timed(root / "dvc", "dvc", "repro")
without_dvc = timed(plain, "rewardsmith", "run", "--out", "first")[0]
(again := root / "again").mkdir()
for shelf in ("trainings", "rollouts", "blobs"):
    shutil.copytree(plain / ".rewardsmith" / shelf, again / ".rewardsmith" / shelf)
rest = timed(again, "rewardsmith", "run", "--out", "second")[0]
parts = {"DVC": whole - without_dvc, "the rest": rest, "sandbox in training": sandbox_share() * (without_dvc - rest)}
print(f"whole {whole:.0f} s, {together:.1f} GB, largest process {largest:.2f} GB; without DVC {without_dvc:.0f} s")
print({name: round(seconds) for name, seconds in parts.items()}, f"overhead {sum(parts.values()) / whole:.0%}")
