"""The records that every source of posts yields, and batches of them."""

import math
import reprlib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property, reduce
from itertools import accumulate, compress, count, repeat
from operator import attrgetter, iadd, sub
from types import NoneType
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rainband.core.errors import UsageError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "text": (str,),
    "time": (datetime, NoneType),
    "author": (str, NoneType),
}

MAX_TEXT_LENGTH = 1_000_000
"""In characters. A post with a longer text is a bad record."""
TEXT_TOO_LONG = f"its text has over {MAX_TEXT_LENGTH:,} characters"


class Post(msgspec.Struct, frozen=True, gc=False, array_like=True, tag=0):
    id: str
    text: str
    time: datetime | None = None
    author: str | None = None
    feed: str | None = None
    """The service or file that the post came from."""
    link: str | None = None
    language: str | None = None
    repost_of: str | None = None
    """The id of the original, if this is a repost."""
    label: str | None = None
    """The true story, for evaluation. It is read only on request, and never by the detector."""

    @property
    def is_repost(self) -> bool:
        return self.repost_of is not None or self.text.startswith(("RT @", "rt @"))


class Deletion(msgspec.Struct, frozen=True, gc=False, array_like=True, tag=1):
    """A notice that the post with this id was deleted."""

    id: str
    time: datetime | None = None
    author: str | None = None
    """If set, all posts by this author were deleted, and `id` names no post."""


Event = Post | Deletion


def seconds_of(events: Iterable[Event]) -> list[float]:
    return as_seconds([event.time for event in events])


def as_seconds(times: Sequence[Any]) -> list[float]:
    """Convert times to Unix seconds, and None to NaN. A time without a zone is taken as UTC."""
    with suppress(TypeError):  # Three times as fast as `timestamp`, if all times have a zone.
        return list(map(timedelta.total_seconds, map(sub, times, repeat(_EPOCH))))
    return [t.replace(tzinfo=t.tzinfo or UTC).timestamp() if t else math.nan for t in times]


def has_long_text(texts: Iterable[str]) -> bool:
    return max(map(len, texts), default=0) > MAX_TEXT_LENGTH


def check_events(events: Sequence[Any]) -> None:
    """Raise `UsageError` unless these are posts and deletions, with valid fields."""
    posts = events
    if set(map(type, events)) != {Post}:
        posts = [event for event in events if not isinstance(event, Deletion)]
        if invalid := [post for post in posts if not isinstance(post, Post)]:
            raise UsageError(f"Expected Post(id, text), not {reprlib.repr(invalid[0])}.")
    for name, allowed in _FIELD_TYPES.items():
        values = list(map(attrgetter(name), posts))
        for kind in set(map(type, values)):
            if not issubclass(kind, allowed) or kind.__name__ == "NaTType":
                post = posts[list(map(type, values)).index(kind)]
                expected = " or ".join(option.__name__ for option in allowed)
                raise UsageError(
                    f"The {name} of post {post.id!r} is a {kind.__name__}: use {expected}."
                )
    if has_long_text(map(attrgetter("text"), posts)):
        post = next(post for post in posts if has_long_text([post.text]))
        raise UsageError(f"Post {post.id!r} is refused, because {TEXT_TOO_LONG}: shorten it.")


MAX_BATCH_EVENTS = 4096
"""Large enough to amortize calls to kernels, and small enough for arrays to stay in the cache."""
MAX_BATCH_CHARACTERS = 16_000_000


class BatchColumns(NamedTuple):
    """One list for each field of `Post`. The lists may be shared, so they are never changed."""

    ids: list[str]
    times: list[datetime | None]
    authors: list[str | None]
    texts: list[str]
    """Empty for a deletion."""
    is_deletion: list[bool]
    feeds: list[str | None]
    links: list[str | None]
    languages: list[str | None]
    reposts_of: list[str | None]
    labels: list[str | None]

    @classmethod
    def of_posts(cls, ids: list[str], texts: list[str], **others: list[Any]) -> "BatchColumns":
        """Return the columns of posts. Those that are not given hold None."""
        blank = dict.fromkeys(cls._fields, [None] * len(ids))
        given: dict[str, Any] = {"ids": ids, "texts": texts, "is_deletion": [False] * len(ids)}
        return cls._make((blank | given | others).values())


_decode = msgspec.msgpack.Decoder(list[Event] | dict[str, BatchColumns]).decode
_DETAILS = "feed", "link", "language", "repost_of", "label"


