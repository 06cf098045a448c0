"""A real search that waits for a person, answered through the command's own page."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
from browser import PHONE, chromium, scrolls_sideways, tab
from tiny import JUDGE, files, search

from rewardsmith import api
from rewardsmith.errors import WaitingForReplies
from rewardsmith.rate.page import app_for
from rewardsmith.rate.search import Ledger, Videos
from rewardsmith.records.ratings import Clip
from rewardsmith.report.serving import server_for
from rewardsmith.store.cache import Store
from rewardsmith.tasks.video import render

SETTINGS = JUDGE | {"judge.name": "human", "method": "revolve-human", "search.rounds": 1}


@contextmanager
def rating_page():
    command = [sys.executable, "-m", "rewardsmith", "rate", "out", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()


def start(page, address, name):
    page.goto(address)
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Start").click()
    page.wait_for_selector("video")
    page.wait_for_function("() => [...document.querySelectorAll('video')].every(video => video.currentTime > 0)")


def save(page, *choices, comment=""):
    for choice in choices:
        page.get_by_label(choice, exact=True).check()
    page.get_by_label("Comment").fill(comment)
    with page.expect_navigation():
        page.get_by_role("button", name="Save").click()


@pytest.mark.slow
def test_ratings_decide_the_search_and_survive_a_restart(lone_project):
    with pytest.raises(WaitingForReplies, match="rewardsmith rate"):
        search("out", SETTINGS)
    with chromium() as browser:
        with rating_page() as address, tab(browser) as page:
            start(page, address, "Ada")
            right = page.locator("video").last.get_attribute("src")
            save(page, "Right", "Certain", comment="Right gets <b>nearer</b>.")
            assert "The search has all its answers." in page.inner_text("main")

        winner = search("out", SETTINGS).winner.id
        assert Clip(episodes=files().measurements(1).rollouts[winner].episodes).key in right
        assert "Right gets <b>nearer</b>." in files().state(1).members[winner].evaluation.feedback

        with rating_page() as address, tab(browser, PHONE) as page:
            start(page, address, "ada")
            assert page.locator("progress").get_attribute("value") == "1" and not scrolls_sideways(page)
            save(page, "Half", "Mostly", "Unsure")
            save(page, "Half", "Not at all", "Certain")
            assert "Nothing is left to rate" in page.inner_text("h1") and not scrolls_sideways(page)

    assert sorted((c.completion, c.naturalness) for c in api.ratings("out").candidates) == [(3, 1), (3, 4)]


@contextmanager
def served(search):
    """The page's address, and a function that restarts its app. The port is kept, or another test might take it."""
    with (
        closing(Videos(search.task.ref, Store.default())) as videos,
        server_for(app_for(search, videos, 20), 0) as server,
    ):

        def restart():
            server.app = app_for(search, videos, 20)

        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.port}", restart
        finally:
            server.shutdown()


@pytest.mark.slow
def test_back_after_a_restart_changes_only_the_clip_shown_and_an_unseen_clip_is_not_rated(search, monkeypatch):
    def ratings():
        return {f"/clips/{r.clips[0].key}.mp4": r.completion for r in Ledger.of(search.files).ratings()}

    def shown():
        return page.locator("video").get_attribute("src")

    monkeypatch.setattr(render, "frames", lambda *args, **options: [np.zeros((16, 16, 3), np.uint8)] * 4)
    with chromium() as browser, served(search) as (address, restart):
        page = browser.new_page()
        start(page, address, "ada")
        first = shown()
        save(page, "All", "Mostly", "Certain")
        second = shown()
        save(page, "Half", "Mostly", "Certain")
        restart()
        page.go_back()
        assert shown() == second and page.get_by_label("Half").is_checked()
        save(page, "None")
        assert ratings() == {first: 5, second: 1}

        page.route("**/clips/*", lambda route: route.abort())
        page.get_by_role("link", name="Skip").click()
        page.get_by_text("This clip did not load").wait_for()
        assert page.get_by_role("button", name="Save").is_disabled()
        page.unroute("**/clips/*")
        page.get_by_role("button", name="Try again").click()
        fourth = shown()

        page.route(f"{address}/", lambda route: route.fulfill(status=502, body="The tunnel is down."), times=1)
        save(page, "Most", "Mostly", "Certain", comment="Typed once.")
        page.go_back()
        assert page.get_by_label("Comment").input_value() == "Typed once."
        assert page.get_by_label("Most", exact=True).is_checked()
        save(page)
        assert ratings() == {first: 5, second: 1, fourth: 4}
