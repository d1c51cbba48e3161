"""The stories flow on feeds: what the dashboard gets, deletions, and corroboration."""

import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from rainband import CallError, Flow, Job
from rainband.apps.stories import Deletion, Post, StoryDetector
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.job import make_flow
from rainband.apps.stories.options import FeedOptions, StoriesOptions
from rainband.apps.stories.sources import read_live
from rainband.connectors import write_list
from rainband.connectors.feeds import Edit
from rainband.connectors.posts.post import RecordBatch
from rainband.testing import FlowDriver
from servers.feeds.website import Website, item, rss
from tests.apps.stories.streams import WORDS, at, chatter
from tests.engines.support import running, wait_until

POSTS = demo_posts()
END = POSTS[-1].time
CLOCK = SimpleNamespace()


@pytest.fixture(autouse=True)
def clock_at_the_latest_post(monkeypatch):
    monkeypatch.setattr("rainband.apps.stories.views.dashboard.time", CLOCK)


class StoriesDriver(FlowDriver):
    def __init__(self, *, is_live=True, tasks=1):
        live = FeedOptions(feeds=["bluesky"], corroborate="wikipedia") if is_live else FeedOptions()
        sources = ["files", "pipes", "feeds", *["edits"] * is_live]
        flow = make_flow(StoriesOptions(live=live, serves=True))
        super().__init__(flow, feed={name: [] for name in sources}, tasks=tasks)
        for name in ("files", "pipes") if is_live else ():
            self.end(name)
        self._source = "feeds" if is_live else "files"

    def post(self, *events):
        CLOCK.time = (events[-1].time or END).timestamp
        self.feed(self._source, [RecordBatch(list(events))])
        self.settle()

    def edit(self, title, time, editors="abcab"):
        link = f"https://en.wikipedia.org/wiki/{title}"
        self.feed("edits", [[Edit(title, "enwiki", each, time, link) for each in editors]])
        self.settle()

    def cards(self, **query):
        return self.panel("stories", json.dumps(query))["stories"]

    def card(self, word):
        return next(card for card in self.cards(search=word) if word in card["key_words"])

    def leading_words(self):
        return set(self.cards()[0]["key_words"])

    def everything(self):
        timelines = [self.cards(story=card["id"]) for card in self.cards()]
        return json.dumps([timelines, self.cards(), self.panel("posts")["posts"]])


@pytest.fixture
def driver():
    (driver := StoriesDriver()).post(*POSTS)
    return driver


def test_the_cards_match_the_detectors_stories_however_often_they_are_queried():
    driver, detector = StoriesDriver(is_live=False), StoryDetector()
    for begin in range(0, len(POSTS), 150):
        driver.post(*POSTS[begin : begin + 150])
        driver.cards()
    detector.process(POSTS)
    cards = driver.cards()
    assert [(c["id"], c["size"], c["authors"], c["score"]) for c in cards] == [
        (s.id, s.size, s.authors, s.score) for s in detector.top(30, kind="news")
    ]
    for story in detector.top(5):
        (card,) = driver.cards(story=story.id)
        timeline = [(each["size"], each["post"]["id"]) for each in card["timeline"]]
        assert timeline == [(size, post.id) for size, post in story.timeline]
        assert card["curve"][-1][1] == story.size
        assert card["is_alerted"]


def test_a_live_panel_ranks_a_breaking_story_above_a_larger_old_one():
    driver = StoriesDriver()
    for word in ("barge", "quell", "giraffes"):
        began = next(post.time for post in POSTS if word in post.text.lower())
        driver.post(*(post for post in POSTS if post.time < began + timedelta(minutes=30)))
        assert word in driver.leading_words()
    assert driver.card("barge")["growth"] > driver.card("giraffes")["growth"]


def test_a_small_story_reaches_the_panel_after_thousands_of_larger_ones():
    driver = StoriesDriver()
    words = [post.text for post in chatter(30_000, words=3000) if len(post.text) > 70][:3100]
    old = [Post(f"{n}-{k}", text, at(0), f"a{k}") for n, text in enumerate(words) for k in range(6)]
    driver.post(*old)
    texts = ["Zeppelin crash in Quay square", "huge zeppelin crash on Quay", "Quay zeppelin fire!"]
    driver.post(*(Post(f"new{n}", text, at(9000), f"b{n}") for n, text in enumerate(texts)))
    driver.post(*(Post(f"pad{n}", "", at(9000)) for n in range(64)))
    assert "zeppelin" in driver.leading_words()


def test_a_search_finds_words_and_authors_in_any_case(driver):
    assert "giraffes" in driver.cards(search="MARLOCK tram")[0]["key_words"]
    author = driver.card("barge")["first_post"]["author"]
    assert driver.card("barge")["id"] in [card["id"] for card in driver.cards(search=author)]
    assert driver.cards(search="marlock barge") == driver.cards(story="none") == []
    with pytest.raises(CallError, match="200"):
        driver.cards(search="x" * 201)


def test_a_search_puts_whole_words_first_and_joins_no_two_words():
    texts = ["boxing gloves for ducks", "an ox in the R&D lab"]
    posts = [Post(f"{n}-{k}", text, at(k)) for n, text in enumerate(texts) for k in range(9 - n)]
    (driver := StoriesDriver(is_live=False)).post(*posts)
    assert [card["id"] for card in driver.cards()] == ["0-0", "1-0"]
    assert [card["id"] for card in driver.cards(search="OX")] == ["1-0", "0-0"]
    assert [card["id"] for card in driver.cards(search="r&d")] == ["1-0"]


def test_the_feed_has_the_latest_posts_newest_first(driver):
    latest = driver.panel("posts")
    assert [each["post"]["id"] for each in latest["posts"]] == [p.id for p in POSTS[:-41:-1]]
    assert (latest["count"], latest["alerts"]) == (len(POSTS), len(driver.rows("show-alerts")))


