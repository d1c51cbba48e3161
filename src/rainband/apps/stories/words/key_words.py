"""Spells terms as their authors did, for a title."""

from collections.abc import Iterable, Sequence

from rainband.apps.stories.words.characters import is_unspaced
from rainband.apps.stories.words.terms import Located

_PHRASE_LETTERS = 20


def spell_out(terms: Iterable[int], located: Located, count: int) -> tuple[str, ...]:
    """The usual word for each term, in lower case, until there are so many.

    A pair of unspaced letters grows to the phrase that most of its uses share.
    """
    text = located.text
    words: list[str] = []
    for term in terms:
        spans = located.spans[located.terms == term].tolist()
        word = _commonest([text[begin:end].lower() for begin, end in spans])
        if is_unspaced(word[0]):
            if any(word in each for each in words):
                continue
            word = _phrase_around(text, spans, words)
        words.append(word)
        if len(words) == count:
            break
    return tuple(words)


def _commonest(values: list[str]) -> str:
    return max(dict.fromkeys(values), key=values.count)


def _phrase_around(text: str, spans: list[list[int]], earlier: Sequence[str]) -> str:
    least = len(spans) // 2 + 1
    for side, step in ((0, -1), (1, 1)):
        while (phrase := text[slice(*spans[0])]) and len(phrase) < _PHRASE_LETTERS:
            letters = [text[span[side] - (step < 0)] for span in spans]
            uses = letters.count(letter := _commonest(letters))
            edge = letter + phrase[:2] if step < 0 else phrase[-2:] + letter
            if uses < least or not is_unspaced(letter) or any(edge in each for each in earlier):
                break
            spans = [span for span, its in zip(spans, letters, strict=True) if its == letter]
            for span in spans:
                span[side] += step
    return text[slice(*spans[0])]
