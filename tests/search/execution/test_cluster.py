"""Two real Ray nodes on loopback."""

import json
import os
import secrets
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
from tiny import TINY, search

from rewardsmith.project.scaffold import TEMPLATE

NODES = """
import sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for _ in range(2):
    cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=10**8)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("node")
    # Without this file, Ray's head asks cloud metadata servers where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Loopback only.
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    env = {key: value for key, value in os.environ.items() if key != "REWARDSMITH_CACHE"} | {"HOME": str(home)}
    command = [sys.executable, "-c", NODES]
    with subprocess.Popen(
        command, cwd=home, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as nodes:
        yield nodes.stdout.readline().strip(), psutil.Process(nodes.pid), home


def kill_one_busy_worker(nodes, killed, over):
    while not (killed or over.is_set()):
        for process in nodes.children(recursive=True):
            try:
                if "ray::_work_there" in " ".join(process.cmdline()):
                    process.kill()
                    return killed.append(process.pid)
            except psutil.Error:
                continue
        time.sleep(0.05)


@pytest.mark.slow
def test_a_cluster_gives_the_local_results_and_survives_a_killed_worker(lone_project, cluster):
    address, nodes, home = cluster
    task = (TEMPLATE / "tasks/mountain_car.py").read_text().replace("    success=", "    max_steps=100,\n    success=")
    Path("car.py").write_text(task)
    # The nodes work in another folder, so they find neither the task file nor a paused training or a parent's policy.
    settings = TINY | {"task": "car.py", "train.planner": "race", "train.warm_start": True, "train.steps": 2048}
    words = [word for pair in (settings | {"cluster": address}).items() for word in ("-S", "{}={}".format(*pair))]
    command = [sys.executable, "-m", "rewardsmith", "run", "--json", "--out", "remote", *words]

    killed, over = [], threading.Event()
    threading.Thread(target=kill_one_busy_worker, args=(nodes, killed, over), daemon=True).start()
    try:
        env = os.environ | {"REWARDSMITH_CACHE": "remote-cache"}
        remote = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    finally:
        over.set()
    assert remote.returncode == 0, remote.stderr
    assert killed
    assert json.loads(remote.stdout) == search("local", settings).model_dump(mode="json")
    assert Path("remote/winner/policy.safetensors").read_bytes() == Path("local/winner/policy.safetensors").read_bytes()
    assert not (home / ".rewardsmith").exists()
