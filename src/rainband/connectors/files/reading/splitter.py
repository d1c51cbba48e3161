"""Cuts an input into blocks of about the length that the flow wants."""

import codecs
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from rainband.connectors.files.fingerprint import ReadAt
from rainband.connectors.files.formats import (
    HEAD_BYTES,
    PARQUET,
    Block,
    Format,
    Head,
    Layout,
    end_of_lines,
)
from rainband.core.errors import UsageError
from rainband.flow.source import Reading
from rainband.formats.inputs import InputFile
from rainband.formats.parquet import is_parquet, iter_dataframes
from rainband.formats.text import MAX_RECORD_BYTES

log = logging.getLogger(__name__)

DAMAGE = "damage"
"""The kind of a block that only reports damage. Its `details` say what."""

_MAX_COUNTED_BYTES = 256 << 10
_DATAFRAME_ROWS = 1 << 16

SizedBlock = tuple[Block, int]
"""A block, and about how many records it has."""


class BlockSplitter:
    def __init__(self, name: str, read: ReadAt, format: Format[Any], reading: Reading) -> None:
        self.offset = 0
        self.count: int | None = 0
        """The lines or the Parquet rows so far, if they were counted."""
        self.inspected = 0
        """How much of the input its layout was learnt from."""
        self.layout: Layout | None = None
        self._name, self._read, self._format, self._reading = name, read, format, reading
        self._line_bytes = 64.0

    @property
    def is_parquet(self) -> bool:
        return self.layout is not None and self.layout.kind == PARQUET

    def inspect(self, is_final: bool) -> bool:
        """Learn the layout, and return whether there was enough to learn it from."""
        if self.layout:
            return True
        data = self._read(0, self.inspected or HEAD_BYTES)
        is_full = len(data) == HEAD_BYTES
        is_growing = not (is_final or is_full or self.inspected)
        if (is_full or is_growing) and not is_parquet(data):
            data = data[: end_of_lines(data) or (None if is_full else 0)]
        content = data.removeprefix(codecs.BOM_UTF8)
        head = Head(self._name, InputFile(Path(self._name)).suffix, content, is_growing)
        self.layout = self._format.inspect(head) if content else None
        if self.layout and not self.inspected:
            self.inspected = len(data)
            if not self.is_parquet:
                self.offset = len(data) - len(content) + self.layout.start
                self.count = _count_lines(data[: self.offset])
        return self.layout is not None

    def next_lines(self, is_final: bool) -> SizedBlock | None:
        """The next whole records, or all that is left if the input is final."""
        assert self.layout
        self._pass_line_end()
        lines = max(self._reading.length, 1)
        size = min(int(lines * self._line_bytes) + 1, self._format.max_chunk_bytes)
        while True:
            data = self._read(self.offset, size)
            shown = _first_lines(data, lines)
            is_all = len(shown) == len(data) < size
            end = len(data) if is_all and is_final else self._format.cut(shown, self.layout)
            if end or is_all:
                return self._take(shown[:end], self.layout) if end else None
            if len(shown) < len(data):
                lines *= 2
            elif (size := 2 * size) > 2 * MAX_RECORD_BYTES:
                raise UsageError(
                    f"{self._name} has a record of over {MAX_RECORD_BYTES >> 20} MiB: "
                    "save it with one record on each line."
                )

    def frames(self, file: IO[bytes] | None = None) -> Iterator[SizedBlock]:
        """Parquet is read from its end, so without a plain file it is loaded whole."""
        assert self.layout
        content = file or self._read(0, 1 << 62)
        for frame in iter_dataframes(self._name, content, _DATAFRAME_ROWS, self.count or 0):
            fitting = int(self._format.max_chunk_bytes * len(frame) / (frame.estimated_size() or 1))
            begin = 0
            while begin < len(frame):
                rows = frame.slice(begin, max(min(self._reading.length, fitting), 1))
                rows.write_ipc_stream(packed := io.BytesIO())
                begin, self.count = begin + len(rows), (self.count or 0) + len(rows)
                yield Block(packed.getvalue(), self.layout, self._name, 0, None), len(rows)

    def damage(self, message: str) -> SizedBlock:
        """A block that makes a dead letter of what could not be read."""
        rest = b"" if self.is_parquet else self._read(self.offset, HEAD_BYTES)
        return Block(rest, Layout(DAMAGE, details=message), self._name, self.offset, None), 1

    def _take(self, content: bytes, layout: Layout) -> SizedBlock:
        line = None if self.count is None else self.count + 1
        block = Block(content, layout, self._name, self.offset, line)
        before = (
            self._read(self.offset - 1, 1)
            if self.offset > len(codecs.BOM_UTF8) + layout.start
            else b"\n"
        )
        if before not in b"\r\n" and not self._format.cut(before, layout):
            log.warning(
                "%s: this line was half written when an earlier run read it, so it makes two "
                "records. Follow a file that is still being written.",
                block.place(0),
            )
        lines = _count_lines(content)
        self.offset += len(content)
        is_counted = len(content) <= _MAX_COUNTED_BYTES
        self.count = self.count + lines if self.count is not None and is_counted else None
        self._line_bytes = len(content) / (lines or 1)
        return block, lines or 1

    def _pass_line_end(self) -> None:
        """The last block may have been taken before all of its line end had come."""
        if self.offset <= len(codecs.BOM_UTF8) and self._read(0, self.offset) in (
            b"",
            codecs.BOM_UTF8,
        ):
            return
        around = self._read(self.offset - 1, 3)
        before, after = around[:1], around[1:]
        if before == b"\r":
            self.offset += after.startswith(b"\n")
        elif before != b"\n" and after.startswith((b"\r", b"\n")):
            self.offset += 2 if after == b"\r\n" else 1
            self.count = None if self.count is None else self.count + 1


def _count_lines(data: bytes) -> int:
    """How many line ends it has. For much data, that is estimated."""
    if len(data) > _MAX_COUNTED_BYTES:
        return _count_lines(data[:HEAD_BYTES]) * len(data) // HEAD_BYTES
    returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    return data.count(b"\n") + returns


def _first_lines(data: bytes, count: int) -> bytes:
    if len(data) <= count or _count_lines(data) <= count * 1.25:
        return data
    return b"".join(data.splitlines(keepends=True)[:count])
