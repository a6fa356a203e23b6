import pytest
from playwright.sync_api import expect

from tests.console.support import chromium

PATIENCE_MS = 30_000


@pytest.fixture(scope="module")
def browser():
    """Not for longer: while it lives, Playwright's event loop keeps asynchronous tests from running."""
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """The test fails if the page throws, breaks its security policy or asks another machine for anything."""
    faults = []
    with browser.new_context(viewport={"width": 1360, "height": 900}, reduced_motion="reduce") as context:
        opened = context.new_page()
        opened.on("pageerror", faults.append)
        opened.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield opened
    assert not faults
