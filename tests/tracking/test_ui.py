import logging
import os
import re
import signal
import socket
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from finished_search import CAST, build
from packaging.version import Version

from rewardsmith.errors import InputError, SetupError
from rewardsmith.store.cache import Store
from rewardsmith.tracking.connection import connect
from rewardsmith.tracking.mirror import mirror
from rewardsmith.tracking.ui import serve

SERVE = """
import logging, signal, sys
from rewardsmith.tracking.ui import serve
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
logging.basicConfig(stream=sys.stdout)
logging.getLogger("rewardsmith").setLevel("INFO")
serve(0)
"""


@pytest.mark.slow
def test_the_ui_serves_on_loopback_takes_searches_and_stops_on_ctrl_c(project, monkeypatch, caplog):
    from mlflow.store.tracking.rest_store import RestStore

    build(project, Store.default(), project=True)
    environment = os.environ | {"MLFLOW_HOST": "127.0.0.2"}
    command = [sys.executable, "-u", "-c", SERVE]
    with subprocess.Popen(command, env=environment, cwd=project, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://[\d.:]+", line)))
            with build_opener(ProxyHandler({})).open(address) as page:
                assert b"/#/experiments/1/runs" in page.read()
            with pytest.raises(HTTPError, match="404"):
                build_opener(ProxyHandler({})).open(f"{address}/ajax-api/3.0/mlflow/assistant/config")
            process = psutil.Process(server.pid)
            assert [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"] == ["127.0.0.1"]
            assert not process.children()

            monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
            other = build(project / "other", Store.default(), seed=1)
            assert mirror(other) == mirror(other)
            with connect() as mlflow:
                assert len(mlflow.client.search_runs([mlflow.experiment_id])) == 2 * (1 + len(CAST) + 6)
                traces = mlflow.client.search_traces(locations=[mlflow.experiment_id])
            assert [len(trace.data.spans) for trace in traces] == [1] * 2 * 9
            monkeypatch.setattr(RestStore, "_get_server_version", lambda *_: Version("3.3"))
            older = mirror(build(project / "older", Store.default(), {"r1c1": CAST["r1c2"]}, seed=2))
            with connect() as mlflow:
                assert mlflow.client.get_run(older).info.status == "FAILED" and "older than 3.4" in caplog.text
            with caplog.at_level(logging.INFO, "rewardsmith"):
                serve()
            assert f"The runs are at {address}/#/experiments/" in caplog.text

            server.send_signal(signal.SIGINT)
            assert server.wait(60) == 0
        finally:
            server.kill()


def test_a_busy_or_impossible_port_is_refused_before_any_work(project):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(SetupError, match=r"in use.*--port"):
        serve(busy.getsockname()[1])
    with pytest.raises(InputError, match="no port 70000"):
        serve(70_000)
    assert not list(project.iterdir())