def test_no_post_is_too_large_for_the_answers():
    huge, texts = "🌊" * 300_000, ["tornado hits plaza roof", "tornado hits plaza roof downtown"]
    posts = [
        Post(f"{n}{huge}", text, at(n), f"{n}{huge}", huge, huge) for n, text in enumerate(texts)
    ]
    (driver := StoriesDriver()).post(*posts, Deletion(huge), Deletion("", None, huge))
    (card,) = driver.cards(story=driver.card("tornado")["id"])
    assert [each["post"]["text"] for each in card["timeline"]] == texts
    assert [each["post"]["link"] for each in driver.panel("posts")["posts"]] == [None, None]


def test_a_story_lists_every_feed_that_carries_it_even_by_one_post():
    barge = [post for post in POSTS if "barge" in post.text]
    feeds = {barge[77].id: "rss", barge[90].id: "mastodon"}
    (driver := StoriesDriver()).post(*(replace(p, feed=feeds.get(p.id, "bluesky")) for p in POSTS))
    assert driver.card("barge")["feeds"] == ["bluesky", "rss", "mastodon"]
    assert driver.card("giraffes")["feeds"] == ["bluesky"]


@pytest.mark.parametrize("by_author", [False, True])
def test_a_deleted_post_leaves_every_answer_at_once_and_stays_away(driver, by_author):
    card = driver.card("vessany")
    shown = [card["first_post"], card["typical_post"], driver.panel("posts")["posts"][3]["post"]]
    traces = [f'"id": "{post["id"]}", "text"' for post in shown]
    assert all(trace in driver.everything() for trace in traces)
    driver.post(
        *(Deletion("", None, p["author"]) if by_author else Deletion(p["id"]) for p in shown)
    )
    assert driver.panel("posts")["deletions"] == len(driver.panel("posts")["deleted"]) == 3
    for _ in range(2):
        assert not any(trace in driver.everything() for trace in traces)
        assert (f'"{shown[0]["author"]}"' in driver.everything()) <= (not by_author)
        assert driver.card("vessany")["size"] == card["size"]
        driver.crash()


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_burst_of_edits_corroborates_and_promotes_a_story_hours_later(tasks):
    (driver := StoriesDriver(tasks=tasks)).post(*POSTS)
    assert "barge" not in driver.leading_words()
    driver.edit("2030 Orrin Bridge collapse", END, "abc")
    driver.crash()
    assert driver.card("barge")["corroboration"] is None
    driver.edit("2030 Orrin Bridge collapse", END, "ab")
    driver.edit("2030 Orrin Bridge collapse", END)
    driver.crash()
    assert "barge" in driver.leading_words()
    corroborations = [card["corroboration"] for card in driver.cards() if card["corroboration"]]
    assert [(each["title"], each["edits"], each["editors"]) for each in corroborations] == [
        ("2030 Orrin Bridge collapse", 10, 3)
    ]
    assert {row.story for row in driver.rows("show-marks")} == {driver.card("barge")["id"]}


def test_an_earlier_burst_corroborates_at_the_alert_and_leaves_the_alert_unchanged(driver):
    early = StoriesDriver()
    early.edit("Tavish Quell (politician)", POSTS[0].time + timedelta(hours=5))
    early.post(*POSTS)
    assert early.card("quell")["corroboration"]["title"] == "Tavish Quell (politician)"
    assert [row.story for row in early.rows("show-marks")] == [early.card("quell")["id"]]
    assert early.rows("show-alerts") == driver.rows("show-alerts")


@pytest.mark.parametrize(
    ("title", "delay", "editors"),
    [
        ("Orrin Bridge", timedelta(0), "aaaabbbb"),
        ("Orrin Bridge", timedelta(hours=30), "abcde"),
        ("List of bridges in Peru", timedelta(0), "abcde"),
        ("Divers", timedelta(0), "abcde"),
        ("2030", timedelta(0), "abcde"),
    ],
)
def test_other_edits_corroborate_nothing(driver, title, delay, editors):
    driver.edit(title, END + delay, editors)
    assert not any(card["corroboration"] for card in driver.cards())


def test_edits_that_trickle_in_are_no_burst(driver):
    for number, editor in enumerate("abcdefgh"):
        driver.edit("Orrin Bridge", END + timedelta(minutes=20 * number), editor)
    assert driver.card("barge")["corroboration"] is None


def test_a_long_rss_document_reaches_the_detector_in_batches(monkeypatch):
    monkeypatch.setattr("rainband.apps.stories.sources.MAX_BATCH_EVENTS", 10)
    flow, lengths = Flow("rss"), []
    with Website() as site:
        site.publish(rss(item(f"post {n}") for n in range(25)))
        batches = read_live(flow, StoriesOptions(live=FeedOptions(feeds=[site.spec])))
        batches.map(lambda batch: lengths.append(len(batch))).write(write_list([]))
        with running(Job(flow)):
            wait_until(lambda: sum(lengths) == 25, "every entry")
    assert max(lengths) == 10


def test_posts_full_of_control_characters_fit_in_a_reply():
    def padded(text):
        return text.ljust(1000, "\x01")

    driver, posts = StoriesDriver(is_live=False), []
    for n in range(30 * 12):
        text, name = " ".join(WORDS[n // 12 * 5 :][:5]), padded(str(n))
        posts.append(Post(name, padded(f"{text} {'x' * (n % 12)} "), at(0), name, name, name))
    driver.post(*posts, *(Deletion(padded(f"gone {n}")) for n in range(256)))
    assert len(driver.cards()) == 30
    assert len(driver.panel("posts")["deleted"]) == 256
