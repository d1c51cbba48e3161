"""Connects the blocks of CSV, JSON and Parquet files to the decoders that give typed frames.

The decoders are imported where they are used, because they import Polars.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from rainband.connectors.files.formats import Block, CsvFormat, Format, Head, JsonFormat, Layout
from rainband.connectors.files.formats.base import HEAD_BYTES
from rainband.connectors.files.formats.json import has_lines
from rainband.core.errors import UsageError
from rainband.flow.lines import BadLine, Lines, NumberedRecord
from rainband.flow.source import FrameDecoder, Reject
from rainband.formats.csv import may_have_escaped_cells
from rainband.formats.text import BadRecord


class HeadTypedFormat(Format[Any]):
    """Adds to a format's layouts the column types that each file's head shows.

    The layout goes with every block, so all tasks begin with the same types.
    """

    def __init__(
        self, format: Format[Any], schema: Mapping[str, Any] | None, columns: frozenset[str] | None
    ) -> None:
        self._format, self._schema, self._columns = format, schema, columns

    def inspect(self, head: Head) -> Layout | None:
        from rainband.flow.columns.bulk_csv import csv_head_types
        from rainband.flow.columns.bulk_json import json_head_types
        from rainband.flow.columns.values import MAX_FIELDS

        format, layout = self._format, self._format.inspect(head)
        if not (layout and isinstance(format, CsvFormat | JsonFormat)):
            return layout
        if len(set(layout.names).difference(self._schema or ())) > MAX_FIELDS:
            raise UsageError(
                f"{head.name} has over {MAX_FIELDS:,} columns, which is too many to learn their "
                "types: first pick the columns that you need with map and a Python function."
            )
        content = head.content[layout.start :]
        # A head that fills its size stops at a line ending, which may be inside a record.
        is_whole = len(head.content) < HEAD_BYTES // 2
        end = len(content) if is_whole and not head.is_growing else format.cut(content, layout)
        lines = _BlockLines(format, Block(content[:end], layout, head.name, layout.start, None))
        if isinstance(format, CsvFormat):
            return layout._replace(details=csv_head_types(lines, layout.names, is_whole))
        return layout._replace(details=json_head_types(lines, self._schema, self._columns))

    def cut(self, data: bytes, layout: Layout) -> int:
        return self._format.cut(data, layout)

    def decode(self, block: Block, reject: Reject) -> Any:
        return self._format.decode(block, reject)


def block_decoder(
    format: Format[Any],
    block: Block,
    columns: frozenset[str] | None,
    schema: Mapping[str, Any] | None,
) -> FrameDecoder:
    from rainband.flow.columns.bulk_csv import CsvDecoder
    from rainband.flow.columns.bulk_json import JsonDecoder
    from rainband.flow.columns.reading import ValuesDecoder

    layout = block.layout
    if isinstance(format, CsvFormat):
        lines, has_escapes = _BlockLines(format, block), may_have_escaped_cells(block.content)
        return CsvDecoder(
            lines, columns, schema, layout.details, layout.names, layout.separator, has_escapes
        )
    if isinstance(format, JsonFormat):
        return JsonDecoder(_BlockLines(format, block), columns, schema, layout.details)
    rows = format.decode(block, lambda *_: None)
    return ValuesDecoder(rows, lambda position: f"{_row_place(block, position)}: ")


class _BlockLines(Lines):
    def __init__(self, format: CsvFormat | JsonFormat, block: Block) -> None:
        self._format, self._block = format, block
        self.is_line_based = has_lines(block)

    @property
    def content(self) -> bytes:
        return self._block.content

    def span_of(self, index: int) -> range:
        if not (isinstance(self._format, CsvFormat) and b'"' in self.lines[index]):
            return super().span_of(index)
        length = self._format.row_length(self.content, self._offsets[index], self._block.layout)
        return range(index, index + length)

    def parse(self, span: range | None, bad: list[BadLine]) -> Iterator[NumberedRecord]:
        block, first = self._block, span.start if span else 0
        if span:
            begin, end = self._offsets[first], self._offsets[min(span.stop, len(self.lines))]
            block = block._replace(content=self.content[begin:end])
        for index, text, value in self._format.parse(block):
            if isinstance(value, BadRecord):
                bad.append((first + index, text, value.reason))
            else:
                yield first + index, text, value

    def reject(self, reject: Reject, line: BadLine) -> None:
        self._block.reject_line(reject, *line)

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(map(len, self.content.splitlines(keepends=True)))]


def _row_place(block: Block, position: int) -> str:
    return block.name if block.line is None else f"{block.name}, row {block.line + position}"
