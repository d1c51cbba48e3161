"""The Stories view and the report, on the real detector. All posts are made up."""

import csv
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import islice, product

import pytest
from playwright.sync_api import expect

from tests.brokers import free_port, is_listening, send_posts, wait_until
from tests.web.monitors import running

pytestmark = pytest.mark.browser

COMPILING_MS = 400_000
"""The first run on a machine compiles the detector."""

BARGE = (
    "Barge hits Orrin bridge by the R&amp;D &lt;b&gt;lab&lt;/b&gt;, says \u2066harbour\u2069 master"
)
STORIES = {
    "Runaway ox blocks Kilnside tram line": 8,
    "Fox found in ballot box at Vessany town hall": 14,
    "Günaydın Marlock, köprü trafiğe kapandı": 9,
    "Mayor\u2019s yacht sinks off U.S. naval base, 1,200 watch": 10,
    "マーロック動物園からキリンが脱走しました": 11,
}


def tweets():
    """Two years of them. The last story has 60 authors in 50 minutes, after a stray post."""
    words = map("".join, product("bdgklmnprt", "aeiou", "bdgklmnprt", "ao"))

    def reworded(text):
        """Mere copies would be demoted as automated."""
        return " ".join([text, *islice(words, 4)])

    for day, (text, authors) in enumerate(STORIES.items()):
        start = datetime(2014, 3, 1 + day, 9, tzinfo=UTC)
        yield from ((start + timedelta(minutes=n), reworded(text)) for n in range(authors))
    start = datetime(2016, 5, 4, 12, tzinfo=UTC)
    yield start - timedelta(hours=5), reworded(BARGE)
    for n in range(60):
        yield start + timedelta(seconds=50 * n), reworded(BARGE) + " pelican" * (n == 45)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tweets")
    with (folder / "tweets.csv").open("w", newline="", encoding="utf-8") as file:
        rows = ((time.isoformat(), text, f"u{n}") for n, (time, text) in enumerate(tweets()))
        csv.writer(file).writerows([("time", "text", "author"), *rows])
    return folder


@pytest.fixture(scope="module")
def address(folder):
    with running("stories", "tweets.csv", "--serve", "--report=r.html", folder=folder) as address:
        yield address


@pytest.fixture
def page(address, visit):
    page = visit(address, refusals=True)
    page.locator("#status[data-status=complete]").wait_for(timeout=COMPILING_MS)
    return page


def search(page, words):
    """Returns the cards, once they are those of the answer."""
    page.get_by_role("searchbox").fill("nothing-has-this")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No story matches")).to_be_visible()
    page.get_by_role("searchbox").fill(words)
    page.keyboard.press("Enter")
    return page.locator(".card")


def test_a_file_ends_with_its_final_ranking(page):
    assert page.locator(".card").count() == len(STORIES) + 1
    expect(page.locator(".card .reason").first).to_contain_text("It drew")


def test_text_reads_as_it_was_written(page):
    card = search(page, "R&D")
    expect(card.locator(".text")).to_contain_text("by the R&D <b>lab</b>, says")
    expect(page.locator("#feed .text").first).to_contain_text("R&D <b>lab</b>")


def test_a_timeline_agrees_with_its_card_and_counts_its_best_hour(page):
    card = search(page, "barge lab")
    expect(card.locator("time")).to_contain_text("4 May 2016")
    card.locator(".text").click()
    first = page.locator("#timeline li").first
    expect(first).to_contain_text("First post")
    for part in (".text", ".author", "time"):
        expect(first.locator(part)).to_have_text(card.locator(part).text_content())
    expect(page.locator("#story-growth")).to_have_text("60")
    expect(page.locator("#story-reason")).to_have_text(card.locator(".reason").text_content())


