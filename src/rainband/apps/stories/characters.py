"""Folds text to one case and width, and marks what each character is for."""

import sys
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rainband.apps.stories.kernels import Ints, SmallInts, kernel

# A folded character is its code point, plus one of these kinds and perhaps CAPITAL.
CODE = (1 << 21) - 1
CAPITAL = 1 << 21
KIND_SHIFT = 22
GAP, UNSPACED, LETTER, DIGIT, MARK, ACCENT = range(6)
"""UNSPACED is a letter of a script that has no spaces. A MARK spells; an ACCENT is ignored."""

_UNSPACED_SCRIPTS = (
    *("CJK", "HIRAGANA", "KATAKANA", "IDEOGRAPHIC", "BOPOMOFO", "YI "),
    *("THAI", "LAO ", "KHMER", "MYANMAR", "TIBETAN", "TAI "),
)
_OPTIONAL_MARKS = ("COMBINING", "ARABIC", "HEBREW")
_INVISIBLE = ("VARIATION SELECTOR", "ARABIC TATWEEL")
_LONGEST_FOLD = 3
_NOTHING = -1

# Filled as characters turn up. A row of zeros is one that has not.
_folds = np.zeros((sys.maxunicode + 1, _LONGEST_FOLD), np.int32)


class Texts(NamedTuple):
    """Texts as arrays, which kernels can work on. Each is followed by a space."""

    lengths: Ints
    codes: SmallInts

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Texts":
        codes = " ".join([*texts, ""]).encode("utf-32-le", "surrogatepass")
        lengths = np.fromiter(map(len, texts), np.int64, len(texts)) + 1
        return cls(lengths, np.frombuffer(codes, np.int32))


def fold(texts: Texts) -> tuple[Ints, SmallInts]:
    """Return where each text starts, and the folded characters. Each text ends in a gap."""
    lengths, codes = texts
    starts = np.zeros(len(lengths) + 1, np.int64)
    characters = np.empty(_LONGEST_FOLD * len(codes) + 2, np.int32)  # The scanner looks ahead.
    unknown = np.empty(len(codes), np.int32)
    while count := _fold(codes, lengths, _folds, starts, characters, unknown):
        for code in set(unknown[:count].tolist()):
            folded = _fold_one(chr(code))[:_LONGEST_FOLD]
            # The first column goes last, since it tells other threads that the row is ready.
            _folds[code, 1 : len(folded)] = folded[1:]
            _folds[code, 0] = folded[0] if folded else _NOTHING
    return starts, characters[: starts[-1]]


def readable(characters: SmallInts) -> str:
    return unicodedata.normalize("NFC", "".join(map(chr, characters & CODE)))


def _fold_one(character: str) -> list[int]:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if character == "\N{ZERO WIDTH SPACE}" or category in ("Cc", "Cs"):
        return [ord(" ")]
    if category == "Cf" or name.startswith(_INVISIBLE):
        return []
    parts = unicodedata.normalize("NFKD", character)
    if category.startswith(("S", "P")) and len(parts) > 1:  # "™" is not the letters "tm".
        return [ord(" ")]
    plain = parts.casefold().replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    capital = CAPITAL if parts.isupper() else 0
    return [_kind(part) << KIND_SHIFT | capital | ord(part) for part in plain]


def _kind(character: str) -> int:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category.startswith("M"):
        return ACCENT if name.startswith(_OPTIONAL_MARKS) and "KATAKANA" not in name else MARK
    if category.startswith("N"):
        return DIGIT
    if category.startswith("L") and character != "\N{MODIFIER LETTER APOSTROPHE}":
        return UNSPACED if name.startswith(_UNSPACED_SCRIPTS) else LETTER
    return GAP


@kernel
def _fold(
    codes: SmallInts,
    lengths: Ints,
    folds: SmallInts,
    starts: Ints,
    characters: SmallInts,
    unknown: SmallInts,
) -> int:
    """Fill `starts` and `characters`. List the codes that `folds` lacks, and return how many."""
    read = written = missing = 0
    for text in range(len(lengths)):
        for code in codes[read : read + lengths[text]]:
            parts = folds[np.uint32(code)]
            characters[np.uint64(written)] = parts[0]
            written += 1
            if parts[0] <= 0 or parts[1]:
                unknown[missing] = code
                missing += parts[0] == 0
                written -= parts[0] == _NOTHING
                for part in range(1, _LONGEST_FOLD):
                    characters[written] = parts[part]
                    written += parts[part] != 0
        read += lengths[text]
        starts[text + 1] = written
    return missing
