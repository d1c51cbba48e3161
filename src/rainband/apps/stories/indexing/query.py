"""One post's vector, spread over a small table, so that a dot product is a row of look-ups."""

import numpy as np

from rainband.apps.stories.support.kernels import SmallInts, inlined

QUERY_SHAPE = (4096, 2)
"""Rows of (term, weight). An empty row is all zeros."""
_MASK = QUERY_SHAPE[0] - 1


@inlined
def query_row(query: SmallInts, term: int) -> np.uint32:
    """The row that has this term, or else an empty one."""
    row = np.uint32(term & _MASK)
    while query[row, 0] * (query[row, 0] - term):  # One test, which is nearly always false.
        row = np.uint32((row + 1) & _MASK)
    return row


@inlined
def load_query(query: SmallInts, vector: SmallInts) -> None:
    for i in range(len(vector)):
        row = query_row(query, vector[i, 0])
        query[row, 0], query[row, 1] = vector[i, 0], vector[i, 1]


@inlined
def clear_query(query: SmallInts, vector: SmallInts) -> None:
    # Backwards, or emptying one row would hide a term that had been pushed past it.
    for i in range(len(vector) - 1, -1, -1):
        row = query_row(query, vector[i, 0])
        query[row, 0], query[row, 1] = 0, 0


@inlined
def dot(query: SmallInts, vector: SmallInts) -> int:
    product = 0
    for i in range(len(vector)):
        product += query[query_row(query, vector[i, 0]), 1] * vector[i, 1]
    return product
