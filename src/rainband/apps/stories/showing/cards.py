"""Stories and posts as the dashboard gets them. A time is None where the posts have none."""

from datetime import datetime
from typing import Annotated

import msgspec

from rainband.apps.stories.results import Corroboration


class Shown(msgspec.Struct):
    id: str
    text: str
    time: datetime | None
    author: str | None
    link: str | None
    feed: str | None


class Moment(msgspec.Struct):
    size: int
    """The story's, with this post."""
    post: Shown


class Card(msgspec.Struct):
    id: str
    key_words: tuple[str, ...]
    size: int
    authors: int
    growth: float
    """The most new authors in about an hour."""
    score: float
    latest_time: datetime | None
    is_alerted: bool
    feeds: tuple[str, ...]
    corroboration: Corroboration | None
    first_post: Shown
    typical_post: Shown
    curve: list[tuple[datetime | None, int]]
    """Its size over time."""
    timeline: list[Moment]
    """Empty, unless this one story was asked for."""


class Question(msgspec.Struct, forbid_unknown_fields=True):
    """For the panel `stories`."""

    search: Annotated[str, msgspec.Meta(max_length=200)] = ""
    """Words that the story's sampled posts must all have, in their texts or authors."""
    story: str | None = None


class Cards(msgspec.Struct):
    """The panel `stories`."""

    now: datetime | None
    """The stream's time."""
    stories: list[Card]
    """Best first."""


class Judged(msgspec.Struct):
    post: Shown
    novelty: float
    first: bool
    story: str


class Withdrawn(msgspec.Struct):
    id: str
    author: str | None
    """If given, all of this author's posts."""


class Latest(msgspec.Struct):
    """The panel `posts`."""

    count: int
    """Of all posts so far."""
    alerts: int
    posts: list[Judged]
    """Newest first."""
    deletions: int
    """How many there have been. A reader who has missed some must drop all that it has kept."""
    deleted: list[Withdrawn]
    """The latest of them."""
