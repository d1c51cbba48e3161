"""Takes out of each embedding what the stream's posts have in common.

To a sentence model any two tweets are somewhat alike, by an amount that differs between models and
streams. Without that part, unrelated posts have a cosine near 0.
"""

import math
from copy import deepcopy

import numpy as np

from rainband.apps.stories.indexing.weights import PRIOR_POSTS
from rainband.apps.stories.semantic.embedding import LENGTH, Embeddings
from rainband.apps.stories.support.kernels import Floats, kernel
from rainband.apps.stories.support.saving import Saveable

MEMORY_POSTS = 100_000
"""The mean is that of about so many latest posts."""


class Centre(Saveable):
    saved = ("_mean", "_posts")

    def __init__(self) -> None:
        self._mean = np.zeros(0)
        self._posts = PRIOR_POSTS

    @property
    def dimensions(self) -> int:
        return len(self._mean)

    def subtract(self, embeddings: Embeddings) -> Embeddings:
        """Each embedding less the mean so far, at its full length again. Zeros stay zeros."""
        self._mean = np.resize(self._mean, embeddings.shape[1])  # The first call sets the size.
        centred = np.zeros_like(embeddings)
        self._posts = _subtract(embeddings, self._mean, self._posts, centred)
        return centred

    def preview(self, embeddings: Embeddings) -> Embeddings:
        """What `subtract` would give. Nothing changes."""
        return deepcopy(self).subtract(embeddings)


@kernel
def _subtract(embeddings: Embeddings, mean: Floats, posts: int, centred: Embeddings) -> int:
    """Fill `centred` and move `mean`. Return how many posts that now stands for."""
    for row, embedding in enumerate(embeddings):
        if not embedding.any():
            continue
        posts, squares = min(posts + 1, MEMORY_POSTS), 0.0
        for i in range(len(mean)):
            mean[i] += (embedding[i] - mean[i]) / posts
            squares += (embedding[i] - mean[i]) ** 2
        scale = LENGTH / max(math.sqrt(squares), 1.0)
        for i in range(len(mean)):
            centred[row, i] = round(scale * (embedding[i] - mean[i]))
    return posts
