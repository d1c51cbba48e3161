"""Remembers the latest ids in a form that is small enough to go into every position."""

from collections import deque
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import TypeVar

T = TypeVar("T")

_DigestBlock = tuple[float, bytes]
"""The time of the last of some ids, and their digests."""
_SavedIds = tuple[float, tuple[_DigestBlock, ...]]

_DIGEST_BYTES = 8
_SHORT_BLOCK_IDS = 128

_new_hash = blake2s(digest_size=_DIGEST_BYTES).copy  # Twice as quick as the constructor.


def digest(key: str) -> bytes:
    hasher = _new_hash()
    hasher.update(key.encode())
    return hasher.digest()


def split_digests(packed: bytes) -> list[bytes]:
    return [packed[at : at + _DIGEST_BYTES] for at in range(0, len(packed), _DIGEST_BYTES)]


class RecentIds:
    """It has at least the latest `most` ids, unless they are over `secs` older than the last."""

    def __init__(self, saved: _SavedIds | None, most: int, secs: float) -> None:
        self.forgotten_until, blocks = saved or (0.0, ())
        self._most, self._secs = most, secs
        self._blocks = deque(blocks)
        self._unpacked = deque(split_digests(packed) for _, packed in blocks)
        self._known = set[bytes]().union(*self._unpacked)

    def __contains__(self, key: str) -> bool:
        return digest(key) in self._known

    @property
    def saved(self) -> _SavedIds:
        return self.forgotten_until, tuple(self._blocks)

    def admit(self, items: Sequence[T], keys: Iterable[str], time: float) -> list[T]:
        """Return the items whose keys are new, and remember those keys."""
        digests = list(map(digest, keys))
        fresh = dict(zip(digests, items, strict=True))
        if len(fresh) < len(items) or not self._known.isdisjoint(digests):
            fresh = {}
            for each, item in zip(digests, items, strict=True):
                if each not in self._known:
                    fresh.setdefault(each, item)
        if fresh:
            self._add(time, list(fresh))
        return list(fresh.values())

    def _add(self, time: float, digests: list[bytes]) -> None:
        blocks, unpacked, known = self._blocks, self._unpacked, self._known
        known.update(digests)
        if blocks and len(unpacked[-1]) < _SHORT_BLOCK_IDS:
            blocks.pop()
            digests = unpacked.pop() + digests
        blocks.append((time, b"".join(digests)))
        unpacked.append(digests)
        while blocks[0][0] < time - self._secs or len(known) - len(unpacked[0]) >= self._most:
            self.forgotten_until, _ = blocks.popleft()
            known.difference_update(unpacked.popleft())
