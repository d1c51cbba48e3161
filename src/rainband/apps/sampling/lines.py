"""A block of lines that stays whole, since only a few of them will ever be wanted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_SLICE_BYTES = 1 << 18  # It stays in the processor's cache.
_WORD_BITS = 64


class Lines:
    """One bit for each byte says whether a line ends there. Lines keep their ends."""

    def __init__(self, content: bytes, end: bytes) -> None:
        data = np.frombuffer(content, np.uint8)
        self._content, self._words = content, np.zeros(len(data) // _WORD_BITS + 1, np.uint64)
        bits = self._words.view(np.uint8)
        for start in range(0, len(data), _SLICE_BYTES):
            own = np.packbits(data[start : start + _SLICE_BYTES] == end[0])
            bits[start // 8 : start // 8 + len(own)] = own
        last = len(data) - 1  # The last line of a file may have no end of its own.
        bits[last // 8] |= 0x80 >> last % 8
        self._length = int(np.bitwise_count(self._words).sum(dtype=np.uint32))

    def __len__(self) -> int:
        return self._length

    def first_bytes(self) -> bytes:
        """One of each line."""
        ends = np.flatnonzero(np.unpackbits(self._words.view(np.uint8)).view(bool))
        return self._content[:1] + np.frombuffer(self._content, np.uint8)[ends[:-1] + 1].tobytes()

    def take(self, indices: Sequence[int]) -> list[bytes]:
        wanted = np.array(indices, np.int32)
        starts, stops = self._stops(np.concatenate([(wanted - 1).clip(0), wanted])).reshape(2, -1)
        spans = map(slice, np.where(wanted, starts, 0).tolist(), stops.tolist())
        return list(map(self._content.__getitem__, spans))

    def _stops(self, lines: Any) -> Any:
        """The offset that follows each."""
        counts = np.bitwise_count(self._words)
        so_far = counts.cumsum(dtype=np.int32)
        words = np.searchsorted(so_far, lines, side="right")
        # Each word's ends, one word after another. A line's is so far from its word's last.
        ends = np.flatnonzero(np.unpackbits(self._words[words].view(np.uint8)).view(bool))
        own = ends[counts[words].cumsum(dtype=np.int64) - (so_far[words] - lines)]
        return words * _WORD_BITS + own % _WORD_BITS + 1


class BareLines(Lines):
    """They come without their ends."""

    def take(self, indices: Sequence[int]) -> list[bytes]:
        return [line.removesuffix(b"\n") for line in super().take(indices)]


def tidy_lines(content: bytes, padding: bytes) -> BareLines | None:
    """None if any needs a closer look: it has a return, or is empty, or begins with padding."""
    if b"\r" in content:
        return None
    firsts = (lines := BareLines(content, b"\n")).first_bytes()
    return None if any(byte in firsts for byte in b"\n" + padding) else lines
