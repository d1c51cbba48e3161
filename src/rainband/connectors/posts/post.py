"""What every source of posts yields."""

import math
import reprlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import repeat
from operator import attrgetter
from types import NoneType
from typing import Any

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
    """The service or file that it came from."""
    link: str | None = None
    language: str | None = None
    repost_of: str | None = None
    """The id of the post that this one repeats."""
    label: str | None = None
    """Its true story, for evaluation. It is read only on request, and never by the detector."""

    @property
    def is_repost(self) -> bool:
        return self.repost_of is not None or self.text.startswith(("RT @", "rt @"))


class Deletion(msgspec.Struct, frozen=True, gc=False, array_like=True, tag=1):
    """A notice that the post with this id was withdrawn."""

    id: str
    time: datetime | None = None
    author: str | None = None
    """If given, all that this author has posted is withdrawn, and the id names no post."""


Event = Post | Deletion


def seconds_of(events: Iterable[Event]) -> list[float]:
    return as_seconds([event.time for event in events])


def as_seconds(times: Sequence[Any]) -> list[float]:
    """Each Unix time, or NaN for None. A time without a zone is in UTC."""
    if all(map(getattr, times, repeat("tzinfo"), repeat(None))):
        return list(map(datetime.timestamp, times))
    return [t.replace(tzinfo=t.tzinfo or UTC).timestamp() if t else math.nan for t in times]


def check_events(events: Sequence[Any]) -> None:
    """Raise `UsageError` unless these are posts and deletions, with fields of the right types."""
    posts = events
    if set(map(type, events)) != {Post}:
        posts = [event for event in events if not isinstance(event, Deletion)]
        if strays := [post for post in posts if not isinstance(post, Post)]:
            raise UsageError(f"Expected Post(id, text), not {reprlib.repr(strays[0])}.")
    for name, allowed in _FIELD_TYPES.items():
        values = list(map(attrgetter(name), posts))
        for kind in set(map(type, values)):
            if not issubclass(kind, allowed) or kind.__name__ == "NaTType":
                post = posts[list(map(type, values)).index(kind)]
                wanted = " or ".join(each.__name__ for each in allowed)
                raise UsageError(
                    f"The {name} of post {post.id!r} is a {kind.__name__}: use {wanted}."
                )