def test_a_late_post_leads_to_its_story_or_the_search_says_why_not(page):
    page.locator("#feed-frame").evaluate("frame => frame.scrollTo(0, 100)")
    late = page.locator("[data-post]", has_text="pelican")
    page.get_by_role("searchbox").fill("pelican")
    expect(page.locator("#ranking")).to_contain_text("Matching stories")
    expect(page.locator("#ranking .scroller")).to_contain_text(re.compile("Barge|sample"))
    late.get_by_role("link", name="Story").click()
    expect(page.locator("#timeline li").first).to_contain_text("Barge hits")


def test_a_story_is_found_by_its_own_title(page):
    cards = page.locator(".card").all()
    titles = {c.get_attribute("data-story"): c.locator("h3").text_content() for c in cards}
    assert any("günaydın" in title.lower() for title in titles.values())
    for story, title in titles.items():
        expect(search(page, title).first).to_have_attribute("data-story", story)


def test_a_search_is_folded_and_has_whole_words_first(page):
    for words, found in {"günaydin": "köprü", "MAYOR'S": "yacht", "ox": "Runaway ox"}.items():
        expect(search(page, words).first).to_contain_text(found)


def test_a_japanese_title_has_whole_words(page):
    expect(search(page, "キリン").locator("h3")).to_contain_text(re.compile("マーロック|キリン"))


def test_the_report_reads_as_the_page_does(page, folder, visit):
    reasons = page.locator(".card .reason").all_text_contents()
    wait_until((folder / "r.html").exists)
    report = visit((folder / "r.html").as_uri(), token=None).locator("body")
    expect(report).to_contain_text("by the R&D <b>lab</b>, says harbour master")
    expect(report).not_to_contain_text("\ufffd")
    expect(report).to_contain_text(re.compile(".*".join(map(re.escape, reasons)), re.DOTALL))


@contextmanager
def listening(visit, folder):
    """Gives the page of a live job, and a function that sends the job a record."""
    port = free_port()

    def send(**fields):
        send_posts(port, fields).raise_for_status()

    with running("stories", f"listen:{port}", "--state=state", folder=folder) as address:
        page = visit(address, refusals=True)
        expect(page.locator("#status")).to_have_text("Live", timeout=COMPILING_MS)
        wait_until(lambda: is_listening(port))
        yield page, send
        page.close()


def test_a_live_job_follows_the_clock_obeys_deletions_and_restarts(visit, tmp_path):
    with listening(visit, tmp_path) as (page, send):
        expect(page.get_by_text("No stories yet")).to_be_visible()
        long_ago = (datetime.now(UTC) - timedelta(days=12)).isoformat()
        for n, author in enumerate(["ana", "ben", "pelican", "pelican", "cy"]):
            send(id=f"b{n}", author=author, text=f"Barge hits Orrin bridge, says {author}")
        for n in range(5):
            send(id=f"z{n}", author=f"v{n}", text=f"Giraffes escape from zoo {n}", time=long_ago)
        expect(page.locator("#post-count")).to_have_text("10", timeout=COMPILING_MS)
        barge = page.locator(".card").first
        expect(barge).to_contain_text("5 posts 4 authors")
        expect(barge.locator(".ages")).to_have_text(re.compile(r"^([2-9]|\d\d) s old active now"))

        page.get_by_role("button", name="Pause").click()
        barge.locator(".text").click()
        expect(page.locator("#story-title")).to_contain_text("pelican")
        expect(barge.locator("h3")).to_contain_text("pelican")
        send(author="pelican", deleted=True)
        expect(page.locator("#timeline .author")).to_have_text(["ana", "ben", "cy"])
        expect(page.locator("body")).not_to_contain_text("pelican")
        assert "pelican" not in page.content()

        page.keyboard.press("Escape")
        page.get_by_role("button", name="Resume").click()
        send(id="again", author="pelican", text="Back with a clean slate")
        expect(page.locator("[data-post=again]").get_by_text("First story")).to_be_visible()

    with listening(visit, tmp_path) as (page, send):
        expect(page.locator("#latest .figures")).to_contain_text("posts so far11")
        expect(page.locator("#no-posts")).to_contain_text("before a restart")
        expect(page.locator(".card").first).to_contain_text("Barge hits")
