"""Content fingerprints, which identify a file by its prefix even after it has moved or grown."""

from collections.abc import Callable
from hashlib import blake2b
from zlib import crc32

SAMPLE_BYTES = 1 << 12
_READ_BYTES = 1 << 18

ReadAt = Callable[[int, int], bytes]
"""Reads `size` bytes at an offset. It returns fewer only at the end of the file."""
Fingerprint = tuple[int, bytes, bytes]
"""The size of a prefix, and digests of the prefix's first and last bytes."""

EMPTY_FINGERPRINT: Fingerprint = (0, b"", b"")


def fingerprint(read: ReadAt, size: int) -> Fingerprint:
    """Return the fingerprint of the first `size` bytes."""
    if not size:
        return EMPTY_FINGERPRINT
    tail = min(size, SAMPLE_BYTES)
    return size, _digest(read(0, _head_size(size))), _digest(read(size - tail, tail))


def matches(read: ReadAt, known: Fingerprint) -> bool:
    """Return whether the content begins with the prefix that `known` describes."""
    size, head, _ = known
    # Check the head first, since seeking to the tail of a compressed file is slow.
    head_matches = not size or _digest(read(0, _head_size(size))) == head
    return head_matches and fingerprint(read, size) == known


def checksum(read: ReadAt, end: int, start: int = 0, so_far: int = 0) -> int:
    """Return the CRC-32 of the first `end` bytes, given that of the first `start` bytes."""
    for offset in range(start, end, _READ_BYTES):
        so_far = crc32(read(offset, min(end - offset, _READ_BYTES)), so_far)
    return so_far


def possible_heads(read: ReadAt) -> list[bytes]:
    """Return the head digest of every fingerprint that this content could match, longest first."""
    head = read(0, SAMPLE_BYTES)
    return [_digest(head[: 1 << power]) for power in reversed(range(len(head).bit_length()))]


def _head_size(size: int) -> int:
    """Round down to a power of two, so that there are few `possible_heads`."""
    return 1 << min(size, SAMPLE_BYTES).bit_length() - 1


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=8).digest()
