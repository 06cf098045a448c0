"""A real search's files, shown as they stood at moments of the test's choosing."""

import hashlib
import io
import re
import socket
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest
from browser import PHONE, chromium, scrolls_sideways, tab
from tiny import JUDGE, TINY, files, search

from rewardsmith import api, progress
from rewardsmith.cli import console, dvc
from rewardsmith.cli.console import ProgressBars, ProgressLines
from rewardsmith.errors import WaitingForReplies
from rewardsmith.progress import ScoringUpdate, TrainingStatus, TrainingUpdate, publish, stage, subscribed
from rewardsmith.rate.search import Videos, open_search
from rewardsmith.rate.server import gallery_for
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.training import Curves, TrainResult
from rewardsmith.report.live import LiveViewReader, elapsed, live_page
from rewardsmith.report.write import write_report
from rewardsmith.search import live
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.stages import train as train_stage
from rewardsmith.store.cache import Store
from rewardsmith.store.files import write_record
from rewardsmith.tracking.connection import connect
from rewardsmith.tracking.mirror import mirror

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
    with subscribed(live.LiveUpdater(files(), track=False)), chromium() as browser, tab(browser, PHONE) as page:
        with stage("generate", 1):
            page.goto(Path("out/index.html").resolve().as_uri())
            assert "writing rewards in round 1 of 2" in page.inner_text("h1")
        with stage("train", 2):
            publish(TrainingUpdate(UNDERWAY | {"r2c1": TrainingStatus(512, TrainResult(env_steps=64), "training")}))
            publish(TrainingUpdate(UNDERWAY))
            page.get_by_role("cell", name="256", exact=True).wait_for()
            assert page.inner_text("h1") == "The search is training policies in round 2 of 2."
            text, spent = page.inner_text("main"), 256 + searched.rounds[0].cost.env_steps
            assert f"{searched.rounds[0].best} leads" in text and f"{spent:,} simulator steps" in text
            assert re.search(r"About \d+ (s|min|h.*) left", text) and re.search(r"r2c1\s+training\s+256\s+0.25", text)
            assert not scrolls_sideways(page)
        write_report(files(), Store.default())
        page.get_by_role("heading", name="Family tree").wait_for()


def test_mlflow_shows_a_candidate_while_it_trains_and_the_end_takes_the_same_runs_over(searched):
    view = live.LiveUpdater(files(), page=False, one_stage=True)
    with suppress(KeyboardInterrupt), subscribed(view), stage("train", 2):
        publish(TrainingUpdate(UNDERWAY))
        view._wait_for_mirror()
        during = runs()
        raise KeyboardInterrupt
    states = [(during[id].info.status, during[id].data.tags["status"]) for id in ("r1c1", "r2c1", "r2c2")]
    assert states == [("FINISHED", "trained"), ("RUNNING", "training"), ("SCHEDULED", "waiting")]
    assert during["r2c1"].data.metrics["train/task_score"] == 0.25
    halted = runs()
    [whole] = (run for run in halted.values() if run.data.tags["kind"] == "search")
    assert halted["r2c1"].info.status == "KILLED" and "It was interrupted" in whole.data.tags["mlflow.note.content"]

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
    with subscribed(live.LiveUpdater(files(), track=False)), stage("generate", 1):
        pass
    assert "without its live view" in caplog.text and Path("out/index.html").read_text() == "My own notes."


def test_a_search_that_waits_for_a_person_says_so_and_stands_still(lone_project):
    settings = TINY | JUDGE | {"judge.name": "human", "method": "revolve-human", "search.rounds": 1}
    with pytest.raises(WaitingForReplies):
        api.run("out", settings, track=False)
    page = Path("out/index.html").read_text()
    assert "The search halted while scoring policies in round 1 of 1." in page and "rewardsmith rate" in page
    assert "refresh" not in page and "Score in training" not in page


def test_a_report_that_dvc_checked_out_gives_way_and_an_edited_one_does_not(searched, monkeypatch):
    monkeypatch.setattr("sys.argv", ["select.py", "2"])
    page, pulled = Path("out/index.html"), b"<title>another task</title>"
    Path("dvc.lock").write_text(f"md5: {hashlib.md5(pulled).hexdigest()}")
    for content, expected in ((pulled, "Round 2 of 2: selecting"), (b"My own notes.", "My own notes.")):
        page.write_bytes(content)
        dvc._adopt_checked_out(files())
        dvc._stage("select", files())
        assert expected in page.read_text(encoding="utf-8")


def test_a_loser_is_filmed_only_when_asked_for(searched, monkeypatch):
    filmed, opened = [], open_search(Path("out"))
    monkeypatch.setenv("REWARDSMITH_CACHE", "another cache")
    monkeypatch.setattr("rewardsmith.tasks.video.render.video", lambda task, e, original: filmed.append(e) or b"mp4")
    opened.files.restore_blobs(Store.default())
    loser = next(id for id in opened.played if id != searched.winner.id)
    with closing(Videos(opened.task.ref, Store.default())) as videos:
        client = gallery_for(opened, videos).test_client()
        assert f'src="/clips/{loser}/0.mp4"' in client.get(f"/{loser}").text and not filmed
        assert client.get(f"/clips/{loser}/0.mp4").data == b"mp4" and len(filmed) == 1
        assert client.get("/r9c9").status_code == client.get("/clips/r9c9/0.mp4").status_code == 404
        assert client.get(f"/clips/{loser}/2.mp4").status_code == 404