class RecordBatch:
    """A batch of posts and deletions, which is one record in a flow.

    Readers give it `columns`, and an event becomes an object only if `event` or `events` asks for
    it. It is pickled as MessagePack, which is ten times faster, and unpacked only if it is read.

    Args:
        content: Events, their columns, or what `packed` returned.
        seconds: The value of `seconds`, if it is at hand.
    """

    def __init__(
        self,
        content: list[Event] | BatchColumns | bytes,
        seconds: NDArray[np.float64] | None = None,
    ) -> None:
        self._content = content
        if seconds is not None:
            self.seconds = seconds

    @classmethod
    def concat(cls, batches: Sequence["RecordBatch"]) -> "RecordBatch":
        if len(batches) < 2:
            return batches[0] if batches else cls([])
        parts = zip(*(batch.columns for batch in batches), strict=True)
        columns = BatchColumns(*(reduce(iadd, part, list[Any]()) for part in parts))
        return cls(columns, np.concatenate([batch.seconds for batch in batches]))

    def __len__(self) -> int:
        content = self._unpacked
        return len(content if isinstance(content, list) else content.ids)

    def __record_count__(self) -> int:
        return len(self)

    def __getitem__(self, span: slice) -> "RecordBatch":
        if span.indices(len(self)) == (0, len(self), 1):
            return self
        return RecordBatch(BatchColumns._make(c[span] for c in self.columns), self.seconds[span])

    def take(self, positions: Sequence[int] | NDArray[np.int64]) -> "RecordBatch":
        """Return the events at these positions, in that order."""
        indexes = np.asarray(positions, np.int64)
        places = indexes.tolist()
        columns = (list(map(column.__getitem__, places)) for column in self.columns)
        return RecordBatch(BatchColumns._make(columns), self.seconds[indexes])

    def replace(self, **columns: list[Any]) -> "RecordBatch":
        """Return a batch that has these columns in place of its own."""
        seconds = None if "times" in columns else self.seconds
        return RecordBatch(self.columns._replace(**columns), seconds)

    def event(self, index: int) -> Event:
        if isinstance(content := self._unpacked, list):
            return content[index]
        post_id, time, author, text, is_deletion, *details = [c[index] for c in content]
        fields: list[Any] = [post_id, text, time, author, *details]
        return Deletion(fields[0], *fields[2:4]) if is_deletion else Post(*fields)

    @cached_property
    def events(self) -> list[Event]:
        if isinstance(content := self._unpacked, list):
            return content
        ids, times, authors, texts, is_deletion, *details = content
        events: list[Event] = list(map(Post, ids, texts, times, authors, *details))
        for index in compress(count(), is_deletion):
            events[index] = Deletion(ids[index], times[index], authors[index])
        return events

    @cached_property
    def columns(self) -> BatchColumns:
        if not isinstance(events := self._unpacked, list):
            return events

        def column(name: str, default: str | None = None) -> list[Any]:
            return list(map(getattr, events, repeat(name), repeat(default)))

        is_deletion = list(map(isinstance, events, repeat(Deletion)))
        shared = column("id"), column("time"), column("author")
        return BatchColumns(*shared, column("text", ""), is_deletion, *map(column, _DETAILS))

    @cached_property
    def seconds(self) -> NDArray[np.float64]:
        """Each event's time in Unix seconds, or NaN. The array is never changed."""
        return np.fromiter(as_seconds(self.columns.times), np.float64, len(self))

    @cached_property
    def packed(self) -> bytes:
        if isinstance(content := self._content, bytes):
            return content
        return msgspec.msgpack.encode(content if isinstance(content, list) else {"": content})

    @cached_property
    def _unpacked(self) -> list[Event] | BatchColumns:
        content = _decode(self._content) if isinstance(self._content, bytes) else self._content
        return content[""] if isinstance(content, dict) else content

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordBatch, (self.packed,)


def rebatch(batches: Iterable[RecordBatch]) -> Iterator[RecordBatch]:
    """Yield the same events in batches of `MAX_BATCH_EVENTS`, and then the remainder.

    A batch ends early once it has `MAX_BATCH_CHARACTERS` of text.
    """
    held: list[RecordBatch] = []
    room, text_room = MAX_BATCH_EVENTS, MAX_BATCH_CHARACTERS
    for batch in batches:
        begin = 0
        while part := batch[begin : begin + room]:
            characters = sum(map(len, part.columns.texts))
            if characters >= text_room:
                ends = list(accumulate(map(len, part.columns.texts)))
                part = part[: bisect_left(ends, text_room) + 1]
            held.append(part)
            begin, room = begin + len(part), room - len(part)
            text_room -= characters
            if not room or text_room <= 0:
                yield RecordBatch.concat(held)
                held, room, text_room = [], MAX_BATCH_EVENTS, MAX_BATCH_CHARACTERS
    if held:
        yield RecordBatch.concat(held)
