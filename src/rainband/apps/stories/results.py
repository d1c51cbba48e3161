"""The detector's result types, and their conversion to JSON rows, flat rows and DataFrames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import msgspec

from rainband.connectors.posts.post import Post

if TYPE_CHECKING:
    import polars as pl

Kind = Literal["news", "calendar", "chatter", "automated"]


class Verdict(msgspec.Struct, frozen=True, gc=False):
    """The detector's result for one post, based only on the posts before it."""

    id: str
    novelty: float
    """From 0, for a copy or a post with no words, to 1 for a post like no other."""
    first: bool
    """Whether the post begins a story, and is novel enough to be flagged."""
    nearest: str | None
    story: str
    """The id of its story's first post."""
    time: datetime | None
    author: str | None
    text: str
    event: str = ""
    """The id of its event's first post, as known when the post arrived."""


class Verdicts:
    """Verdicts stored as columns. Each is built on iteration, while its post is in CPU cache."""

    def __init__(self, *columns: Sequence[Any]) -> None:
        """Takes one column per field of `Verdict`."""
        self._columns = columns or ((),)

    def __len__(self) -> int:
        return len(self._columns[0])

    def __iter__(self) -> Iterator[Verdict]:
        return map(Verdict, *self._columns)

    def latest(self, count: int) -> "Verdicts":
        return Verdicts(*(column[-count:] for column in self._columns))


class Corroboration(msgspec.Struct, frozen=True):
    """A burst of edits to a Wikipedia page about a story."""

    title: str
    link: str
    edits: int
    editors: int
    time: datetime


@dataclass(frozen=True)
class Story:
    """One event, as it is shown to an editor."""

    id: str
    """The id of the event's first post. Verdicts and alerts have it as `event`."""
    first_post: Post
    """Its earliest post that is not deleted."""
    typical_post: Post
    size: int
    authors: int
    """The number of distinct authors. A post without an author counts as one."""
    growth: float
    """The most distinct authors in any 60 minutes."""
    peak_time: datetime | None
    """The end of those 60 minutes."""
    score: float
    """Stories are ranked by this. It is 1 or more for news, and under 1 for the other kinds."""
    key_words: tuple[str, ...]
    latest_time: datetime | None
    timeline: tuple[tuple[int, Post], ...]
    """The opening posts and an even sample of the rest, as (story size so far, post)."""
    feeds: tuple[str, ...]
    """The feeds that carry the story, in order of first appearance."""
    corroboration: Corroboration | None = None
    kind: Kind = "news"
    reason: str = ""
    """A sentence that explains the rank."""
    story: str = ""
    """The long-lived `story` in the verdict of the typical post."""
    alert_time: datetime | None = None
    rank: int = 1
    period: date | None = None
    """The first day of the story's period, if stories are ranked by period."""


class Alert(msgspec.Struct, frozen=True):
    """An event as it stood when it took off."""

    story: str
    """The `story` of the post that raised the alert."""
    raised_by: str
    """That post's id."""
    time: datetime | None
    """That post's time."""
    age: timedelta | None
    """The time from `first_post` to that post."""
    size: int
    authors: int
    key_words: tuple[str, ...]
    first_post: Post
    typical_post: Post
    event: str = ""
    """The `id` of the event's `Story`."""
    strength: float = 1.0
    """The event raises an alert at any sensitivity of at least 1 / strength."""
    is_update: bool = False
    """Whether its event has raised an alert before."""


class Corroborated(msgspec.Struct, frozen=True):
    """Reports that Wikipedia edits have corroborated an event that raised an alert."""

    story: str
    key_words: tuple[str, ...]
    corroboration: Corroboration
    event: str = ""


class RunSummary(msgspec.Struct):
    """The best stories and the latest alerts, shown when the input ends."""

    posts: int
    stories: list[Story]
    alerts: list[Alert]
    """The latest alerts, without their posts, which may have been deleted since."""
    note: str | None = None
    """Explains a short or unusual list of stories."""
    scope: str = ""
    """The filters that apply, in words that can follow "stories"."""


