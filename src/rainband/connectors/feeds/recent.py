"""Remembers the latest ids in a form that is small enough to go into every position."""

import math
from collections import deque
from collections.abc import Iterable
from hashlib import blake2b
from typing import TypeVar

T = TypeVar("T")

Block = tuple[float, bytes]
"""The time of the last of some ids, and their digests."""
Saved = tuple[float, tuple[Block, ...]]

_DIGEST_BYTES = 8
_SHORT_BLOCK_BYTES = 1024


def digest(key: str) -> bytes:
    return blake2b(key.encode(), digest_size=_DIGEST_BYTES).digest()


class Recent:
    """It has at least the latest `most` ids, unless they are over `secs` older than the last."""

    def __init__(self, saved: Saved | None, most: int, secs: float = math.inf) -> None:
        self.forgotten_until, blocks = saved or (0.0, ())
        self._most, self._secs = most, secs
        self._blocks = deque(blocks)
        self._digests = {each for _, packed in blocks for each in unpack(packed)}

    def __contains__(self, key: str) -> bool:
        return digest(key) in self._digests

    @property
    def saved(self) -> Saved:
        return self.forgotten_until, tuple(self._blocks)

    def admit(self, items: Iterable[T], keys: Iterable[str], time: float) -> list[T]:
        """Return the items whose keys are new, and remember those keys."""
        known, fresh, digests = self._digests, [], []
        for item, each in zip(items, map(digest, keys), strict=True):
            if each not in known:
                known.add(each)
                digests.append(each)
                fresh.append(item)
        if digests:
            self._add(time, b"".join(digests))
        return fresh

    def _add(self, time: float, packed: bytes) -> None:
        blocks = self._blocks
        if blocks and len(blocks[-1][1]) < _SHORT_BLOCK_BYTES:
            packed = blocks.pop()[1] + packed
        blocks.append((time, packed))
        while (
            blocks[0][0] < time - self._secs
            or len(self._digests) - len(blocks[0][1]) // _DIGEST_BYTES >= self._most
        ):
            self.forgotten_until, oldest = blocks.popleft()
            self._digests.difference_update(unpack(oldest))


def unpack(packed: bytes) -> list[bytes]:
    return [packed[at : at + _DIGEST_BYTES] for at in range(0, len(packed), _DIGEST_BYTES)]
