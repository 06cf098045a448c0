from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from browser import LAPTOP, PHONE, chromium, on_screen, scrolls_sideways, tab
from finished_search import MARKUP, add_audit, add_physics, build, crowd

from rewardsmith.report.page import framed
from rewardsmith.report.write import write_report
from rewardsmith.store.cache import Store
from rewardsmith.tasks.video import render

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    workspace = build(folder / "a search", Store(folder / "cache"), video=True)
    add_audit(workspace, "idle_pays")
    add_physics(workspace)
    with pytest.MonkeyPatch.context() as patch:
        pictures = [np.full((64, 64, 3), level, np.uint8) for level in (0, 80, 160, 240)]
        patch.setattr(render, "frames", lambda *args, **options: pictures)
        write_report(workspace, Store(folder / "cache"))
    return (workspace.reports / "index.html").as_uri()


def mark(page, id):
    return page.locator("nav svg a", has_text=f"{id}:")


def shown(page):
    [view] = page.locator(".candidate:visible").all()
    return view


def test_the_first_screen_has_the_verdict_the_playing_video_and_the_reward_offline(browser, address):
    with tab(browser, offline=True) as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(address)
        page.wait_for_function("() => document.querySelector('video').currentTime > 0")
        assert page.locator("h1").inner_text() == "The reward teaches the task. It can be gamed."
        assert all(on_screen(page.locator(part)) for part in ("h1", "video", ".reward pre"))
        assert page.locator("h2").all_inner_texts() == [
            *("Family tree", "Learning curves", "EPIC map", "Audit", "Randomised physics", "Cost")
        ]
        assert [url for url in fetched if not url.startswith("data:")] == [address]


@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_click_in_the_tree_shows_that_candidate(browser, address, viewport):
    with tab(browser, viewport) as page:
        page.goto(address)
        assert "Won with the highest fitness, 0.90" in shown(page).inner_text()

        mark(page, "r2c2").click()
        view = shown(page)
        assert on_screen(view) and f"non_finite at line 3: r2c2 is at fault {MARKUP}" in view.inner_text()
        assert '{"r2c2"' in view.locator("mark").inner_text()
        assert view.locator(".diff").count() == 2
        view.locator("summary", has_text="propose").click()
        assert f"propose reply for r2c2 {MARKUP}" in view.inner_text()
        assert not scrolls_sideways(page)

        view.get_by_role("link", name="r1c1").first.click()
        assert "on fitness, 0.40 against 0.90" in shown(page).inner_text()
        assert shown(page).locator("polyline").count() == 7
        page.go_back()
        assert shown(page).get_attribute("id") == "r2c2"

        page.get_by_role("link", name="See the audit.").click()
        page.get_by_text("The episodes that show it").click()
        assert on_screen(page.locator(".finding")) and not scrolls_sideways(page)
        assert page.locator("script, img").count() == 0


def test_with_400_candidates_any_one_opens_and_only_that_one_is_laid_out(browser, tmp_path):
    store = Store(tmp_path / "cache")
    workspace = build(tmp_path, store, crowd(5, 80))
    write_report(workspace, store)
    assert (tmp_path / "index.html").stat().st_size < 3_000_000
    with tab(browser) as page:
        page.goto((tmp_path / "index.html").as_uri())
        mark(page, "r4c47").click()
        assert shown(page).get_attribute("id") == "r4c47" and on_screen(shown(page))
        page.locator('a.row[href="#r1c70"]').click()
        assert shown(page).get_attribute("id") == "r1c70" and on_screen(shown(page))


def test_its_links_work_in_a_frame_like_mlflows(browser, address):
    html = framed(Path(unquote(address.removeprefix("file://"))).read_text(encoding="utf-8"))
    with tab(browser) as page:
        page.set_content('<iframe sandbox="allow-scripts" width="1200" height="700"></iframe>')
        load = (
            "html => document.querySelector('iframe').src = URL.createObjectURL(new Blob([html], {type: 'text/html'}))"
        )
        page.evaluate(load, html)
        frame = page.frame_locator("iframe")
        mark(frame, "r1c2").click()
        assert "syntax at line 3" in shown(frame).inner_text()
