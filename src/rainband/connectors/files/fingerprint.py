"""Recognises the beginning of a file, wherever it is now and however much follows."""

from collections.abc import Callable
from hashlib import blake2b

SAMPLE_BYTES = 1 << 12

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a size. It gives less only at the end."""
Fingerprint = tuple[int, bytes, bytes]
"""A size, and digests of the first and the last bytes within it."""

EMPTY_FINGERPRINT: Fingerprint = (0, b"", b"")


def fingerprint(read: ReadAt, size: int) -> Fingerprint:
    if not size:
        return EMPTY_FINGERPRINT
    tail = min(size, SAMPLE_BYTES)
    return size, _digest(read(0, _head_size(size))), _digest(read(size - tail, tail))


def matches(read: ReadAt, known: Fingerprint) -> bool:
    size, head, _ = known
    # The head first, since the tail of a compressed file is far to seek.
    is_alike = not size or _digest(read(0, _head_size(size))) == head
    return is_alike and fingerprint(read, size) == known


def possible_heads(read: ReadAt) -> list[bytes]:
    """The first digest of every fingerprint that this content could match, longest first."""
    head = read(0, SAMPLE_BYTES)
    return [_digest(head[: 1 << power]) for power in reversed(range(len(head).bit_length()))]


def _head_size(size: int) -> int:
    """A power of two, so that there are few `possible_heads`."""
    return 1 << min(size, SAMPLE_BYTES).bit_length() - 1


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()
