"""Replaces values that are far too long for a post, so that they are never decoded.

A replacement is still over the limit, so its record is reported as bad in the usual way.
"""

import re
from typing import Any

from rainband.connectors.files.formats import Block
from rainband.connectors.posts.post import MAX_TEXT_LENGTH
from rainband.formats.csv import MAX_CELL_CHARACTERS
from rainband.formats.detection import CSV, FEED, LINES, PARQUET

_MAX_VALUE_BYTES = 12 * MAX_TEXT_LENGTH
"""A character takes at most 12 bytes, as an escaped surrogate pair in JSON."""
_LINE = re.compile(rb"[^\r\n]++")
_JSON_STRING = re.compile(rb'"(?:[^"\\\r\n]++|\\.)*+"?')


def size_of(block: Block) -> int:
    content: Any = block.content
    return int(content.estimated_size()) if block.layout.kind == PARQUET else len(content)


def without_oversized(block: Block) -> Block:
    kind = block.layout.kind
    if kind == FEED or size_of(block) <= _MAX_VALUE_BYTES:
        return block
    filler = "x" * (max(MAX_TEXT_LENGTH, MAX_CELL_CHARACTERS) + 1)
    if kind == PARQUET:
        return block._replace(content=_in_frame(block.content, filler))
    pattern = _LINE if kind in (CSV, LINES) else _JSON_STRING
    replacement = (filler if kind == LINES else f'"{filler}"').encode()
    content, parts, done = memoryview(block.content), list[bytes | memoryview](), 0
    for begin, end in map(re.Match.span, pattern.finditer(block.content)):
        if end - begin > _MAX_VALUE_BYTES:
            parts += content[done:begin], replacement
            done = end
    return block._replace(content=b"".join([*parts, content[done:]])) if parts else block


def _in_frame(df: Any, filler: str) -> Any:
    import polars as pl

    if len(df) == 1:  # Polars would copy the values of a single row for every operation.
        columns = list(map(df.drop_in_place, df.columns))
        for index, column in enumerate(columns):
            if column.dtype == pl.String and column.estimated_size() > _MAX_VALUE_BYTES:
                columns[index] = pl.Series(column.name, [filler])
        return pl.DataFrame(columns)
    texts = pl.col(pl.String)
    is_oversized = texts.str.len_bytes() > _MAX_VALUE_BYTES
    return df.with_columns(pl.when(is_oversized).then(pl.lit(filler)).otherwise(texts).name.keep())
