"""CPU time, peak memory and disk of a search of 40 candidates against one of 400, with EPIC, the report and MLflow.

python benchmarks/scaling.py [SMALL LARGE]

Trainings are as short as they can be, so that the search's own work shows. Each size runs in a fresh process.
CPU time includes start-up, workers and sandboxes. Memory is the main process's.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

PER_ROUND = 20
SETTINGS = {
    "task": "gridworld/hungry-thirsty",
    "method": "optimal-reward-search",
    "workers": 1,
    "train.steps": 500,
    "evaluate.episodes": 1,
    "report.audit": False,
    "report.confirm_seeds": 1,
    "report.episodes": 1,
    "report.baselines": False,
    "report.video": False,
}


def search(candidates):
    """Runs in the search's own process and folder, and prints its figures as JSON."""
    from rewardsmith import api
    from rewardsmith.tracking.connection import connect

    size = min(candidates, PER_ROUND)
    api.run("out", SETTINGS | {"search.rounds": candidates // size, "search.candidates": size})
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    figures = {
        "cpu_s": sum(sum(process.cpu_times()[:4]) for process in processes),
        "memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "disk_mb": sum(path.stat().st_size for path in Path().rglob("*") if path.is_file()) / 1e6,
    }
    with connect() as mlflow:
        runs = mlflow.client.search_runs([mlflow.experiment_id], "tags.kind = 'candidate'", max_results=50_000)
    folders = [Path("mlartifacts", run.info.run_id, "artifacts") for run in runs]
    [matrix] = [json.loads(path.read_text())["data"] for path in Path("mlartifacts").glob("*/artifacts/epic.json")]
    figures["rewards"] = sum((folder / "reward.py").exists() for folder in folders)
    figures["policies"] = sum(any(folder.glob("policy*")) for folder in folders)
    figures["pairs"] = sum(value is not None for number, row in enumerate(matrix) for value in row[1 : number + 1])
    print(json.dumps(figures))


def measure(candidates):
    inherited = ("REWARDSMITH_CACHE", "MLFLOW_TRACKING_URI", "DVC_ROOT")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve(), "--one", str(candidates)]
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        search(int(sys.argv[2]))
    else:
        for size in [int(word) for word in sys.argv[1:]] or [40, 400]:
            print(
                "{size} candidates: {cpu_s:.0f} CPU-s, {memory_mb:.0f} MB of memory, {disk_mb:.1f} MB of disk; "
                "MLflow holds {rewards} rewards, {policies} policies and {pairs:,} distances".format(
                    size=size, **measure(size)
                ),
                flush=True,
            )
