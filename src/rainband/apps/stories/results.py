"""What the detector reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.posts.post import Post


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """What the detector makes of one post, knowing only the posts before it."""

    id: str
    novelty: float
    """From 0, for a copy or a post with no words, to 1 for a post like no other."""
    first: bool
    """Whether it begins a story, and is new enough to be worth a look."""
    nearest: str | None
    story: str
    """The id of its story's first post."""
    time: datetime | None
    author: str | None
    text: str


class Verdicts:
    """Each is made only as it is read, and so while its post is still in the cache."""

    def __init__(self, *columns: Sequence[Any]) -> None:
        """One for each of a verdict's fields."""
        self._columns = columns or ((),)

    def __len__(self) -> int:
        return len(self._columns[0])

    def __iter__(self) -> Iterator[Verdict]:
        return map(Verdict, *self._columns)

    def latest(self, count: int) -> "Verdicts":
        return Verdicts(*(column[-count:] for column in self._columns))


class Corroboration(msgspec.Struct, frozen=True):
    """A burst of edits on a page about a story."""

    title: str
    link: str
    edits: int
    editors: int
    time: datetime


@dataclass(frozen=True)
class Story:
    id: str
    """The id of the post that began it."""
    first_post: Post
    """Its earliest post that is not deleted, nor a stray from long before it took shape."""
    typical_post: Post
    size: int
    authors: int
    """Distinct authors. A post that names none counts as one."""
    growth: float
    """The fastest that it gained authors, per hour."""
    peak_time: datetime | None
    score: float
    """Growth, less for copies of one text and for steady chatter. Stories are ranked by this."""
    key_words: tuple[str, ...]
    latest_time: datetime | None
    timeline: tuple[tuple[int, Post], ...]
    """Its opening posts and an even sample of the rest, each after the story's size by then."""
    feeds: tuple[str, ...]
    """Those that carry it, in the order in which they took it up."""
    corroboration: Corroboration | None = None


class Alert(msgspec.Struct, frozen=True):
    """A story as it stood when it took off."""

    story: str
    """The id of the post that began it."""
    raised_by: str
    """The id of the post with which it took off."""
    time: datetime | None
    """That post's time."""
    age: timedelta | None
    """How long after `first_post` that was."""
    size: int
    authors: int
    key_words: tuple[str, ...]
    first_post: Post
    typical_post: Post


class Corroborated(msgspec.Struct, frozen=True):
    """A story that raised an alert has been borne out."""

    story: str
    key_words: tuple[str, ...]
    corroboration: Corroboration


class Summary(msgspec.Struct):
    posts: int
    stories: list[Story]
    alerts: list[Alert]
    """The latest, without their posts' texts, which may have been deleted since."""


class News(NamedTuple):
    verdicts: Verdicts = Verdicts()
    alerts: Sequence[Alert] = ()
    corroborated: Sequence[Corroborated] = ()
    summaries: Sequence[Summary] = ()

    def __record_count__(self) -> int:
        return len(self.verdicts)
