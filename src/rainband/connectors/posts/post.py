"""The records that every source of posts yields, and batches of them."""

import math
import reprlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from types import NoneType
from typing import Any, NamedTuple

import msgspec

from rainband.core.errors import UsageError

_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "id": (str,),
    "text": (str,),
    "time": (datetime, NoneType),
    "author": (str, NoneType),
}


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
    if all(map(getattr, times, repeat("tzinfo"), repeat(None))):
        return list(map(datetime.timestamp, times))
    return [t.replace(tzinfo=t.tzinfo or UTC).timestamp() if t else math.nan for t in times]


def check_events(events: Sequence[Any]) -> None:
    """Raise `UsageError` unless these are posts and deletions, with fields of the right types."""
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


MAX_BATCH_EVENTS = 4096
"""Large enough to amortize calls to kernels, and small enough for arrays to stay in the cache."""

_decode = msgspec.msgpack.Decoder(list[Event]).decode
_SHARED_FIELDS = "id", "time", "author"


class BatchColumns(NamedTuple):
    ids: list[str]
    times: list[datetime | None]
    authors: list[str | None]
    texts: list[str]
    """Empty for a deletion."""
    is_deletion: list[bool]


class RecordBatch:
    """A batch of events, which is one record in a flow.

    It is pickled as MessagePack, which is ten times faster, and unpacked only if it is read.
    """

    def __init__(self, content: list[Event] | bytes) -> None:
        self._content = content

    @cached_property
    def events(self) -> list[Event]:
        return _decode(self._content) if isinstance(self._content, bytes) else self._content

    @cached_property
    def columns(self) -> BatchColumns:
        events = self.events
        is_deletion = list(map(isinstance, events, repeat(Deletion)))
        ids, times, authors = (list(map(attrgetter(name), events)) for name in _SHARED_FIELDS)
        texts = list(map(getattr, events, repeat("text"), repeat("")))
        return BatchColumns(ids, times, authors, texts, is_deletion)

    @cached_property
    def packed(self) -> bytes:
        content = self._content
        return content if isinstance(content, bytes) else msgspec.msgpack.encode(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordBatch, (self.packed,)
