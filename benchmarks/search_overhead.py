"""What a search costs besides learning, in units of `python -c "import torch, mlflow"`.

python benchmarks/search_overhead.py [-SKEY=VALUE ...]

Times are CPU seconds, with every process that a command starts. Each smallest search begins with an empty cache and
no MLflow database. Linux only, and the unit needs torch.
"""

import ctypes
import os
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from sliding import slider

SMALLEST = {
    "task": "rail_task.py",
    "workers": 1,
    "search.rounds": 2,
    "search.candidates": 2,
    "train.steps": 1024,
    "report.confirm_seeds": 1,
}
SEARCH = ["-m", "rewardsmith", "run", "--out", "r", *(f"-S{key}={value}" for key, value in SMALLEST.items())]
SEARCH += sys.argv[1:]
COMMANDS = {"unit": ["-c", "import torch, mlflow"], "smallest search": SEARCH, "the same again": SEARCH}


def cpu_seconds(arguments):
    def so_far():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = so_far()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return so_far() - began


def main(repeats=3):
    # Orphans become this process's children, so that none goes uncounted.
    set_child_subreaper = 36
    ctypes.CDLL(None).prctl(set_child_subreaper, 1)
    for name in [name for name in os.environ if name.startswith(("REWARDSMITH_", "MLFLOW_", "DVC_"))]:
        del os.environ[name]
    times = {name: [] for name in COMMANDS}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            slider()
            for name, arguments in COMMANDS.items():
                times[name].append(cpu_seconds(arguments))
    for name, seconds in times.items():
        each = ", ".join(f"{value:.2f}" for value in seconds)
        print(f"{name}: {median(seconds) / median(times['unit']):.2f} units ({each} s)")


if __name__ == "__main__":
    main()
