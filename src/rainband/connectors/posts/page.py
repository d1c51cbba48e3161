"""Some events that travel together."""

from datetime import datetime
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from rainband.connectors.posts.post import Deletion, Event

PAGE_EVENTS = 4096
"""A good length: kernels' calls cost little beside it, and its arrays stay in the cache."""

_decode = msgspec.msgpack.Decoder(list[Event]).decode
_SHARED_FIELDS = "id", "time", "author"


class Columns(NamedTuple):
    ids: list[str]
    times: list[datetime | None]
    authors: list[str | None]
    texts: list[str]
    """A deletion's is empty."""
    is_deletion: list[bool]


class Page:
    """It is pickled as MessagePack, which is ten times quicker, and unpacked only if it is read."""

    def __init__(self, content: list[Event] | bytes) -> None:
        self._content = content

    @cached_property
    def events(self) -> list[Event]:
        return _decode(self._content) if isinstance(self._content, bytes) else self._content

    @cached_property
    def columns(self) -> Columns:
        events = self.events
        is_deletion = list(map(isinstance, events, repeat(Deletion)))
        ids, times, authors = (list(map(attrgetter(name), events)) for name in _SHARED_FIELDS)
        texts = list(map(getattr, events, repeat("text"), repeat("")))
        return Columns(ids, times, authors, texts, is_deletion)

    @cached_property
    def packed(self) -> bytes:
        content = self._content
        return content if isinstance(content, bytes) else msgspec.msgpack.encode(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Page, (self.packed,)
