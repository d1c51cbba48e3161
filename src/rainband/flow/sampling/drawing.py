"""Draws every group's sample from the candidates, and estimates the size of the group."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rainband.flow.operators.keys import sort_key
from rainband.flow.results import Sample
from rainband.flow.sampling.candidates import Candidates
from rainband.flow.sampling.rounds import BITS, IntArray, levels_of

_INDEX_BITS = 32


class DrawnRows(NamedTuple):
    """The samples of the groups that have rows, in order of group."""

    chosen: Candidates
    groups: list[Any]
    sizes: IntArray
    estimates: IntArray

    def samples(self, rows: list[Any]) -> list[Sample[Any]]:
        """Divide `rows`, which has a value for each chosen row, among the groups."""
        spans = pairwise([0, *self.sizes.cumsum().tolist()])
        shares = (rows[start:stop] for start, stop in spans)
        return list(map(Sample, self.groups, shares, self.estimates.tolist()))


def draw(candidates: Candidates, size: int, retained: int) -> DrawnRows:
    """Choose each group's `size` smallest hashes, from rows that were not withdrawn."""
    names, origins = candidates.groups.names, candidates.origins
    in_order = _sorted_indices(names)
    ranks = np.argsort(in_order).astype(np.int32)[candidates.groups.codes]
    order = _sort_stably(np.argsort(candidates.hashes), ranks)
    hashes, groups = candidates.hashes[order], ranks[order]

    counts = np.bincount(groups, minlength=len(names))
    full = np.flatnonzero(counts >= retained)
    limits = np.full(len(names), (1 << BITS) - 1)
    limits[full] = hashes[(counts.cumsum() - counts)[full] + retained - 1]
    # The stored round may lag. Applying the true round makes the result independent of timing.
    is_present = hashes <= (np.int64((1 << BITS) - 1) >> levels_of(limits))[groups]
    is_present &= np.array([origin is not None for origin in origins.names], bool)[
        origins.codes[order]
    ]
    present = np.bincount(groups[is_present], minlength=len(names))

    # A hash's size estimates the share of rows with smaller ones.
    below = np.bincount(groups[is_present & (hashes < limits[groups])], minlength=len(names))
    estimates = present.copy()
    estimates[full] = np.maximum(
        np.rint(below[full] * 2.0**BITS / limits[full]), np.minimum(present[full], retained)
    )

    sizes = np.minimum(present, size)
    skipped = (present - sizes).cumsum() - (present - sizes)
    chosen = order[is_present][np.arange(sizes.sum()) + np.repeat(skipped, sizes)]
    partitions = [origin.partition if origin else () for origin in origins.names]
    partition_ranks = {partition: rank for rank, partition in enumerate(sorted(set(partitions)))}
    by_origin = np.array([partition_ranks[partition] for partition in partitions], np.int32)
    places = candidates.positions[chosen], by_origin[origins.codes[chosen]], ranks[chosen]
    with_rows = np.flatnonzero(sizes)
    return DrawnRows(
        candidates.take(chosen[np.lexsort(places)]),
        list(map(names.__getitem__, in_order[with_rows].tolist())),
        sizes[with_rows],
        estimates[with_rows],
    )


def _sorted_indices(names: Sequence[Any]) -> IntArray:
    keys = names if set(map(type, names)) == {str} else list(map(sort_key, names))
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), np.int64)


def _sort_stably(indices: IntArray, keys: IntArray) -> IntArray:
    """Sort indices by their keys. Sorting packed pairs is several times as fast as `argsort`."""
    packed = keys[indices].astype(np.int64) << _INDEX_BITS
    packed |= np.arange(len(indices))
    packed.sort()
    packed &= (1 << _INDEX_BITS) - 1
    return indices.take(packed)
