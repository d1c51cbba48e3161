"""Locality-sensitive hashing: vectors to buckets, by the signs of random projections."""

import numpy as np
from numpy.typing import NDArray

from rainband.apps.stories.kernels import Ints, Ragged, SmallInts, kernel
from rainband.apps.stories.settings import BITS, TABLES

_PLANES = TABLES * BITS
_OFFSETS = 1 << 20
_SCALE = 256


class Hyperplanes:
    """Random hyperplanes. A term's hash selects its components from a seeded pool of Gaussians."""

    def __init__(self, seed: int) -> None:
        # NumPy guarantees that RandomState's stream never changes, unlike Generator's.
        gaussians = np.random.RandomState(seed).standard_normal(_OFFSETS + _PLANES)
        self._pool = np.round(gaussians * _SCALE).astype(np.int16)

    def components(self, term: int) -> NDArray[np.int16]:
        """Return one term's coordinate on each hyperplane, table by table."""
        return self._pool[term % _OFFSETS :][:_PLANES]

    def buckets(self, vectors: Ragged, tables: range = range(TABLES)) -> Ragged:
        """Return a (bucket, 1) row for each post and table. A post without terms has none."""
        counts = (np.diff(vectors.starts) > 0) * len(tables)
        starts = np.concatenate(([0], np.cumsum(counts)))
        rows = np.ones((starts[-1], 2), np.int32)
        _hash(*vectors, self._pool, tables.start, len(tables), rows)
        return Ragged(starts, rows)


@kernel
def _hash(
    starts: Ints,
    vectors: SmallInts,
    pool: NDArray[np.int16],
    first_table: int,
    tables: int,
    buckets: SmallInts,
) -> None:
    sums = np.empty(tables * BITS, np.int32)
    filled = 0
    for post in range(len(starts) - 1):
        if starts[post] == starts[post + 1]:
            continue
        sums[:] = 0
        for row in range(starts[post], starts[post + 1]):
            offset = vectors[row, 0] % _OFFSETS + first_table * BITS
            components, weight = pool[offset:], vectors[row, 1]
            for plane in range(len(sums)):
                sums[plane] += components[plane] * weight
        for table in range(tables):
            bucket = first_table + table + 1
            for bit in range(BITS):
                bucket = 2 * bucket + (sums[table * BITS + bit] > 0)
            buckets[filled, 0] = bucket
            filled += 1
