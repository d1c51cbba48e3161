"""The stories flow on feeds: what the dashboard gets, deletions, and corroboration."""

import json
from datetime import timedelta
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from rainband import CallError
from rainband.apps.stories import Deletion, Post, StoryDetector
from rainband.apps.stories.demo import demo_posts
from rainband.apps.stories.job import make_flow
from rainband.apps.stories.options import FeedOptions, StoriesOptions
from rainband.connectors.feeds import Edit
from rainband.connectors.posts.post import RecordBatch
from rainband.testing import FlowDriver
from tests.apps.stories.streams import at, chatter

POSTS = demo_posts()
END = POSTS[-1].time
CLOCK = SimpleNamespace()


@pytest.fixture(autouse=True)
def clock_at_the_latest_post(monkeypatch):
    monkeypatch.setattr("rainband.apps.stories.views.dashboard.time", CLOCK)


class Newsroom(FlowDriver):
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

    def cards(self, **question):
        return self.panel("stories", json.dumps(question))["stories"]

    def card(self, word):
        return next(card for card in self.cards(search=word) if word in card["key_words"])

    def leading_words(self):
        return set(self.cards()[0]["key_words"])

    def everything(self):
        timelines = [self.cards(story=card["id"]) for card in self.cards()]
        return json.dumps([timelines, self.cards(), self.panel("posts")["posts"]])


@pytest.fixture
def room():
    (room := Newsroom()).post(*POSTS)
    return room


def test_the_cards_of_a_file_are_the_stories_that_it_prints_however_often_they_are_asked_for():
    room, detector = Newsroom(is_live=False), StoryDetector()
    for begin in range(0, len(POSTS), 150):
        room.post(*POSTS[begin : begin + 150])
        room.cards()
    detector.process(POSTS)
    cards = room.cards()
    assert [(c["id"], c["size"], c["authors"], c["score"]) for c in cards] == [
        (s.id, s.size, s.authors, s.score) for s in detector.top(30, kind="news")
    ]
    for story in detector.top(5):
        (card,) = room.cards(story=story.id)
        timeline = [(each["size"], each["post"]["id"]) for each in card["timeline"]]
        assert timeline == [(size, post.id) for size, post in story.timeline]
        assert card["curve"][-1][1] == story.size
        assert card["is_alerted"]


def test_a_live_board_puts_what_is_breaking_before_what_was_greater():
    room = Newsroom()
    for word in ("barge", "quell", "giraffes"):
        began = next(post.time for post in POSTS if word in post.text.lower())
        room.post(*(post for post in POSTS if post.time < began + timedelta(minutes=30)))
        assert word in room.leading_words()
    assert room.card("barge")["growth"] > room.card("giraffes")["growth"]


def test_a_small_story_reaches_the_board_after_thousands_of_greater_ones():
    room = Newsroom()
    words = [post.text for post in chatter(30_000, words=3000) if len(post.text) > 70][:3100]
    old = [Post(f"{n}-{k}", text, at(0), f"a{k}") for n, text in enumerate(words) for k in range(6)]
    room.post(*old)
    texts = ["Zeppelin crash in Quay square", "huge zeppelin crash on Quay", "Quay zeppelin fire!"]
    room.post(*(Post(f"new{n}", text, at(9000), f"b{n}") for n, text in enumerate(texts)))
    room.post(*(Post(f"pad{n}", "", at(9000)) for n in range(64)))
    assert "zeppelin" in room.leading_words()


def test_a_search_finds_words_and_authors_in_any_case(room):
    assert "giraffes" in room.cards(search="MARLOCK tram")[0]["key_words"]
    author = room.card("barge")["first_post"]["author"]
    assert room.card("barge")["id"] in [card["id"] for card in room.cards(search=author)]
    assert room.cards(search="marlock barge") == room.cards(story="none") == []
    with pytest.raises(CallError, match="200"):
        room.cards(search="x" * 201)


def test_a_search_puts_whole_words_first_and_joins_no_two_words():
    texts = ["boxing gloves for ducks", "an ox in the R&D lab"]
    posts = [Post(f"{n}-{k}", text, at(k)) for n, text in enumerate(texts) for k in range(9 - n)]
    (room := Newsroom(is_live=False)).post(*posts)
    assert [card["id"] for card in room.cards()] == ["0-0", "1-0"]
    assert [card["id"] for card in room.cards(search="OX")] == ["1-0", "0-0"]
    assert [card["id"] for card in room.cards(search="r&d")] == ["1-0"]


