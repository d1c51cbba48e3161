"""Finds the key words and the typical post of a story."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.ranking.samples import Rarity, SampledPost
from rainband.apps.stories.text.characters import is_unspaced
from rainband.apps.stories.text.tokenizer import LocatedTerms, Tokenizer

KEY_WORDS = 6
_CANDIDATE_TERMS = 40
"""More than `KEY_WORDS`, because many pairs of unspaced letters may form a single phrase."""
_WORD_LETTERS, _PHRASE_LETTERS = 4, 20
_LEADING_HIRAGANA = re.compile("^[ぁ-ゟ]{1,3}(?![ぁ-ゟ])")
"""A few hiragana at the start of a phrase are a particle, or the ending of the previous word."""


class Description(NamedTuple):
    key_words: tuple[str, ...]
    typical: SampledPost


def describe(posts: Sequence[SampledPost], tokenizer: Tokenizer, rarity: Rarity) -> Description:
    """Return the key words and the typical post. Key words are common here and rare elsewhere."""
    located = tokenizer.locate([sampled.post.text for sampled in posts])
    lengths = np.diff(located.starts)
    terms, term_indexes, uses = np.unique(located.terms, return_inverse=True, return_counts=True)
    weights = rarity(terms) * uses**2
    order = (-weights).argsort(kind="stable")
    shared = order[uses[order] > 1]
    key_terms = terms[shared if len(shared) else order][:_CANDIDATE_TERMS].tolist()
    owners = np.arange(len(posts)).repeat(lengths)
    fits = np.bincount(owners, weights[term_indexes], len(posts)) / np.sqrt(lengths + 1)
    return Description(spell_out(key_terms, located, KEY_WORDS), posts[fits.argmax()])


def spell_out(terms: Iterable[int], located: LocatedTerms, count: int) -> tuple[str, ...]:
    """Return the most common spelling of each term, in lower case, for up to `count` terms.

    A pair of unspaced letters is extended to the phrase that most of its occurrences share.
    """
    text = located.text
    words: list[str] = []
    for term in terms:
        spans = located.spans[located.terms == term].tolist()
        word = _most_common([text[begin:end].lower() for begin, end in spans])
        if is_unspaced(word[0]):
            word = _LEADING_HIRAGANA.sub("", _phrase_around(text, spans))
            pairs = (word[at : at + 2] for at in range(max(len(word) - 1, 1)))
            if not word or any(pair in other for pair in pairs for other in words):
                continue
        words.append(word)
        if len(words) == count:
            break
    return tuple(words)


def _most_common(values: list[str]) -> str:
    return max(dict.fromkeys(values), key=values.count)


def _phrase_around(text: str, spans: list[list[int]]) -> str:
    """Extend the spans a letter at a time, on the side where more agree, while most agree."""
    while spans[0][1] - spans[0][0] < _PHRASE_LETTERS:
        options = (_extend_spans(text, spans, -1, 0), _extend_spans(text, spans, 0, 1))
        grown, is_short = max(options, key=len), spans[0][1] - spans[0][0] < _WORD_LETTERS
        # If a pair is part of several words, follow the most common word.
        if 2 * len(grown) <= len(spans) and not (is_short and len(grown) > 1):
            break
        spans = grown
    return text[slice(*spans[0])]


def _extend_spans(text: str, spans: list[list[int]], left: int, right: int) -> list[list[int]]:
    """Return the spans next to the most common unspaced letter, extended to include it."""
    letters = [text[begin - 1 if left else end] for begin, end in spans]
    letter = _most_common([other for other in letters if is_unspaced(other)] or [""])
    pairs = zip(spans, letters, strict=True)
    return [
        [begin + left, end + right] for (begin, end), own_letter in pairs if own_letter == letter
    ]
