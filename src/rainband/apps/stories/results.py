"""What the detector reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any, Literal, NamedTuple

import msgspec

from rainband.connectors.posts.post import Post

Kind = Literal["news", "calendar", "chatter", "automated"]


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
    event: str = ""
    """The id of its event's first post, as far as that was known when it came."""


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
    """One event, as it is shown to an editor."""

    id: str
    """The id of the post that began it: the `event` of its rows and alerts."""
    first_post: Post
    """Its earliest post that is not deleted."""
    typical_post: Post
    size: int
    authors: int
    """Distinct authors. A post that names none counts as one."""
    growth: float
    """The most distinct authors in any 60 minutes."""
    peak_time: datetime | None
    """The end of those minutes."""
    score: float
    """Stories are ranked by this. It is 1 or more for news, and under 1 for the other kinds."""
    key_words: tuple[str, ...]
    latest_time: datetime | None
    timeline: tuple[tuple[int, Post], ...]
    """Its opening posts and an even sample of the rest, each after the story's size by then."""
    feeds: tuple[str, ...]
    """Those that carry it, in the order in which they took it up."""
    corroboration: Corroboration | None = None
    kind: Kind = "news"
    reason: str = ""
    """A sentence on why it ranks where it does."""
    story: str = ""
    """The long-lived `story` that the rows give its typical post."""
    alert_time: datetime | None = None
    rank: int = 1
    period: date | None = None
    """The first day of the period in which it has its rank, if stories are ranked by period."""


class Alert(msgspec.Struct, frozen=True):
    """An event as it stood when it took off."""

    story: str
    """The `story` of the post that raised it."""
    raised_by: str
    """That post's id."""
    time: datetime | None
    """That post's time."""
    age: timedelta | None
    """How long after `first_post` that was."""
    size: int
    authors: int
    key_words: tuple[str, ...]
    first_post: Post
    typical_post: Post
    event: str = ""
    """The `id` of its `Story`."""
    strength: float = 1.0
    """It raises an alert at any sensitivity from 1 / strength up."""
    is_update: bool = False
    """Whether its event has raised an alert before."""


class Corroborated(msgspec.Struct, frozen=True):
    """An event that raised an alert has been borne out."""

    story: str
    key_words: tuple[str, ...]
    corroboration: Corroboration
    event: str = ""


class Summary(msgspec.Struct):
    posts: int
    stories: list[Story]
    alerts: list[Alert]
    """The latest, without their posts' texts, which may have been deleted since."""
    note: str | None = None
    """Why the list is as short as it is."""
    scope: str = ""
    """What it is limited to, in words that can follow "stories"."""


class News(NamedTuple):
    verdicts: Verdicts = Verdicts()
    alerts: Sequence[Alert] = ()
    corroborated: Sequence[Corroborated] = ()
    summaries: Sequence[Summary] = ()
    listings: Sequence[list[Story]] = ()
    """All the stories for a file, each time that the input ends."""

    def __record_count__(self) -> int:
        return len(self.verdicts)
