"""A real search's files, shown as they stood at moments of the test's choosing."""

import io
import logging
import re
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
from browser import PHONE, chromium, scrolls_sideways, tab
from tiny import JUDGE, TINY, files, search

from rewardsmith import api
from rewardsmith.cli import dvc
from rewardsmith.cli.console import Bars
from rewardsmith.errors import WaitingForReplies
from rewardsmith.rate.gallery import gallery_for
from rewardsmith.rate.search import Videos, open_search
from rewardsmith.records.training import Curves, TrainResult
from rewardsmith.report.write import write_report
from rewardsmith.search import live
from rewardsmith.search.execution import monitor
from rewardsmith.store.cache import Store
from rewardsmith.tracking.connection import connect
from rewardsmith.tracking.mirror import mirror
from rewardsmith.train import status
from rewardsmith.train.status import TrainingStatus

pytestmark = pytest.mark.slow
HALFWAY = TrainResult(env_steps=256, curves=Curves(env_steps=(128, 256), own_return=(1, 2)), task_curve=(0, 0.25))
UNDERWAY = {"r2c1": TrainingStatus(512, HALFWAY, "training"), "r2c2": TrainingStatus(512, TrainResult(), "waiting")}


@pytest.fixture
def searched(project, monkeypatch):
    monkeypatch.setattr(live, "PAGE_EVERY_S", -1)
    monkeypatch.setattr(live, "MIRROR_EVERY_S", -1)
    monkeypatch.setattr(live, "PATIENCE_S", 600)
    return search()


def runs():
    with connect() as mlflow:
        return {run.info.run_name: run for run in mlflow.client.search_runs([mlflow.experiment_id])}


def test_the_page_follows_the_search_by_itself_and_turns_into_the_report(searched):
    view = live.Live(files(), track=False)
    with chromium() as browser, tab(browser, PHONE) as page:
        with view.stage("generate", 1):
            page.goto(Path("out/index.html").resolve().as_uri())
            assert "Round 1 of 2: writing rewards" in page.inner_text("h1")
        with view.stage("train", 2):
            view.trainings(UNDERWAY | {"r2c1": TrainingStatus(512, TrainResult(env_steps=64), "training")})
            view.trainings(UNDERWAY)
            page.get_by_role("cell", name="256", exact=True).wait_for()
            assert page.inner_text("h1") == "Round 2 of 2: training"
            text, spent = page.inner_text("main"), 256 + searched.rounds[0].cost.env_steps
            assert f"{searched.rounds[0].best} leads" in text and f"{spent:,} training steps" in text
            assert re.search(r"About \d+ (s|min|h.*) left", text) and re.search(r"r2c1\s+training\s+256\s+0.25", text)
            assert not scrolls_sideways(page)
        write_report(files(), Store.default())
        page.get_by_role("heading", name="Family tree").wait_for()


def test_mlflow_shows_a_candidate_while_it_trains_and_the_end_takes_the_same_runs_over(searched):
    view = live.Live(files(), page=False, alone=True)
    with suppress(KeyboardInterrupt), view.stage("train", 2):
        view.trainings(UNDERWAY)
        view._wait_for_mirror()
        during = runs()
        raise KeyboardInterrupt
    states = [(during[id].info.status, during[id].data.tags["status"]) for id in ("r1c1", "r2c1", "r2c2")]
    assert states == [("FINISHED", "trained"), ("RUNNING", "training"), ("SCHEDULED", "waiting")]
    assert during["r2c1"].data.metrics["train/task_score"] == 0.25
    assert runs()["r2c1"].info.status == "KILLED"

    mirror(files())
    after = runs()
    taken_over = {run.info.run_id for run in after.values() if run.data.tags["kind"] != "retraining"}
    assert taken_over == {run.info.run_id for run in during.values()}
    assert {run.info.status for run in after.values()} == {"FINISHED"} and f"{searched.winner.id} (winner)" in after


def test_a_dead_server_or_an_unwritable_page_warns_and_changes_no_record(searched, monkeypatch, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert api.run("watched", TINY) == searched
    assert caplog.text.count("MLflow will not show it live") == 1
    for record in Path("out").glob("rounds/*/*/*"):
        assert record.read_bytes() == Path("watched", *record.parts[1:]).read_bytes()

    Path("out/index.html").write_text("My own notes.")
    with live.Live(files(), track=False).stage("generate", 1):
        pass
    assert "without its live view" in caplog.text and Path("out/index.html").read_text() == "My own notes."


def test_a_search_that_waits_for_a_person_says_so_and_stands_still(lone_project):
    settings = TINY | JUDGE | {"judge.name": "human", "method": "revolve-human", "search.rounds": 1}
    with pytest.raises(WaitingForReplies):
        api.run("out", settings, track=False)
    page = Path("out/index.html").read_text()
    assert "Halted at round 1 of 1: scoring policies" in page and "rewardsmith rate" in page
    assert "refresh" not in page and "Success in training" not in page


def test_a_report_that_dvc_checked_out_from_another_run_gives_way(searched, monkeypatch):
    Path("out/index.html").write_text("<title>another task · rewardsmith</title>", encoding="utf-8")
    monkeypatch.setattr("sys.argv", ["select.py", "2"])
    dvc._stage("select", files())
    assert "Round 2 of 2: selecting" in Path("out/index.html").read_text(encoding="utf-8")


def test_a_loser_is_filmed_only_when_asked_for(searched, monkeypatch):
    filmed, opened = [], open_search(Path("out"))
    monkeypatch.setenv("REWARDSMITH_CACHE", "another cache")
    monkeypatch.setattr("rewardsmith.tasks.video.render.video", lambda task, e, original: filmed.append(e) or b"mp4")
    opened.files.restore_blobs(Store.default())
    loser = next(id for id in opened.played if id != searched.winner.id)
    with closing(Videos(opened.task.ref, Store.default())) as videos:
        client = gallery_for(opened, videos).test_client()
        assert f'src="/clips/{loser}.mp4"' in client.get(f"/{loser}").text and not filmed
        assert client.get(f"/clips/{loser}.mp4").data == b"mp4" and len(filmed) == 1
        assert client.get("/r9c9").status_code == client.get("/clips/r9c9.mp4").status_code == 404


def test_a_workers_word_becomes_a_bar_on_a_terminal_and_a_plain_line_elsewhere(searched, monkeypatch, caplog):
    class Heard(monitor.Listener):
        def trainings(self, underway):
            if underway["r2c1"].result == HALFWAY:
                heard.set()

    monkeypatch.setattr(status, "EVERY_S", 0.01)
    monkeypatch.setattr(monitor, "LINE_EVERY_S", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    heard, terminal, store = threading.Event(), io.StringIO(), Store.default()
    monkeypatch.setattr(monitor.log, "handlers", [Bars(terminal), caplog.handler])
    job = files().trainings(2).jobs["r2c1"].model_copy(update={"steps": 512})
    with (
        caplog.at_level(logging.DEBUG, monitor.log.name),
        monitor.monitor_trainings({"r2c1": job}, {"r2c1": "key"}, store, Heard()) as ended,
    ):
        with status.report_progress(store, "key", lambda: HALFWAY):
            assert heard.wait(60)
        ended("r2c1", TrainResult(env_steps=512))
    assert "256 of 512 steps, scoring 0.25" in terminal.getvalue() and "  training: r2c1 50%" in caplog.messages
    assert not list((store.root / status.NAMESPACE).glob("*.json"))
