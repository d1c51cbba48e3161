"""Keeps apart the ids of files that each count their own rows, so that none seems a repeat."""

from collections.abc import Iterator
from itertools import chain
from zlib import crc32

from msgspec.structs import replace

from rainband.connectors.posts.post import Event, Post

Numberings = dict[int, str]
"""From the checksum of a first post's text, to the prefix of the ids that count on from it."""

_FIRST_IDS = "0", "1"


def kept_apart(
    blocks: Iterator[list[Event]], numberings: Numberings, prefix: str
) -> Iterator[list[Event]]:
    """The first numbering stays as it is. Two exports that begin alike have the same one."""
    opening = next(blocks, [])
    first, blocks = opening[0] if opening else None, chain([opening], blocks)
    if isinstance(first, Post) and first.id in _FIRST_IDS:
        own = numberings.setdefault(crc32(first.text.encode()), prefix if numberings else "")
        if own:
            blocks = ([_prefixed(own, event) for event in block] for block in blocks)
    yield from blocks


def _prefixed(prefix: str, event: Event) -> Event:
    return replace(event, id=f"{prefix}#{event.id}") if event.id.isdecimal() else event
