"""Finds the key words and the typical post of some posts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.ranking.samples import HeldPost
from rainband.apps.stories.words.key_words import spell_out
from rainband.apps.stories.words.terms import Tokenizer

KEY_WORDS = 6
_CANDIDATE_TERMS = 40
"""Many pairs of unspaced letters may make only one phrase."""


class Description(NamedTuple):
    key_words: tuple[str, ...]
    typical: HeldPost


def describe(posts: Sequence[HeldPost], tokenizer: Tokenizer) -> Description:
    """A key word is common in the posts, and was rare in the stream when they came."""
    vectors = np.frombuffer(b"".join(held.vector for held in posts), np.int32).reshape(-1, 2)
    lengths = np.array([len(held.vector) // 8 for held in posts])
    terms, places, uses = np.unique(vectors[:, 0], return_inverse=True, return_counts=True)
    weights = np.bincount(places, vectors[:, 1], len(terms)) * uses
    order = (-weights).argsort(kind="stable")
    shared = order[uses[order] > 1]
    key_terms = terms[shared if len(shared) else order][:_CANDIDATE_TERMS].tolist()
    owners = np.arange(len(posts)).repeat(lengths)
    fits = np.bincount(owners, weights[places], len(posts)) / np.sqrt(lengths + 1)
    texts = [held.post.text for held in posts]
    return Description(spell_out(key_terms, texts, tokenizer, KEY_WORDS), posts[fits.argmax()])
