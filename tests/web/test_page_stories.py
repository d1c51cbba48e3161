import re
import threading
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from rainband.apps.stories.views.panel_schema import Corroboration, PostsPanel, VerdictView
from rainband.core.errors import CallError
from rainband.engines.overview import SourceLag
from tests.web.fake_jobs import MARKUP, PHONE, FakeStoriesJob, judged, post, spills_sideways, story
from tests.web.monitors import NOON

pytestmark = pytest.mark.browser


@pytest.fixture
def room():
    return FakeStoriesJob()


def refuse(_):
    raise CallError("No answer came in time.")


def expect_ranking(page, *words):
    expect(page.locator(".card h3")).to_have_text([f"{word} · report" for word in words])


def open_story(page, word):
    page.get_by_role("link", name=f"{word} · report").click()
    expect(page.locator("#timeline li")).to_have_count(3)
    return page.get_by_role("dialog", name=f"{word} · report")


def test_it_warns_of_feeds_that_are_down_or_have_had_gaps(show, room):
    room.current.sources = [
        SourceLag("bluesky", 0, None, "live", gaps=2),
        SourceLag("rss", None, None, "live", gaps=0),
        SourceLag(MARKUP, 9, None, "reconnecting", gaps=0),
    ]
    page = show(room, **PHONE)
    expect(warning := page.locator("#feed-warning")).to_be_visible()
    expect(warning).to_have_text(
        "Posts may be missing. bluesky has had 2 gaps that could not be filled. "
        f"{MARKUP} is reconnecting."
    )
    assert not spills_sideways(page)
    room.current.sources = [SourceLag("rss", None, None, "live", gaps=0)]
    expect(warning).to_be_hidden()


def test_a_card_tells_its_story(show, room):
    burst = Corroboration("Great Flood", "https://wiki.invalid/Flood", 9, 4, NOON)
    feeds = ("bluesky", "mastodon")
    room.cards[0] = story("flood", size=1234, is_alerted=True, corroboration=burst, feeds=feeds)
    page = show(room)

    expect_ranking(page, "flood", "strike", "comet")
    flood, strike, _ = page.locator(".card").all()
    for words in ("flood report 1", "flood-witness-1", "1 May 2024", "1,234 posts", "3 authors"):
        expect(flood).to_contain_text(words)
    expect(flood).to_contain_text("2 h old quiet for 2 h")
    expect(flood.locator(".mark:visible")).to_contain_text(["Alert", "Wikipedia", *feeds])
    expect(strike.locator(".mark:visible")).to_have_text(["bluesky"])
    links = flood.locator("a[rel='noopener noreferrer']")
    assert [link.get_attribute("href") for link in links.all()] == [burst.link, post("flood").link]
    assert flood.locator(".sparkline .line").bounding_box()["width"] > 100


def test_it_starts_empty_and_fills(show, room):
    answer, compiled = room.answers["stories"], threading.Event()
    room.answers["stories"] = lambda question: compiled.wait(60) and answer(question)
    room.cards, room.latest = [], PostsPanel(0, 0, [], 0, [])
    page = show(room)
    expect(page.locator("#status")).to_have_text("Starting")
    expect(page.get_by_text("Waiting for the job", exact=True)).to_be_visible()
    expect(page.get_by_text("Posts appear here")).to_be_visible()

    compiled.set()
    expect(page.get_by_text("No stories yet")).to_be_visible()
    expect(page.locator("#status")).to_have_text("Live")

    room.now, room.cards = None, [story("flood", [post("flood", time=None, author=None)])]
    room.publish(room.cards[0].first_post)
    expect_ranking(page, "flood")
    expect(page.get_by_role("meter", name="Novelty")).to_have_text("0.90")
    expect(page.get_by_text("First story")).to_be_visible()
    expect(page.locator("#latest dt").first).to_have_text("post so far")
    expect(page.locator(".empty:visible")).to_have_count(0)
    page.locator(".card .text").click()
    expect(page.locator("#timeline li")).to_have_count(1)
    for nonsense in ("NaN", "null", "1970"):
        expect(page.locator("body")).not_to_contain_text(nonsense)


