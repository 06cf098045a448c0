"""A real browser: the Chromium on PATH, driven by Playwright."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 720}


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need Chromium on PATH, which `make test` installs."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@contextmanager
def tab(browser, viewport=LAPTOP, **options):
    """A page that fails the test if it logs an error, breaks its content policy or opens a dialog."""
    complaints = []
    with browser.new_context(viewport=viewport, **options) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        yield page
    assert complaints == []


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def on_screen(locator):
    box, height = locator.bounding_box(), locator.page.viewport_size["height"]
    return box is not None and 0 <= box["y"] < height - 40
