"""Fake jobs, for the states of the page that are hard to bring about in a real job."""

import json
from datetime import timedelta

import msgspec

from rainband.apps.stories.views.panel_schema import (
    Card,
    DeletionView,
    PostsPanel,
    PostView,
    StoriesPanel,
    TimelineEntry,
    VerdictView,
)
from rainband.core.settings import Panel
from rainband.engines.overview import ComponentSummary, TaskSummary
from tests.web.monitors import NOON, FakeMonitor

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;"


class FakeJob(FakeMonitor):
    """Each panel is named after its kind, and is given as a function of the question."""

    def __init__(self, **answers):
        super().__init__(**answers)
        self.panels = [Panel(kind, kind.title(), kind, f"f.{kind}", 0.1) for kind in answers]


class FakeStoriesJob(FakeJob):
    """Three stories of three posts each. A test may change `cards` and `latest`."""

    def __init__(self):
        super().__init__(stories=self._stories, posts=lambda _: _json(self.latest))
        self.now, self.note = NOON + timedelta(hours=3), None
        self.cards = [story(word) for word in ("flood", "strike", "comet")]
        self.latest = PostsPanel(9, 0, [judged(card.first_post) for card in self.cards], 0, [])

    def publish(self, post):
        posts = [judged(post), *self.latest.posts]
        self.latest = msgspec.structs.replace(self.latest, count=self.latest.count + 1, posts=posts)

    def announce_deletion(self, id="", author=None):
        """The answers still have the post, as those already on their way would."""
        deleted = [*self.latest.deleted, DeletionView(id, author, before=self.latest.count)]
        self.latest = msgspec.structs.replace(self.latest, deletions=len(deleted), deleted=deleted)

    def _stories(self, question):
        asked = json.loads(question or "{}")
        if "story" in asked:
            found = [card for card in self.cards if card.id == asked["story"]]
            return _json(StoriesPanel(self.now, found, note=None))
        search = asked.get("search", "")
        kind = asked.get("kind", "all" if search else "news")
        found = [
            msgspec.structs.replace(card, timeline=[])
            for card in self.cards
            if search in card.first_post.text and kind in (card.kind, "all")
        ]
        return _json(StoriesPanel(self.now, found, note=self.note))


def post(word, number=1, **changes):
    time, link = NOON + timedelta(minutes=number), f"https://posts.invalid/{word}/{number}"
    text, author = f"{word} report {number}", f"{word}-witness-{number}"
    shown = PostView(f"at://{word}/{number}", text, time, author, link, "bluesky", number=number)
    return msgspec.structs.replace(shown, **changes)


def judged(shown):
    return VerdictView(shown, novelty=0.9, first=True, story=shown.id, event=shown.id)


def story(word, posts=None, **changes):
    posts = posts or [post(word, number) for number in (1, 2, 3)]
    card = Card(
        id=posts[0].id,
        key_words=(word, "report"),
        size=len(posts),
        authors=len(posts),
        growth=len(posts),
        score=1,
        kind="news",
        reason=f"{len(posts)} authors in an hour.",
        latest_time=posts[-1].time,
        is_alerted=False,
        feeds=("bluesky",),
        corroboration=None,
        first_post=posts[0],
        typical_post=posts[-1],
        curve=[(each.time, size) for size, each in enumerate(posts, 1)],
        timeline=[TimelineEntry(size, each) for size, each in enumerate(posts, 1)],
    )
    return msgspec.structs.replace(card, **changes)


def component(name, inputs=(), busy=(0.1,)):
    tasks = [TaskSummary(*each) for each in enumerate(busy)]
    return ComponentSummary(
        name=name, is_source=not inputs, inputs=list(inputs), parallelism=len(tasks), tasks=tasks,
        busy_secs=4.5, received=1200, emitted=3400, acked=1100, failed=7, dead_letters=0,
        received_rate=120.0, emitted_rate=5700.0, latency_secs=0.0123,
    )  # fmt: skip


def spills_sideways(page):
    """Whether the page, or a part that is meant to scroll only downwards, is too wide."""
    return page.locator("html, main, .scroller, .error-list, dialog").evaluate_all(
        "all => all.some(each => each.scrollWidth > each.clientWidth) || innerWidth > screen.width"
    )


def _json(answer):
    return msgspec.json.encode(answer).decode()
