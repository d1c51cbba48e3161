"""Stories and posts as the dashboard gets them. A time is None where the posts have none."""

from datetime import datetime
from typing import Annotated

import msgspec

from rainband.apps.stories.results import Corroboration, Kind
from rainband.apps.stories.selection import KindChoice


class PostView(msgspec.Struct):
    id: str
    text: str
    time: datetime | None
    author: str | None
    link: str | None
    feed: str | None
    number: int = 0
    """How many posts came before it."""


class TimelineEntry(msgspec.Struct):
    size: int
    """The story's, with this post."""
    post: PostView


class Card(msgspec.Struct):
    id: str
    key_words: tuple[str, ...]
    size: int
    authors: int
    growth: int
    """The most distinct authors in any 60 minutes."""
    score: float
    latest_time: datetime | None
    is_alerted: bool
    feeds: tuple[str, ...]
    corroboration: Corroboration | None
    first_post: PostView
    typical_post: PostView
    curve: list[tuple[datetime | None, int]]
    """Its size over time."""
    timeline: list[TimelineEntry]
    """Empty, unless this one story was asked for. It begins with `first_post`."""
    kind: Kind = "news"
    reason: str = ""


class StoryQuery(msgspec.Struct, forbid_unknown_fields=True):
    """For the panel `stories`."""

    search: Annotated[str, msgspec.Meta(max_length=200)] = ""
    """Words that the story's sampled posts must all have, in their texts or authors."""
    story: str | None = None
    """The id of an event, or else of a long-lived story, for its best event."""
    kind: KindChoice | None = None


class StoriesPanel(msgspec.Struct):
    """The panel `stories`."""

    now: datetime | None
    """The clock's time on a live feed, or else the stream's."""
    stories: list[Card]
    """Best first."""
    note: str | None = None


class VerdictView(msgspec.Struct):
    post: PostView
    novelty: float
    first: bool
    story: str
    event: str = ""


class DeletionView(msgspec.Struct):
    id: str
    author: str | None
    """If given, all of this author's posts."""
    before: int = 0
    """The number of the first post that came after the deletion."""


class PostsPanel(msgspec.Struct):
    """The panel `posts`."""

    count: int
    """Of all posts so far."""
    alerts: int
    posts: list[VerdictView]
    """Newest first."""
    deletions: int
    """How many there have been. A reader who has missed some must drop all that it has kept."""
    deleted: list[DeletionView]
    """The latest of them."""
