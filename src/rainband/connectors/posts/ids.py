"""Keeps apart different posts that have the same id, as those of two channels or files may."""

from collections.abc import Iterator
from itertools import islice
from operator import attrgetter
from zlib import crc32

import msgspec

from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.connectors.posts.services import SERVICES

_MAX_ID_LENGTH = 12
_MAX_IDS = 500_000
_SAVED_IDS = 2048
"""How many of the first ids, and of the latest, a later run compares its own with."""

_decode = msgspec.msgpack.Decoder(dict[str, int]).decode


def may_clash(post_id: str) -> bool:
    """Long ids are unique across a service, and generated ids have their file's name."""
    return len(post_id) <= _MAX_ID_LENGTH and "#" not in post_id


class IdClashes:
    """Renames a post whose id an earlier post with another text had, as in 250~5c1e09ab.

    The suffix is a checksum of the text, so a second copy of the post is still a duplicate.

    Args:
        saved: What `saved` returned in an earlier run.
    """

    def __init__(self, saved: bytes = b"") -> None:
        self._checksums = _decode(saved) if saved else {}
        self._renamed: dict[str, set[str]] = {}
        self._max_ids = _MAX_IDS

    def expect_distinct_ids(self) -> None:
        """Note only the ids that will be saved, unless there are earlier ones to compare with."""
        if not self._checksums:
            self._max_ids = 2 * _SAVED_IDS

    def saved(self) -> bytes:
        first = islice(self._checksums.items(), _SAVED_IDS)
        latest = islice(reversed(self._checksums.items()), _SAVED_IDS)
        return msgspec.msgpack.encode(dict([*first, *list(latest)[::-1]]))

    def resolve(self, blocks: Iterator[list[Event]]) -> Iterator[list[Event]]:
        """Yield one input's blocks with distinct ids for distinct posts."""
        has_own_ids: bool | None = None
        for block in blocks:
            is_full = len(self._checksums) >= self._max_ids
            is_skipped = is_full and self._max_ids < _MAX_IDS
            if is_skipped or not (self._renamed or (block and _has_short_ids(block))):
                yield block
                continue
            posts = [event for event in block if isinstance(event, Post)]
            ids = list(map(attrgetter("id"), posts))
            checksums = list(map(crc32, map(str.encode, map(attrgetter("text"), posts))))
            if has_own_ids is None:
                # Not every id is remembered. If all the known ones clash, so may the others.
                known = map(self._checksums.get, ids)
                clashes = [a != b for a, b in zip(known, checksums, strict=True) if a is not None]
                has_own_ids = len(clashes) > 1 and all(clashes)
            if has_own_ids:
                firsts = list(map(self._checksums.get, ids))
            else:
                note = self._checksums.get if is_full else self._checksums.setdefault
                firsts = list(map(note, ids, checksums))
            if firsts == checksums and len(posts) == len(block):
                yield block
            else:
                yield list(self._rename(block, zip(firsts, checksums, strict=True)))

    def _rename(
        self, block: list[Event], checksums: Iterator[tuple[int | None, int]]
    ) -> Iterator[Event]:
        for event in block:
            if isinstance(event, Deletion):
                # A deletion has no text to say which of the posts it means.
                for post_id in (event.id, *sorted(self._renamed.get(event.id, ()))):
                    yield msgspec.structs.replace(event, id=post_id)
                continue
            first, own = next(checksums)
            if first == own or event.feed in SERVICES or not may_clash(event.id):
                yield event
                continue
            post_id = f"{event.id}~{own:08x}"
            if len(self._renamed) < _MAX_IDS // 10:
                self._renamed.setdefault(event.id, set()).add(post_id)
            yield msgspec.structs.replace(event, id=post_id)


def _has_short_ids(block: list[Event]) -> bool:
    return may_clash(block[0].id) or may_clash(block[-1].id)
