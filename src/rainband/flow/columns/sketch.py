"""Counts distinct keys in fixed memory: HyperLogLog, with Ertl's estimator (arXiv:1702.01284).

A sketch is plain data: a set of 64-bit hashes up to `MAX_EXACT` keys, and 16 KiB of registers
beyond that. It depends only on the set of keys, not on their order.
"""

import math
from collections.abc import Iterable
from functools import reduce
from hashlib import blake2b

import numpy as np

Sketch = frozenset[int] | bytes

EMPTY: Sketch = frozenset()
MAX_EXACT = 256
_INDEX_BITS = 14
_REGISTERS, _RANK_BITS = 1 << _INDEX_BITS, 64 - _INDEX_BITS
STANDARD_ERROR = 1.04 / math.sqrt(_REGISTERS)


def sketch_of(keys: Iterable[bytes]) -> Sketch:
    digests = b"".join([blake2b(key, digest_size=8).digest() for key in keys])
    return union(EMPTY, frozenset(np.frombuffer(digests, "<u8").tolist()))


def union(left: Sketch, right: Sketch) -> Sketch:
    if isinstance(left, frozenset) and isinstance(right, frozenset):
        both = left | right
        return both if len(both) <= MAX_EXACT else _registers(both).tobytes()
    return bytes(np.maximum(_registers(left), _registers(right)))


def estimate(sketch: Sketch) -> int:
    if isinstance(sketch, frozenset):
        return len(sketch)
    empty, *counts = np.bincount(_registers(sketch)).tolist()
    weight = _REGISTERS * _weight_of_empty(empty / _REGISTERS)
    weight += sum(count / 2**rank for rank, count in enumerate(counts, 1))
    return round(_REGISTERS**2 / (2 * math.log(2) * weight))


def as_bytes(sketch: Sketch) -> bytes:
    """Encode a sketch. The length tells hashes from registers."""
    return sketch if isinstance(sketch, bytes) else np.array(sorted(sketch), "<u8").tobytes()


def from_bytes(content: bytes) -> Sketch:
    if len(content) == _REGISTERS:
        return content
    return frozenset(np.frombuffer(content, "<u8").tolist())


def union_of_encoded(contents: Iterable[bytes]) -> bytes:
    return as_bytes(reduce(union, map(from_bytes, contents), EMPTY))


def _registers(sketch: Sketch) -> np.ndarray:
    if isinstance(sketch, bytes):
        return np.frombuffer(sketch, np.uint8)
    hashes = np.fromiter(sketch, np.uint64, len(sketch))
    _, bit_lengths = np.frexp((hashes >> _INDEX_BITS).astype(np.float64))
    registers = np.zeros(_REGISTERS, np.uint8)
    np.maximum.at(registers, hashes % _REGISTERS, (_RANK_BITS + 1 - bit_lengths).astype(np.uint8))
    return registers


def _weight_of_empty(share: float) -> float:
    """Ertl's sigma, which corrects the estimate while many registers are empty."""
    return float(share + sum(share ** (2**k) * 2 ** (k - 1) for k in range(1, 32)))
