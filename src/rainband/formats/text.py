"""Text input whose head can be inspected before it is read."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from rainband.core.errors import UsageError
from rainband.formats.workbooks import SheetCsv

MAX_RECORD_BYTES = 256 << 20
_READ_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16
_LONG_LINE_BYTES = 1 << 10


class BadRecord(NamedTuple):
    """A placeholder for a record that could not be read."""

    reason: str


UNDECODABLE = BadRecord("the text is not UTF-8 (for Excel's plain CSV, pass --encoding cp1252)")


class TextStream:
    """Text that is read once, through `pieces`, `line_blocks` or `lines`.

    Data is yielded as it arrives, without waiting to fill a buffer. Bytes that do not decode
    become lone surrogates.
    """

    def __init__(self, name: str, file: io.BufferedReader, encoding: str) -> None:
        self.name = name
        blocks: Iterator[bytes] = iter(lambda: file.read1(_READ_BYTES), b"")
        if encoding != "utf-8" and not isinstance(file, SheetCsv):
            blocks = map(str.encode, codecs.iterdecode(blocks, encoding))
        first = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        while _ends_in_long_line(first) and (more := next(blocks, b"")):
            first += more
        self.head = "\n".join(split_lines(first[:_HEAD_BYTES] + b"\n"))
        """The data of the first read, extended if that would cut a wide header line."""
        self._blocks = chain([first], blocks)

    def pieces(self) -> Iterator[str]:
        """Yield the text in pieces that may end anywhere."""
        return codecs.iterdecode(self._blocks, "utf-8", "surrogateescape")

    def line_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines in UTF-8, with their line endings."""
        unfinished: list[bytes] = []
        length = 0
        for block in self._blocks:
            # A carriage return at the very end may be half of a CRLF.
            if end := (block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1):
                yield b"".join([*unfinished, block[:end]])
                unfinished, length = [], 0
            unfinished.append(block[end:])
            self.check_record_length(length := length + len(block) - end)
        if length:
            yield b"".join(unfinished)

    def lines(self) -> Iterable[str]:
        """Yield each line without its line ending."""
        return chain.from_iterable(map(split_lines, self.line_blocks()))

    def check_record_length(self, length: int) -> None:
        if length > MAX_RECORD_BYTES:
            raise UsageError(
                f"{self.name} has a record of over {MAX_RECORD_BYTES >> 20} MiB: "
                "save it with one record on each line."
            )


def _ends_in_long_line(head: bytes) -> bool:
    return _LONG_LINE_BYTES <= len(head) < _HEAD_BYTES and b"\n" not in head[-_LONG_LINE_BYTES:]


def split_lines(block: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in block.splitlines()]


def is_decoded(text: str) -> bool:
    """Return whether the text has no lone surrogates, which stand for undecodable bytes."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
