"""The JSON that the dashboard's story panels exchange. Times are None if the posts have none."""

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
    """The post's sequence number in the stream."""


class TimelineEntry(msgspec.Struct):
    size: int
    """The story's size, including this post."""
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
    """The story's size over time."""
    timeline: list[TimelineEntry]
    """Empty unless the query names this story. Begins with `first_post`."""
    kind: Kind = "news"
    reason: str = ""


class StoryQuery(msgspec.Struct, forbid_unknown_fields=True):
    """A query to the panel `stories`."""

    search: Annotated[str, msgspec.Meta(max_length=200)] = ""
    """Words that must all occur in the texts or authors of the story's sampled posts."""
    story: str | None = None
    """The id of an event, or of a long-lived story to get that story's best event."""
    kind: KindChoice | None = None


class StoriesPanel(msgspec.Struct):
    """The reply of the panel `stories`."""

    now: datetime | None
    """Wall-clock time on a live feed, and event time otherwise."""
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
    """If set, all of this author's posts were deleted."""
    before: int = 0
    """The number of the first post that came after the deletion."""


class PostsPanel(msgspec.Struct):
    """The reply of the panel `posts`."""

    count: int
    """The number of posts so far."""
    alerts: int
    posts: list[VerdictView]
    """Newest first."""
    deletions: int
    """The number of deletions so far. A client that has missed any must clear its cached posts."""
    deleted: list[DeletionView]
    """The latest deletions."""