def test_a_job_that_falls_silent_at_its_first_posts_is_starting(show, room):
    page, compiled = show(room, refusals=True), threading.Event()
    expect(page.locator("#status")).to_have_text("Live")
    answer = room.answers["posts"]
    room.answers["posts"] = lambda question: compiled.wait(60) and answer(question)
    expect(page.locator("#status")).to_have_text("Starting")
    expect(page.locator("#no-posts")).to_contain_text("once the job is ready")
    compiled.set()
    expect(page.locator("#status")).to_have_text("Live")
    expect(page.locator("[data-post]")).to_have_count(3)


def test_a_card_has_its_typical_post_if_that_differs_and_keeps_its_height(show, room):
    did = "did:plc:abcdefghijklmnopqrstuvwx"
    room.cards[1] = story("strike", [post("strike", author=did, text="long " * 99)])
    room.cards[2] = story("comet", [post("comet", n, text=f"{n} long " * 99) for n in (1, 2)])
    page = show(room)
    expect(page.locator(".typical:visible")).to_contain_text(["Typical flood report 3", "2 long"])
    assert len({card.bounding_box()["height"] for card in page.locator(".card").all()}) == 1
    expect(page.get_by_title(did)).to_have_text("did:plc:abcdef…")

    room.announce_deletion(id="at://flood/3")
    expect(page.locator(".typical:visible")).to_have_count(1)
    assert "flood report 3" not in page.content()


def test_panels_that_keep_failing_say_so_and_lose_their_posts_until_they_recover(show, room):
    page, answers = show(room, refusals=True), dict(room.answers)
    expect(page.locator("[data-post]")).to_have_count(3)
    page.keyboard.press("p")
    open_story(page, "flood")

    room.answers["posts"] = refuse
    expect(page.locator("#no-posts")).to_have_text("Not being updatedNo answer came in time.")
    expect(page.locator("#status")).to_have_text("Not updating")
    room.cards = room.cards[:2]
    expect_ranking(page, "flood", "strike")

    room.answers["stories"] = refuse
    expect(page.locator("#notice")).to_contain_text("“Posts” and “Stories” are not being updated.")
    expect(page.locator("#no-cards")).to_contain_text("No answer came in time.")
    expect(page.locator("#no-story")).to_contain_text("Not being updated")
    assert "flood report" not in page.content()

    room.answers.update(answers)
    expect(page.locator("#status")).to_have_text("Live")
    expect_ranking(page, "flood", "strike")
    expect(page.locator("[data-post]")).to_have_count(3)
    expect(page.locator("#timeline li")).to_have_count(3)


def test_a_search_stays_fresh_and_gives_the_ranking_back(show, room):
    page = show(room, has_fake_clock=True)
    expect_ranking(page, "flood", "strike", "comet")
    page.keyboard.press("/")
    page.keyboard.type("pike")
    expect(page.get_by_text("No story matches")).to_be_visible()

    room.cards = [*room.cards, story("spike")]
    page.clock.fast_forward(2000)
    expect_ranking(page, "spike")
    page.keyboard.press("Escape")
    expect_ranking(page, "flood", "strike", "comet", "spike")


def test_what_is_demoted_can_be_listed_with_its_kind_and_reason(show, room):
    reason = "Most of its posts follow one template."
    room.cards[1:] = [story("coins", kind="automated", reason=reason), story("tea", kind="chatter")]
    page = show(room)
    expect_ranking(page, "flood")
    kinds = page.get_by_label("Kind of story")
    kinds.select_option("All kinds")
    expect_ranking(page, "flood", "coins", "tea")
    expect(page.locator(".card .kind:visible")).to_have_text(["Automated", "Chatter"])

    kinds.select_option("Automated")
    expect(page.locator(".card .reason")).to_have_text([reason])
    sheet = open_story(page, "coins")
    for words in (reason, "Automated"):
        expect(sheet.get_by_text(words)).to_be_visible()
    page.keyboard.press("Escape")

    page.get_by_role("searchbox").fill("tea")
    expect(page.get_by_text("No story matches")).to_be_visible()
    kinds.select_option("News first")
    expect_ranking(page, "tea")
    page.get_by_role("searchbox").fill("")
    expect_ranking(page, "flood")
    kinds.select_option("Calendar")
    expect(page.get_by_text("No stories of this kind")).to_be_visible()


