"""A row's random bits. They depend only on where it stands, so a replay cannot draw them again.

Changing them would spoil every saved sample.
"""

import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[np.int64]

BITS = 63
"""So that a hash fits the signed integers of SQLite."""

_POWERS = 1 << np.arange(BITS)


def random_seed() -> int:
    return secrets.randbits(48)


def number_of(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()) >> 1


def hashes_of(seed: int, source: str, positions: Sequence[int]) -> Numbers:
    """The outputs at these positions of a SplitMix64 generator that is the source's own."""
    if isinstance(positions, range):
        bits = np.arange(positions.start, positions.stop, positions.step, dtype=np.uint64)
    else:
        bits = np.array(positions, np.uint64)
    bits *= 0x9E3779B97F4A7C15
    bits += number_of(f"{seed} {source}")
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= factor
    bits ^= bits >> 31
    bits >>= 64 - BITS
    return bits.view(np.int64)


def levels_of(hashes: Numbers) -> Numbers:
    """How many zeros each begins with. One row in 2**j has level j or more."""
    return BITS - np.searchsorted(_POWERS, hashes, side="right")
