"""A real search that waits for a person, answered through the command's own page."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from browser import PHONE, chromium, scrolls_sideways, tab
from tiny import JUDGE, files, search

from rewardsmith import api
from rewardsmith.errors import WaitingForReplies
from rewardsmith.records.ratings import Clip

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
