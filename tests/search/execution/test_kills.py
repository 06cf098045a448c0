"""Real processes and real signals. benchmarks/faults.py does the same at random moments."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from model_server import ModelServer, Stall
from ruamel.yaml import YAML
from tiny import TINY, files, scripted, search, served

from rewardsmith import api
from rewardsmith.errors import InputError
from rewardsmith.search.finish.finish import finish
from rewardsmith.store.workspace import Workspace
from rewardsmith.tracking.connection import connect

pytestmark = pytest.mark.slow


@pytest.fixture
def start(project):
    started = []

    def start(*command):
        env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        started.append(subprocess.Popen(command, env=env, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill_and_see_all_end(process):
    family = psutil.Process(process.pid).children(recursive=True)
    assert family
    process.kill()
    process.wait()
    until(lambda: all(map(gone, family)))


def test_a_search_killed_in_training_resumes_beside_a_twin_that_shares_its_cache_and_mlflow(start):
    with ModelServer(scripted) as server:
        small = served(server) | {"search.rounds": 1, "search.candidates": 1, "seed": 77}
        code = f"import sys; from rewardsmith import api; api.run(sys.argv[1], {TINY | small!r}, report=False)"
        first = start(sys.executable, "-c", code, "out")
        until(files().record_file("verify", 1).exists)
        with pytest.raises(InputError, match="is running"):
            search("out", small)
        until(psutil.Process(first.pid).children)
        kill_and_see_all_end(first)
        assert not files().summary_file.exists()

        both = [start(sys.executable, "-c", code, out) for out in ("out", "twin")]
        assert [process.wait() for process in both] == [0, 0]
    assert files("out").summary() == files("twin").summary()
    assert len(server.requests) == 1
    with connect() as mlflow:
        runs = mlflow.client.search_runs([mlflow.experiment_id])
    logged = sorted((run.data.tags["kind"], run.info.status) for run in runs)
    assert logged == [(kind, "FINISHED") for kind in ("candidate", "retraining", "search")]


def test_under_dvc_a_stage_ends_with_dvc_and_a_cap_can_be_raised(start):
    api.init(".", rounds=2)
    workspace = Workspace.of_project(Path())

    def repro(calls):
        settings = TINY | served(server) | {"search.candidates": 1, "caps.model_calls": calls}
        YAML().dump(settings, Path("params.yaml"))
        return start("dvc", "repro", "select@2")

    with ModelServer(lambda body: Stall()) as server:
        dvc = repro(1)
        until(lambda: server.requests or dvc.poll() is not None)
        kill_and_see_all_end(dvc)

        server.respond, server.requests = scripted, []
        assert repro(1).wait() == 0
        capped = finish(workspace, report=False, track=False)
        assert (capped.stopped_by, capped.winner.id, len(server.requests)) == ("caps.model_calls", "r1c1", 1)
        assert repro(2).wait() == 0
        raised = finish(workspace, report=False, track=False)
        assert (raised.stopped_by, len(raised.rounds), len(server.requests)) == (None, 2, 2)
