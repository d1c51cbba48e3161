"""What all views share: tabs, the stream, the token and the colours."""

import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from rainband.core.errors import CallError
from rainband.web import Dashboard
from tests.web.fake_jobs import FakeJob, FakeStoriesJob, story

pytestmark = pytest.mark.browser


def test_tabs_work_by_keyboard_and_follow_only_their_own_panels(show):
    page = show(FakeStoriesJob(), "#topology")
    expect(page.get_by_role("tabpanel", name="Topology")).to_contain_text("split")
    page.keyboard.press("Tab")
    with page.expect_request(re.compile(r"/api/events\?panels=posts,stories$")):
        page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tab", selected=True, name="Stories")).to_be_focused()
    expect(page.get_by_role("tabpanel")).to_contain_text("flood report 1")
    with page.expect_request(re.compile(r"/api/events\?panels=$")):
        page.keyboard.press("End")
    assert page.url.endswith("#topology")


def test_a_hidden_tab_drops_its_stream(show):
    job = FakeJob()
    page = show(job)
    expect(page.locator("#status")).to_have_text("Live")
    # A headless browser never hides a tab by itself.
    set_hidden = """value => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    with page.expect_event("requestfailed", lambda request: "/api/events" in request.url):
        page.evaluate(set_hidden, True)
    job.current.status = "paused"
    page.evaluate(set_hidden, False)
    expect(page.locator("#status")).to_have_text("Job paused")


def test_a_silent_connection_is_replaced(show):
    page = show(FakeJob(), has_fake_clock=True)
    expect(page.locator("#status")).to_have_text("Live")
    with page.expect_request("**/api/events*"):
        page.clock.fast_forward(16_000)
    expect(page.locator("#status")).to_have_text("Live")


@pytest.mark.usefixtures("servers")
def test_it_says_when_the_job_is_away_and_finds_the_next_one(visit):
    job = FakeJob()
    with Dashboard(job, port=0) as dashboard:
        page = visit(dashboard.address, refusals=True)
        status, notice = page.locator("#status"), page.locator("#notice")
        expect(status).to_have_text("Live")
        job.failure = CallError("The cluster does not answer.")
        expect(notice).to_contain_text("The job cannot be reached.")
        job.failure = None
        expect(notice).to_be_empty()
    expect(status).to_have_text("Unreachable")

    job = FakeStoriesJob()
    with Dashboard(job, port=urlsplit(dashboard.address).port):
        expect(page.locator(".card")).to_have_count(3)
        expect(status).to_have_text("Live")
        job.current.status = "ended"
    page.wait_for_event("requestfailed", lambda request: request.url.endswith("/api/panels"))
    expect(notice).to_have_text(re.compile(r"The job has ended\..* from \d\d:\d\d:\d\d"))
    expect(page.locator(".card")).to_have_count(3)


@pytest.mark.usefixtures("servers")
def test_held_lists_keep_nothing_of_the_run_before(visit):
    with Dashboard(FakeStoriesJob(), port=0) as dashboard:
        page = visit(dashboard.address, refusals=True)
        expect(page.locator("#status")).to_have_text("Live")
        page.keyboard.press("Tab")
        page.get_by_role("link", name="flood · report").focus()
        expect(page.locator(".card :focus-visible")).to_have_count(1)

    job = FakeStoriesJob()
    job.cards = [story("quake")]
    with Dashboard(job, port=urlsplit(dashboard.address).port):
        expect(page.locator(".card h3")).to_have_text(["quake · report"])


def test_a_new_run_behind_the_same_server_replaces_a_paused_page(show, monkeypatch):
    monkeypatch.setattr("rainband.web.poller._OVERVIEW_SECS", 0.1)
    page = show(job := FakeStoriesJob())
    expect(page.locator("#status")).to_have_text("Live")
    page.get_by_role("button", name="Pause").click()
    job.cards = [story("quake")]
    expect(page.get_by_text("Updates waiting")).to_be_visible()
    job.current.uptime_secs = 1
    expect(page.locator(".card h3")).to_have_text(["quake · report"])


def test_a_page_too_many_is_told_why(show, monkeypatch):
    monkeypatch.setattr("rainband.web.api.MAX_STREAMS", 0)
    page = show(FakeJob(), refusals=True)
    expect(page.locator("#notice")).to_contain_text("pages are open already")


@pytest.fixture
def board(monkeypatch):
    """A dashboard with a random token, which no earlier test can have left in the browser."""
    monkeypatch.delenv("RAINBAND_UI_TOKEN", raising=False)
    with Dashboard(FakeStoriesJob(), port=0) as board:
        yield board


def test_the_login_page_signs_in_a_reload_and_a_second_tab(board, window_for, visit):
    with window_for().new_page() as page:
        page.goto(board.login_page.as_uri(), wait_until="commit")
        expect(page.locator(".card")).to_have_count(3)
        assert page.url == board.address
        page.reload()
        expect(page.locator(".card")).to_have_count(3)
        assert not page.context.cookies()
    expect(visit(board.address, token=None).locator(".card")).to_have_count(3)


def test_without_the_token_it_only_asks_for_it_until_it_is_right(board, visit):
    page = visit(board.address, token=None, refusals=True)
    form = page.get_by_role("dialog")
    expect(field := form.get_by_label("Token")).to_be_focused()
    expect(form).to_contain_text(f"It is in {board.token_file}")
    page.keyboard.press("Escape")
    expect(page.get_by_role("tab")).to_have_count(0)
    field.fill("wrong")
    field.press("Enter")
    expect(form).to_contain_text("The last token was not accepted.")
    field.fill(f"{board.token_file.read_text()} ")
    field.press("Enter")
    expect(page.locator(".card")).to_have_count(3)


@pytest.mark.parametrize("is_same_tab", [True, False])
def test_a_page_that_asks_takes_the_token_from_a_link_in_any_tab(board, visit, is_same_tab):
    page = visit(board.address, token="that-of-the-last-run", refusals=True)
    expect(page.get_by_role("dialog")).to_contain_text("If the job has restarted")
    if is_same_tab:
        page.goto(board.url)
    else:
        visit(board.address, token=board.token)
    expect(page.locator(".card")).to_have_count(3)
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert "token" not in page.url


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)]
    linear = [part / 12.92 if part < 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_it_follows_the_system_s_colours_and_wish_for_stillness(show):
    page = show(FakeStoriesJob())
    expect(page.locator(".card")).to_have_count(3)
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        paper = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (paper > 0.5) == (scheme == "light")
        inks = page.locator(".card :is(p, a)").evaluate_all(
            "all => all.map(each => getComputedStyle(each).color)"
        )
        assert len(set(inks)) >= 3
        for ink in inks:
            darker, lighter = sorted([paper, luminance(ink)])
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5

    page.locator(".card .text").first.click()
    expect(page.locator("#story")).to_have_css("animation-name", "arrive")
    page.emulate_media(reduced_motion="reduce")
    expect(page.locator("#story")).to_have_css("animation-name", "none")