def test_the_watch_page_shows_a_success_and_a_failure_and_labels_them(searched, monkeypatch):
    monkeypatch.setattr("rewardsmith.tasks.video.render.video", lambda task, e, original: str(e.seed).encode())
    measured, opened = files().measurements(1), open_search(Path("out"))
    mixed = measured.rollouts["r1c1"].model_copy(update={"benchmark": Benchmark(scores=(0, 1))})
    write_record(
        files().measurements_file(1), measured.model_copy(update={"rollouts": measured.rollouts | {"r1c1": mixed}})
    )
    monkeypatch.setattr("rewardsmith.rate.server.open_search", lambda folder: opened)
    with closing(Videos(opened.task.ref, Store.default())) as videos:
        client = gallery_for(opened, videos).test_client()
        shown = re.findall(r'src="(/clips/[^"]+)".*?<b[^>]*>(.*?)</b>', client.get("/r1c1").text, re.DOTALL)
        assert shown == [("/clips/r1c1/1.mp4", "It succeeds."), ("/clips/r1c1/0.mp4", "It fails.")]
        assert client.get(shown[0][0]).data != client.get(shown[1][0]).data


def test_the_elapsed_time_is_kept_out_of_the_records_and_survives_a_rerun(lone_project):
    api.run("out", TINY | {"search.rounds": 1}, track=False)
    seconds, page = elapsed(files()), Path("out/index.html").read_bytes()
    api.run("out", TINY | {"search.rounds": 1}, track=False)
    assert elapsed(files()) == seconds > 0
    assert Path("out/index.html").read_bytes() == page and b"The search took" not in page


def test_a_workers_status_becomes_a_bar_on_a_terminal_and_a_plain_line_elsewhere(searched, monkeypatch):
    def hear(event):
        if isinstance(event, TrainingUpdate) and event.statuses["r2c1"].result == HALFWAY:
            heard.set()

    monkeypatch.setattr(progress, "POLL_EVERY_S", 0.01)
    monkeypatch.setattr(console, "LINE_EVERY_S", -1)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    heard, terminal, pipe, store = threading.Event(), io.StringIO(), io.StringIO(), Store.default()
    job = files().trainings(2).jobs["r2c1"].model_copy(update={"steps": 512, "until": 300})
    with (
        subscribed(ProgressBars(terminal).show),
        subscribed(ProgressLines(pipe).show),
        subscribed(hear),
        progress.training_batch({"r2c1": job}, {"r2c1": "key"}, store) as ended,
    ):
        with progress.report_progress(store, "key", lambda: HALFWAY):
            assert heard.wait(60)
        ended("r2c1", TrainResult(env_steps=300))
    assert "256 of 512 steps, score 0.25" in terminal.getvalue() and "  training: r2c1 50%\n" in pipe.getvalue()
    assert not list((store.root / progress.NAMESPACE).glob("*.json"))


def test_in_a_race_no_bar_runs_backwards_and_whoever_is_left_behind_is_stopped(searched):
    views = [LiveViewReader(files()).at("train", 1)]
    jobs = {id: job.model_copy(update={"steps": 2048}) for id, job in files().trainings(1).jobs.items()}
    runner = train_stage.CachedJobRunner(files().report_plan().task, Resources.of(files()), 0)
    with subscribed(lambda event: views.append(views[-1].after(event))):
        runner.train({id: job.model_copy(update={"until": job.steps // 4}) for id, job in jobs.items()})
        assert {each.state for each in views[-1].trainings.values()} == {"paused"}
        publish(TrainingUpdate({"r1c1": TrainingStatus(jobs["r1c1"].steps, TrainResult(), "waiting")}))
        runner.train({"r1c1": jobs["r1c1"]})
    winner, loser = views[-1].trainings["r1c1"], views[-1].trainings["r1c2"]
    assert (winner.state, winner.share, loser.state) == ("trained", 1, "stopped") and loser.share < 1
    shares = [view.trainings["r1c1"].share for view in views if view.trainings]
    assert shares == sorted(shares)


def test_the_first_round_has_a_leader_unless_the_best_are_tied(searched):
    behind = TrainingStatus(512, HALFWAY.model_copy(update={"task_curve": (0.5, 0.1)}), "training")
    view = LiveViewReader(files()).at("train", 1).after(TrainingUpdate({"r1c1": behind, "r1c2": UNDERWAY["r2c1"]}))
    assert "r1c2 is ahead in training" in live_page(view)
    assert "No candidate leads yet" in live_page(view.after(TrainingUpdate({"r1c2": behind})))


def test_the_page_keeps_up_while_policies_are_scored(searched, monkeypatch):
    monkeypatch.setattr(progress, "POLL_EVERY_S", 0.01)
    give_up = time.monotonic() + 60
    with subscribed(live.LiveUpdater(files(), track=False)), stage("evaluate", 1):
        publish(ScoringUpdate(1, 2))
        while "1 of 2 policies are scored" not in Path("out/index.html").read_text():
            assert time.monotonic() < give_up
            time.sleep(0.01)
