"""The signs of an embedding, as bits. The fewer that differ, the closer two posts tend to be."""

import numpy as np

from rainband.apps.stories.indexing.candidates import POST_MASK
from rainband.apps.stories.indexing.search import is_visible
from rainband.apps.stories.indexing.window import Visibility
from rainband.apps.stories.semantic.embedding import Embeddings
from rainband.apps.stories.support.kernels import Ints, count_bits, inlined

SKETCH_WORDS = 6
SKETCH_BITS = 64 * SKETCH_WORDS


def sketch(embeddings: Embeddings) -> Ints:
    signs = np.zeros((len(embeddings), SKETCH_BITS), np.bool_)
    signs[:, : embeddings.shape[1]] = embeddings[:, :SKETCH_BITS] > 0
    return np.packbits(signs, axis=1).view(np.int64)


@inlined
def shortlist(
    sketches: Ints,
    visibility: Visibility,
    oldest: int,
    post: int,
    wanted: int,
    room: Ints,
    counts: Ints,
) -> int:
    """Put the closest visible posts first in `room`, the latest among equals. Return how many.

    `room` needs a place for every post, and `counts` one for every distance.
    """
    counts[:] = 0
    own, listed, closer, limit = sketches[post], 0, 0, SKETCH_BITS + 1
    # The limit falls whenever enough posts are closer, and soon nearly all fail the first test.
    for other in range(post - 1, oldest - 1, -1):
        distance = 0
        for word in range(SKETCH_WORDS):
            distance += count_bits(own[word] ^ sketches[np.uint32(other), word])
        if distance < limit and is_visible(visibility, other, post):
            room[listed] = distance << 32 | other
            counts[distance] += 1
            listed, closer = listed + 1, closer + 1
            while closer >= wanted:
                limit -= 1
                closer -= counts[limit]
    kept, ties = 0, wanted - closer
    for entry in room[:listed]:
        ties -= entry >> 32 == limit
        if entry >> 32 < limit or (entry >> 32 == limit and ties >= 0):
            room[kept] = entry & POST_MASK
            kept += 1
    return kept
