"""A real browser, and dashboards for it to visit."""

from contextlib import ExitStack
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from rainband.web import Dashboard
from servers.chromium import launch as launch_chromium
from tests.web.monitors import TOKEN, running

TIMEOUT_MS = 60_000


@pytest.fixture(scope="session")
def chromium():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="session")
def window_for(chromium):
    """Opening a window costs more than most tests, so tests with equal options share one."""
    windows = {}

    def find(*, has_fake_clock=False, **options):
        if (key := repr((has_fake_clock, options))) not in windows:
            window = windows[key] = chromium.new_context(**{"timezone_id": "UTC", **options})
            window.set_default_timeout(TIMEOUT_MS)
            if has_fake_clock:
                window.clock.install()
            window.new_page()  # It would close with its last tab.
        return windows[key]

    return find


@pytest.fixture
def visit(window_for):
    """Opens a page. The test fails if it logs an error, or asks another origin for anything."""
    pages, faults = [], []

    def open_page(address, fragment="", *, token=TOKEN, refusals=False, **options):
        """With `refusals`, the browser may log that requests failed."""

        def note_message(message):
            is_refusal = message.text.startswith("Failed to load resource")
            if message.type in ("error", "warning") and not (refusals and is_refusal):
                faults.append(message.text)

        pages.append(page := window_for(**options).new_page())
        page.on("console", note_message)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "request", lambda request: request.url.startswith(address) or faults.append(request)
        )
        if token:
            fragment += f"{'&' if fragment else '#'}token={quote(token, safe='')}"
        page.goto(address + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture
def servers(monkeypatch):
    """List this fixture before `visit`, so that pages close before their servers."""
    monkeypatch.setenv("RAINBAND_UI_TOKEN", TOKEN)
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def show(servers, visit):
    """Opens the dashboard of a monitor."""

    def open_page(monitor, fragment="", **options):
        return visit(servers.enter_context(Dashboard(monitor, port=0)).address, fragment, **options)

    return open_page


@pytest.fixture
def launch(servers, visit, tmp_path):
    """Starts the real command, and opens its dashboard."""

    def open_page(*args, fragment="", **options):
        return visit(servers.enter_context(running(*args, folder=tmp_path)), fragment, **options)

    return open_page
