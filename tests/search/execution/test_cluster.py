"""Two real Ray nodes on loopback."""

import os
import secrets
import subprocess
import sys
import threading
import time

import psutil
import pytest
from tiny import TINY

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


def test_a_cluster_gives_the_local_results_and_survives_a_killed_worker(tmp_path, cluster):
    address, nodes, home = cluster
    task = (TEMPLATE / "tasks/mountain_car.py").read_text().replace("    success=", "    max_steps=100,\n    success=")
    (tmp_path / "car.py").write_text(task)
    # The nodes work in another folder, so they find neither the task file nor a paused training or a parent's policy.
    settings = TINY | {"task": "car.py", "train.planner": "race", "train.warm_start": True, "train.steps": 2048}

    def run(name, **more):
        words = [word for pair in (settings | more).items() for word in ("-S", "{}={}".format(*pair))]
        env = os.environ | {"REWARDSMITH_CACHE": f"{name}-cache"}
        command = [sys.executable, "-m", "rewardsmith", "run", "--json", "--out", name, *words]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout, (tmp_path / name / "winner/policy.safetensors").read_bytes()

    killed, over = [], threading.Event()
    threading.Thread(target=kill_one_busy_worker, args=(nodes, killed, over), daemon=True).start()
    try:
        remote = run("remote", cluster=address)
    finally:
        over.set()
    assert killed
    assert remote == run("local")
    assert not (home / ".rewardsmith").exists()
