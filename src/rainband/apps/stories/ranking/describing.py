"""Finds the key words and the typical post of some posts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.ranking.samples import HeldPost, Rarity
from rainband.apps.stories.words.key_words import spell_out
from rainband.apps.stories.words.terms import Tokenizer

KEY_WORDS = 6
_CANDIDATE_TERMS = 40
"""Many pairs of unspaced letters may make only one phrase."""


class Description(NamedTuple):
    key_words: tuple[str, ...]
    typical: HeldPost


def describe(posts: Sequence[HeldPost], tokenizer: Tokenizer, rarity: Rarity) -> Description:
    """A key word is common in the posts and rare in the stream."""
    located = tokenizer.locate([held.post.text for held in posts])
    lengths = np.diff(located.starts)
    terms, places, uses = np.unique(located.terms, return_inverse=True, return_counts=True)
    weights = rarity(terms) * uses**2
    order = (-weights).argsort(kind="stable")
    shared = order[uses[order] > 1]
    key_terms = terms[shared if len(shared) else order][:_CANDIDATE_TERMS].tolist()
    owners = np.arange(len(posts)).repeat(lengths)
    fits = np.bincount(owners, weights[places], len(posts)) / np.sqrt(lengths + 1)
    return Description(spell_out(key_terms, located, KEY_WORDS), posts[fits.argmax()])
