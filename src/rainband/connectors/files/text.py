"""A stream of text that can be looked at before it is read, and that never waits for more."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from rainband.core.errors import UsageError

MAX_RECORD_CHARACTERS = 256 << 20
_CHUNK_BYTES = 1 << 16


class BadRecord(NamedTuple):
    """Stands in for a record that could not be read."""

    reason: str


UNDECODABLE = BadRecord("the text is not UTF-8 (name its encoding with --encoding)")


class Text:
    """Every kind of line end is read as "\\n". Bytes that do not decode become lone surrogates."""

    def __init__(self, name: str, file: io.BufferedReader, encoding: str) -> None:
        self.name = name
        chunks = _decode(file, encoding)
        self.head = next(chunks, "").removeprefix("\ufeff")
        """The beginning, as much as one read brought."""
        self.chunks: Iterator[str] = chain([self.head], chunks)

    def lines(self) -> Iterator[str]:
        """Without their line ends."""
        unfinished: list[str] = []
        length = 0
        for chunk in self.chunks:
            *lines, rest = chunk.split("\n")
            if lines:
                lines[0] = "".join([*unfinished, lines[0]])
                unfinished, length = [], 0
                yield from lines
            unfinished.append(rest)
            self.check_record_length(length := length + len(rest))
        if length:
            yield "".join(unfinished)

    def check_record_length(self, characters: int) -> None:
        if characters > MAX_RECORD_CHARACTERS:
            raise UsageError(
                f"{self.name} has a record of over {MAX_RECORD_CHARACTERS:,} characters: "
                "save it with one record on each line."
            )


def is_decoded(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _decode(file: io.BufferedReader, encoding: str) -> Iterator[str]:
    characters = codecs.getincrementaldecoder(encoding)("surrogateescape")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    while block := file.read1(_CHUNK_BYTES):
        if text := decoder.decode(block):
            yield text
    yield decoder.decode(b"", final=True)
