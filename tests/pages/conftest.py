import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@pytest.fixture
def show(browser):
    """Opens a page with no network, and fails the test if it asks for anything, errs, or overflows sideways."""
    context = browser.new_context(offline=True)
    complaints = []

    def open_page(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda asked: asked.url.startswith(("data:", path.as_uri())) or complaints.append(asked.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error))
        page.goto(path.as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    yield open_page
    context.close()
    assert complaints == []