def test_the_feed_has_the_latest_posts_newest_first(room):
    latest = room.panel("posts")
    assert [each["post"]["id"] for each in latest["posts"]] == [p.id for p in POSTS[:-41:-1]]
    assert (latest["count"], latest["alerts"]) == (len(POSTS), len(room.rows("show-alerts")))


def test_no_post_is_too_large_for_the_answers():
    huge, texts = "🌊" * 300_000, ["tornado hits plaza roof", "tornado hits plaza roof downtown"]
    posts = [
        Post(f"{n}{huge}", text, at(n), f"{n}{huge}", huge, huge) for n, text in enumerate(texts)
    ]
    (room := Newsroom()).post(*posts, Deletion(huge), Deletion("", None, huge))
    (card,) = room.cards(story=room.card("tornado")["id"])
    assert [each["post"]["text"] for each in card["timeline"]] == texts
    assert [each["post"]["link"] for each in room.panel("posts")["posts"]] == [None, None]


def test_a_story_lists_every_feed_that_carries_it_even_by_one_post():
    barge = [post for post in POSTS if "barge" in post.text]
    feeds = {barge[77].id: "rss", barge[90].id: "mastodon"}
    (room := Newsroom()).post(*(replace(p, feed=feeds.get(p.id, "bluesky")) for p in POSTS))
    assert room.card("barge")["feeds"] == ["bluesky", "rss", "mastodon"]
    assert room.card("giraffes")["feeds"] == ["bluesky"]


@pytest.mark.parametrize("by_author", [False, True])
def test_a_deleted_post_leaves_every_answer_at_once_and_stays_away(room, by_author):
    card = room.card("vessany")
    shown = [card["first_post"], card["typical_post"], room.panel("posts")["posts"][3]["post"]]
    traces = [f'"id": "{post["id"]}", "text"' for post in shown]
    assert all(trace in room.everything() for trace in traces)
    room.post(*(Deletion("", None, p["author"]) if by_author else Deletion(p["id"]) for p in shown))
    assert room.panel("posts")["deletions"] == len(room.panel("posts")["deleted"]) == 3
    for _ in range(2):
        assert not any(trace in room.everything() for trace in traces)
        assert (f'"{shown[0]["author"]}"' in room.everything()) <= (not by_author)
        assert room.card("vessany")["size"] == card["size"]
        room.crash()


@pytest.mark.parametrize("tasks", [1, 2])
def test_a_burst_of_edits_marks_and_promotes_a_story_hours_later(tasks):
    (room := Newsroom(tasks=tasks)).post(*POSTS)
    assert "barge" not in room.leading_words()
    room.edit("2030 Orrin Bridge collapse", END, "abc")
    room.crash()
    assert room.card("barge")["corroboration"] is None
    room.edit("2030 Orrin Bridge collapse", END, "ab")
    room.edit("2030 Orrin Bridge collapse", END)
    room.crash()
    assert "barge" in room.leading_words()
    marks = [card["corroboration"] for card in room.cards() if card["corroboration"]]
    assert [(each["title"], each["edits"], each["editors"]) for each in marks] == [
        ("2030 Orrin Bridge collapse", 10, 3)
    ]
    assert {news.story for news in room.rows("show-marks")} == {room.card("barge")["id"]}


def test_a_burst_that_came_first_marks_the_story_with_its_alert_which_it_does_not_move(room):
    early = Newsroom()
    early.edit("Tavish Quell (politician)", POSTS[0].time + timedelta(hours=5))
    early.post(*POSTS)
    assert early.card("quell")["corroboration"]["title"] == "Tavish Quell (politician)"
    assert [news.story for news in early.rows("show-marks")] == [early.card("quell")["id"]]
    assert early.rows("show-alerts") == room.rows("show-alerts")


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
def test_other_edits_mark_nothing(room, title, delay, editors):
    room.edit(title, END + delay, editors)
    assert not any(card["corroboration"] for card in room.cards())


def test_edits_that_trickle_in_are_no_burst(room):
    for number, editor in enumerate("abcdefgh"):
        room.edit("Orrin Bridge", END + timedelta(minutes=20 * number), editor)
    assert room.card("barge")["corroboration"] is None