def test_an_answers_note_is_in_view_however_long_the_list(show, room):
    room.cards, room.note = [story(f"word{number}") for number in range(30)], "9 were left out."
    page = show(room)
    note = page.get_by_text(room.note).locator("visible=true")
    expect(note).to_be_in_viewport()
    room.cards = []
    expect_ranking(page)
    expect(note).to_be_in_viewport()
    room.cards, room.note = [story("flood")], None
    expect_ranking(page, "flood")
    expect(note).to_have_count(0)


def test_a_date_has_its_year_unless_that_is_this_one(show, room):
    times = [(2014, 1, 5, 9), (2016, 2, 6, 10), (2016, 3, 7, 11)]
    posts = [post("flood", n, time=datetime(*at, tzinfo=UTC)) for n, at in enumerate(times)]
    room.now = datetime(2014, 1, 9, tzinfo=UTC)
    room.cards = [story("flood", posts, curve=[(posts[0].time, 1)])]
    room.latest = PostsPanel(3, 0, list(map(judged, posts)), 0, [])
    page = show(room, has_fake_clock=True, locale="en-GB")  # A window with a clock of its own.
    page.clock.set_fixed_time(datetime(2016, 3, 7, 12, tzinfo=UTC))
    page.reload()
    sheet = open_story(page, "flood")
    dates = ["5 Jan 2014, 09:00", "6 Feb, 10:00", "11:00:00"]
    expect(sheet.locator("time")).to_have_text(dates)
    expect(page.locator("#feed time")).to_have_text(dates)
    expect(page.locator(".card time")).to_have_text(dates[0])
    expect(sheet.locator("#story-chart")).to_contain_text("7 Jan 2014")


def test_a_search_that_fails_says_why(show, room):
    page = show(room, refusals=True)
    expect_ranking(page, "flood", "strike", "comet")

    room.answers["stories"] = refuse
    page.get_by_role("searchbox").fill("comet")
    expect(page.locator("#no-cards")).to_contain_text("No answer came in time.")
    expect_ranking(page)


def test_a_timeline_has_an_address_and_says_when_its_story_is_gone(show, room):
    page = show(room, has_fake_clock=True)
    sheet = open_story(page, "strike")
    expect(sheet.locator("#timeline .text")).to_have_text([f"strike report {n}" for n in (1, 2, 3)])
    sheet.get_by_role("slider").press("Home")
    expect(sheet.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", "1 May 2024, 12:01:00: Posts 1"
    )
    sheet.get_by_role("slider").press("End")  # Only an hour of the three of silence is drawn.
    expect(sheet.get_by_role("slider")).to_have_attribute(
        "aria-valuetext", "1 May 2024, 13:03:00: Posts 3"
    )
    page.go_back()
    expect(sheet).to_be_hidden()
    page.go_forward()
    page.reload()
    expect(sheet).to_contain_text("strike report 3")

    room.cards = []
    page.clock.fast_forward(2000)
    expect(page.get_by_text("This story is gone")).to_be_visible()
    expect(page.locator("body")).not_to_contain_text("strike report 3")


def test_pausing_holds_the_stories_and_the_feed(show, room):
    page = show(room)
    expect_ranking(page, "flood", "strike", "comet")
    expect(page.locator("[data-post]")).to_have_count(3)
    page.keyboard.press("p")

    room.cards = [story("quake"), story("flood", size=50)]
    room.publish(post("quake"))
    expect(page.locator(".held:visible")).to_have_text(["Updates waiting"] * 2)
    expect_ranking(page, "flood", "strike", "comet")
    expect(page.locator(".card").first).to_contain_text("3 posts")
    expect(page.locator("[data-post]")).to_have_count(3)

    page.get_by_role("button", name="Resume").click()
    expect_ranking(page, "quake", "flood")
    expect(page.locator("[data-post]").first).to_contain_text("quake report 1")
    expect(page.locator(".held:visible")).to_have_count(0)


