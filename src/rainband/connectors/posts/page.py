"""Some events that travel together."""

from functools import cached_property
from typing import Any

import msgspec

from rainband.connectors.posts.post import Event

PAGE_EVENTS = 4096
"""A good length: kernels' calls cost little beside it, and its arrays stay in the cache."""

_decode = msgspec.msgpack.Decoder(list[Event]).decode


class Page:
    """It is pickled as MessagePack, which is ten times quicker, and unpacked only if it is read."""

    def __init__(self, content: list[Event] | bytes) -> None:
        self._content = content

    @cached_property
    def events(self) -> list[Event]:
        return _decode(self._content) if isinstance(self._content, bytes) else self._content

    @cached_property
    def packed(self) -> bytes:
        content = self._content
        return content if isinstance(content, bytes) else msgspec.msgpack.encode(content)

    def __reduce__(self) -> tuple[Any, ...]:
        return Page, (self.packed,)
