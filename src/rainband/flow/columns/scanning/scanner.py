"""Runs the kernels on a chunk of lines, and makes a frame of the values that they found."""

import threading
from collections.abc import Iterator
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rainband.flow.columns.parsing import NANOSECONDS_IN
from rainband.flow.columns.scanning.native import NativeKernels
from rainband.flow.columns.scanning.templates import (
    FREE_IRREGULAR_LINES,
    LINES_PER_IRREGULAR,
    MISSING,
    Field,
    Kind,
    Template,
)
from rainband.flow.columns.widening import frame_of, nulls

_SPLIT_BYTES = 1 << 20
_load_kernels, _loading = cache(NativeKernels), threading.Lock()


def scan(content: bytes, template: Template) -> tuple[pl.DataFrame, list[int]] | None:
    """Return the lines that fit as a frame, and the indexes of the others. None if those are many.

    A field that is not wanted is a column of nulls.
    """
    with _loading:
        kernels = _load_kernels()
    fields = template.fields
    data = np.frombuffer(content if content.endswith(b"\n") else content + b"\n", np.uint8)
    literals = b"".join([*(field.prefix for field in fields), template.suffix])
    most_rows = len(data) // (len(literals) + 1) + 1
    wanted = [field.name for field in fields if field.is_wanted]
    starts = {name: number * most_rows for number, name in enumerate(wanted)}
    plan = [(len(f.prefix), f.kind, _tick_nanoseconds(f), starts.get(f.name, -1)) for f in fields]
    values = np.empty(len(wanted) * most_rows, np.int64)
    irregular = np.full(FREE_IRREGULAR_LINES + most_rows // LINES_PER_IRREGULAR, -1)
    rows = kernels.call(
        "scan_lines",
        *(data, len(data), np.frombuffer(literals, np.uint8)),
        *(np.array([*plan, (len(template.suffix), 0, 0, 0)], np.int64), len(fields)),
        *(template.separator, values, irregular),
    )
    if not rows or not _is_utf8(content):
        return None
    columns = [
        _column(kernels, field, data, values[starts[field.name] :][:rows])
        if field.is_wanted
        else nulls(field.name, pl.Null(), rows)
        for field in fields
    ]
    return frame_of(columns), irregular[irregular >= 0].tolist()


def _column(
    kernels: NativeKernels, field: Field, data: NDArray[np.uint8], values: NDArray[np.int64]
) -> pl.Series:
    if values.max() == MISSING:
        return nulls(field.name, pl.Null(), len(values))
    if field.kind in (Kind.TEXT, Kind.FLOAT):
        lines = np.empty(len(data), np.uint8)
        size = kernels.call("join_spans", data, values, len(values), lines)
        column = pl.concat(_split_lines(lines[:size].tobytes()), rechunk=True).alias(field.name)
    else:
        column = pl.Series(field.name, values.copy())  # The whole array is far larger.
    if values.min() == MISSING:
        column = column.set(pl.Series(values == MISSING), None)
    return column.cast(field.dtype)


def _split_lines(lines: bytes) -> Iterator[pl.Series]:
    """Polars reserves 16 bytes for each byte that it splits, until the result is copied."""
    start = 0
    while start < len(lines):
        end = lines.index(b"\n", min(start + _SPLIT_BYTES, len(lines) - 1))
        texts = pl.Series([lines[start:end]]).cast(pl.String).str.split("\n").explode()
        yield texts.gather(np.arange(len(texts), dtype=np.uint32))
        start = end + 1


def _is_utf8(content: bytes) -> bool:
    return content.isascii() or not pl.Series([content]).cast(pl.String, strict=False).has_nulls()


def _tick_nanoseconds(field: Field) -> int:
    return NANOSECONDS_IN[field.dtype.time_unit] if isinstance(field.dtype, pl.Datetime) else 1
