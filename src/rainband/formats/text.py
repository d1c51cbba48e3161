"""Text input whose head can be inspected before it is read."""

import codecs
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from rainband.core.errors import UsageError
from rainband.formats.encodings import MIN_HOLE, UTF8, Transcoder
from rainband.formats.workbooks import SheetCsv

MAX_RECORD_BYTES = 256 << 20
MAX_RECORD_VALUES = 10_000_000
"""A parsed value may take 30 times its bytes, so a limit on bytes alone does not bound memory."""
MAX_HEAD_BYTES = 4 << 20
_READ_BYTES = 1 << 18
_HEAD_BYTES = 1 << 16
_LONG_LINE_BYTES = 1 << 10


class BadRecord(NamedTuple):
    """A placeholder for a record that could not be read."""

    reason: str


UNDECODABLE = BadRecord("the text is not UTF-8, or not in the encoding that --encoding names")


class TextStream:
    """Text that is read once, through `pieces`, `line_blocks` or `lines`.

    Data is yielded as it arrives, without waiting to fill a buffer. Bytes that do not decode
    become lone surrogates.
    """

    def __init__(self, name: str, file: io.BufferedReader, encoding: str | None) -> None:
        self.name = name
        transcoder = Transcoder(name, UTF8 if isinstance(file, SheetCsv) else encoding)
        pieces = chain(iter(lambda: file.read1(_READ_BYTES), b""), [b""])
        blocks = filter(None, (transcoder.convert(piece, is_final=not piece) for piece in pieces))
        first = next(blocks, b"").removeprefix(codecs.BOM_UTF8)
        if first.startswith(MIN_HOLE):
            first = next(filter(None, (b.lstrip(b"\0") for b in chain([first], blocks))), b"")
        while _may_cut_header(first) and (more := next(blocks, b"")):
            first += more
        size = _HEAD_BYTES
        while len(first) > size and needs_longer_head(first[:size]):
            size *= 2
        self.head = "\n".join(split_lines(first[:size] + b"\n"))
        """The data of the first read, extended if that would cut a wide header line."""
        self._blocks = chain([first], blocks)

    def pieces(self) -> Iterator[str]:
        """Yield the text in pieces that may end anywhere."""
        return codecs.iterdecode(self._blocks, "utf-8", "surrogateescape")

    def line_blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines in UTF-8, with their line endings."""
        unfinished = bytearray()
        for block in self._blocks:
            # A carriage return at the very end may be half of a CRLF.
            if end := (block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1):
                check_record_size(self.name, unfinished)
                yield b"".join([unfinished, block[:end]])
                unfinished.clear()
            before = len(unfinished)
            unfinished += block[end:]
            if len(unfinished).bit_length() > before.bit_length():
                check_record_size(self.name, unfinished)
        if unfinished:
            check_record_size(self.name, unfinished)
            yield bytes(unfinished)

    def lines(self) -> Iterable[str]:
        """Yield each line without its line ending."""
        return chain.from_iterable(map(split_lines, self.line_blocks()))


def check_record_size(name: str, record: bytes | bytearray | str) -> None:
    """Refuse a record, or the start of one, that would take too much memory to parse."""
    if len(record) <= MAX_RECORD_VALUES:
        return
    marks = ",;|\t["
    counts = (
        map(record.count, marks) if isinstance(record, str) else map(record.count, marks.encode())
    )
    if len(record) > MAX_RECORD_BYTES:
        limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    elif sum(counts) > MAX_RECORD_VALUES:
        limit = f"{MAX_RECORD_VALUES:,} values"
    else:
        return
    raise UsageError(f"{name} has a record of over {limit}: save it with one record on each line.")


def needs_longer_head(head: bytes) -> bool:
    """Return whether lines are so long that this head may lack a table's header or first rows."""
    middle = len(head) // 2
    line_ends = max(head.count(b"\n", middle), head.count(b"\r", middle))
    is_json = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[{"))
    return line_ends < 2 and len(head) < MAX_HEAD_BYTES and not is_json


def _may_cut_header(head: bytes) -> bool:
    ends_in_long_line = len(head) >= _LONG_LINE_BYTES and b"\n" not in head[-_LONG_LINE_BYTES:]
    return ends_in_long_line and (len(head) < _HEAD_BYTES or needs_longer_head(head))


def split_lines(block: bytes) -> list[str]:
    return [line.decode(errors="surrogateescape") for line in block.splitlines()]


def is_decoded(text: str) -> bool:
    """Return whether the text has no lone surrogates, which stand for undecodable bytes."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