def test_the_order_holds_under_the_pointer_but_not_for_ever(show, room):
    page = show(room, has_fake_clock=True)
    page.locator(".card").first.hover()
    room.cards = [story("comet", size=50), story("flood")]
    expect(page.locator(".card").last).to_contain_text("50 posts")
    expect_ranking(page, "flood", "strike", "comet")
    expect(page.locator("#cards-note")).to_have_text("Updates waiting")
    page.mouse.move(0, 0)
    expect_ranking(page, "comet", "flood")

    page.locator(".card").first.hover()
    room.cards = [story("quake")]
    expect(page.locator("#cards-note")).to_have_text("Updates waiting")
    page.clock.fast_forward(61_000)
    expect_ranking(page, "quake")


def test_the_keyboard_keeps_its_place(show, room):
    page = show(room)
    expect_ranking(page, "flood", "strike", "comet")
    for key in "jjjk":
        page.keyboard.press(key)
    strike = page.get_by_role("link", name="strike · report")
    expect(strike).to_be_focused()
    expect(page.locator(".card").nth(1)).to_have_css("outline-style", "solid")

    room.cards = [story("strike", size=50), story("flood")]
    expect(page.locator(".card").nth(1)).to_contain_text("50 posts")
    page.keyboard.press("Enter")
    expect(page.locator("#timeline li")).to_have_count(3)
    page.keyboard.press("Escape")
    expect(page.locator("#story")).to_be_hidden()
    expect(strike).to_be_focused()

    page.get_by_role("button", name="Skip to the latest posts").press("Enter")
    expect(page.get_by_role("group", name="Posts, newest first")).to_be_focused()
    expect_ranking(page, "strike", "flood")


def test_deleted_posts_leave_a_paused_search_its_timeline_and_the_feed(show, room):
    page = show(room)
    page.get_by_role("searchbox").fill("flood")
    expect_ranking(page, "flood")
    page.get_by_role("button", name="Pause").click()
    open_story(page, "flood")

    room.announce_deletion(id="at://flood/1")
    expect(page.locator("#timeline .text")).to_have_text(["flood report 2", "flood report 3"])
    expect(page.locator(".card")).to_contain_text("flood report 3Typical post")
    for trace in ("flood report 1", "flood-witness-1", "posts.invalid/flood/1"):
        assert trace not in page.content()

    room.announce_deletion(author="flood-witness-3")
    expect(page.get_by_text("This story is gone")).to_be_visible()
    assert "flood report" not in page.content()

    page.keyboard.press("Escape")
    page.get_by_role("button", name="Resume").click()
    page.get_by_role("searchbox").fill("")
    expect_ranking(page, "strike", "comet")
    assert "flood report" not in page.content()


def test_a_paused_title_loses_the_words_of_deleted_posts(show, room):
    posts = [post("flood", 1, text="flood report from Orrin"), post("flood", 2), post("flood", 3)]
    room.cards = [
        story("flood", posts, key_words=("flood", "Orrin", "report")),
        story("strike", key_words=("strike", "unseen", "docks")),
        story("comet", key_words=("comet", "unranked")),
    ]
    page = show(room)
    titles = page.locator(".card h3")
    expect(titles).to_have_count(3)
    page.keyboard.press("p")

    room.cards = [room.cards[0], story("strike", key_words=("docks", "strike", "later"))]
    expect(page.locator("#cards-note")).to_have_text("Updates waiting")
    expect(titles.last).to_have_text("comet · unranked")
    room.announce_deletion(id="at://flood/1")
    expect(titles).to_have_text(["flood · report", "strike · docks", "comet"])


def test_an_author_may_post_again_after_deleting_everything(show, room):
    page = show(room)
    expect(page.locator("[data-post]")).to_have_count(3)
    room.announce_deletion(author="flood-witness-1")
    again = post("quake", room.latest.count, author="flood-witness-1")
    room.publish(again)
    room.cards = [story("quake", [again])]
    expect_ranking(page, "quake")
    expect(page.locator("#feed .text")).to_have_text(
        [again.text, "strike report 1", "comet report 1"]
    )


@pytest.mark.parametrize("can_answer", [True, False])
def test_what_was_kept_goes_when_deletions_were_missed(show, room, can_answer):
    page = show(room, refusals=True)
    expect(page.locator("[data-post]")).to_have_count(3)
    page.keyboard.press("p")
    open_story(page, "flood")

    if can_answer:
        room.cards = [story("flood", [post("flood", 2), post("flood", 3)], id="at://flood/1")]
    else:
        page.route("**/api/panels/*", lambda route: route.abort())
    room.latest = PostsPanel(9, 0, [judged(post("flood", 3))], deletions=500, deleted=[])
    for trace in ("flood report 1", "strike", "comet"):
        expect(page.locator("body")).not_to_contain_text(trace)
    expect(page.locator("[data-post]")).to_have_count(1)
    expect(page.locator("#timeline li")).to_have_count(2 if can_answer else 0)


