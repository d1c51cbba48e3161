"""A set of recent ids for deduplication, compact enough to be part of every position."""

from collections import deque
from collections.abc import Iterable, Sequence
from hashlib import blake2s
from typing import TypeVar

T = TypeVar("T")

_DigestBlock = tuple[float, bytes]
"""The time of a block's last id, and the concatenated digests of its ids."""
_SavedIds = tuple[float, tuple[_DigestBlock, ...]]

_DIGEST_BYTES = 8
_SHORT_BLOCK_IDS = 128

_new_hash = blake2s(digest_size=_DIGEST_BYTES).copy  # Twice as fast as the constructor.


def digest(key: str) -> bytes:
    hasher = _new_hash()
    hasher.update(key.encode())
    return hasher.digest()


def split_digests(packed: bytes) -> list[bytes]:
    return [packed[start : start + _DIGEST_BYTES] for start in range(0, len(packed), _DIGEST_BYTES)]


class RecentIds:
    """Keeps at least the last `capacity` ids, unless over `max_age_secs` older than the newest."""

    def __init__(self, saved: _SavedIds | None, capacity: int, max_age_secs: float) -> None:
        self.forgotten_until, blocks = saved or (0.0, ())
        self._capacity, self._max_age_secs = capacity, max_age_secs
        self._blocks = deque(blocks)
        self._unpacked = deque(split_digests(packed) for _, packed in blocks)
        self._known = set[bytes]().union(*self._unpacked)

    def __contains__(self, key: str) -> bool:
        return digest(key) in self._known

    @property
    def saved(self) -> _SavedIds:
        return self.forgotten_until, tuple(self._blocks)

    def add_new(self, items: Sequence[T], keys: Iterable[str], time: float) -> list[T]:
        """Return the items whose keys are new, and remember those keys."""
        digests = list(map(digest, keys))
        unique = dict(zip(digests, items, strict=True))
        if len(unique) < len(items) or not self._known.isdisjoint(digests):
            unique = {}
            for key_digest, item in zip(digests, items, strict=True):
                if key_digest not in self._known:
                    unique.setdefault(key_digest, item)
        if unique:
            self._add(time, list(unique))
        return list(unique.values())

    def _add(self, time: float, digests: list[bytes]) -> None:
        blocks, unpacked, known = self._blocks, self._unpacked, self._known
        known.update(digests)
        if blocks and len(unpacked[-1]) < _SHORT_BLOCK_IDS:
            blocks.pop()
            digests = unpacked.pop() + digests
        blocks.append((time, b"".join(digests)))
        unpacked.append(digests)
        while (
            blocks[0][0] < time - self._max_age_secs
            or len(known) - len(unpacked[0]) >= self._capacity
        ):
            self.forgotten_until, _ = blocks.popleft()
            known.difference_update(unpacked.popleft())