class DetectorOutput(NamedTuple):
    """A record emitted by the flow's clustering step. Each sink takes one of the fields."""

    verdicts: Verdicts = Verdicts()
    alerts: Sequence[Alert] = ()
    corroborated: Sequence[Corroborated] = ()
    summaries: Sequence[RunSummary] = ()
    listings: Sequence[list[Story]] = ()
    """The stories for `--stories`, emitted each time the input ends."""

    def __record_count__(self) -> int:
        return len(self.verdicts)


_POST = {"id": str, "time": datetime, "author": str, "text": str, "link": str}
_POSTS = {
    f"{role}_{name}": kind
    for role in ("first_post", "typical_post")
    for name, kind in _POST.items()
}
_ALERT = {
    "story": str,
    "raised_by": str,
    "time": datetime,
    "age_secs": float,
    "size": int,
    "authors": int,
    "key_words": str,
    **_POSTS,
    "event": str,
    "strength": float,
    "is_update": bool,
}
_STORY = {
    "period": date,
    "rank": int,
    "score": float,
    "kind": str,
    "key_words": str,
    "reason": str,
    "size": int,
    "authors": int,
    "growth": int,
    "peak_time": datetime,
    "alert_time": datetime,
    "latest_time": datetime,
    **_POSTS,
    "event": str,
    "story": str,
}
FlatAlert = msgspec.defstruct("FlatAlert", list(_ALERT.items()), module=__name__)
FlatStory = msgspec.defstruct("FlatStory", list(_STORY.items()), module=__name__)


def is_json(name: str) -> bool:
    return name == "-" or name.lower().endswith((".jsonl", ".ndjson"))


def alert_row(alert: Alert) -> dict[str, Any]:
    age_secs = None if alert.age is None else alert.age.total_seconds()
    return _row(alert, _ALERT, {"age_secs": age_secs})


def story_row(story: Story) -> dict[str, Any]:
    score = float(f"{story.score:.6g}")
    return _row(story, _STORY, {"event": story.id, "score": score, "growth": int(story.growth)})


def flat_alert(alert: Alert) -> msgspec.Struct:
    return FlatAlert(**_flattened(alert_row(alert)))


def flat_story(story: Story) -> msgspec.Struct:
    return FlatStory(**_flattened(story_row(story)))


def alerts_frame(alerts: Iterable[Alert]) -> "pl.DataFrame":
    """Return a Polars DataFrame of alerts, with the columns of `--alerts FILE.parquet`."""
    return _dataframe(map(alert_row, alerts), _ALERT)


def stories_frame(stories: Iterable[Story]) -> "pl.DataFrame":
    """Return a Polars DataFrame of stories, with the columns of `--stories FILE.parquet`."""
    return _dataframe(map(story_row, stories), _STORY)


def _row(result: Alert | Story, columns: Iterable[str], derived: dict[str, Any]) -> dict[str, Any]:
    names = dict.fromkeys(name.rpartition("_")[0] if name in _POSTS else name for name in columns)
    row = {name: derived[name] if name in derived else getattr(result, name) for name in names}
    return {name: _post_row(v) if isinstance(v, Post) else v for name, v in row.items()}


def _post_row(post: Post) -> dict[str, Any]:
    return {name: getattr(post, name) for name in _POST}


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = row | {"key_words": ", ".join(row["key_words"])}
    for role in ("first_post", "typical_post"):
        flat |= {f"{role}_{name}": value for name, value in flat.pop(role).items()}
    return flat


def _dataframe(rows: Iterable[dict[str, Any]], columns: dict[str, Any]) -> "pl.DataFrame":
    import polars as pl  # Slow to import, and most runs never need it.

    instant = pl.Datetime("us", "UTC")
    schema = {name: instant if kind is datetime else kind for name, kind in columns.items()}
    return pl.DataFrame(list(map(_flattened, rows)), schema)