def test_no_post_is_kept_under_another_view(show, room):
    page = show(room)
    expect_ranking(page, "flood", "strike", "comet")
    page.get_by_role("tab", name="Topology").click()
    expect(page.locator("body")).not_to_contain_text("flood")
    page.go_back()
    expect_ranking(page, "flood", "strike", "comet")


def test_hostile_posts_stay_text_and_fit_a_phone(show, room):
    text = f"{MARKUP} \u202e{'w' * 400}"
    links = ["javascript:alert(3)", " javascript:alert(4)//https://", "data:text/html,x", "//x"]
    posts = [
        post("x", number, id=f"{MARKUP}#%{number}", text=text, author=text, feed=text, link=link)
        for number, link in enumerate(links)
    ]
    burst = Corroboration(text, links[0], 9, 4, NOON)
    marks = {"corroboration": burst, "feeds": (text,), "is_alerted": True}
    room.cards, room.note = [story(text, posts, reason=text, **marks)], text
    room.latest = PostsPanel(4, 1, list(map(judged, posts)), 0, [])
    page = show(room, **PHONE)

    expect(page.locator(".text")).to_have_text([text] * 5)
    assert not spills_sideways(page)
    page.locator(".card h3 a").tap()
    expect(page.locator("#timeline .text")).to_have_text([text] * 4)
    assert not spills_sideways(page)
    expect(page.locator(":is(main, dialog) :is(img, script)")).to_have_count(0)
    expect(page.locator("a[href]:not([href^='#stories/'])")).to_have_count(0)


def test_a_phone_jumps_past_many_stories_to_the_feed(show, room):
    room.cards = [story(f"word{number} " * 9) for number in range(30)]
    page = show(room, **PHONE)
    expect(page.locator(".card")).to_have_count(30)
    page.get_by_role("button", name="Skip to the latest posts").tap()
    page.evaluate("new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))")
    expect(page.locator("[data-post]").first).to_be_in_viewport()


def test_the_feed_holds_under_the_pointer_and_scrolls_to_its_oldest_post(show, room):
    room.latest = PostsPanel(40, 0, [judged(post("x", number)) for number in range(40)], 0, [])
    page = show(room)
    page.locator("[data-post]").first.hover()
    room.publish(post("quake"))
    expect(page.locator("#feed-note")).to_have_text("Updates waiting")
    assert page.locator("[data-post]").count() < 15
    expect(page.locator("[data-post]").last).not_to_be_in_viewport()
    page.mouse.wheel(0, 100)
    expect(page.locator("[data-post]")).to_have_count(40)
    page.mouse.wheel(0, 10_000)
    expect(page.get_by_text("x report 39")).to_be_in_viewport()


def test_an_entry_of_the_feed_passes_to_a_new_post_with_no_trace_of_the_old(show, room):
    room.cards, room.latest = (
        [],
        PostsPanel(1, 0, [judged(post("old", author="did:plc:old"))], 0, []),
    )
    page = show(room)
    entry = page.wait_for_selector("[data-post]")
    bare = post("new", time=None, author=None, link=None, feed=None)
    room.latest = PostsPanel(
        2, 0, [VerdictView(bare, 0.25, False, story="at://other/1", event="e#1")], 0, []
    )
    expect(page.get_by_role("meter")).to_have_text("0.25")
    assert entry.inner_text().split() == ["0.25", "new", "report", "1", "Story"]
    assert entry.query_selector("a[href]").get_attribute("href") == "#stories/e%231"
    assert not re.search(r"old|bluesky|12:01", entry.evaluate("entry => entry.outerHTML"))


def test_the_time_of_the_list_names_the_readers_zone(show, room):
    page = show(room, timezone_id="Europe/Berlin")
    expect(page.locator("#stream-time")).to_have_text(re.compile(r"2024, \d\d:\d\d CEST$"))
