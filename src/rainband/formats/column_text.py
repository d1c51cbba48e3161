"""Writes whole columns as JSON and CSV, spelled exactly as `serialization` spells single values.

Polars' own spelling of times, decimals and some floats differs, and a file must not depend on
whether its rows arrived as a frame. Nanoseconds, which Python's times lack, are kept.
"""

import io
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
import polars as pl

from rainband.formats.csv import NEEDS_QUOTES, as_cell
from rainband.formats.nested_columns import (
    as_dataframe,
    as_structs,
    columns_of,
    fields_of,
    map_children,
    map_entries,
    types_within,
)

_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_TICKS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY_SECS = 86_400
_CALENDAR_DAYS = 90_000_000
"""How far from 1970 Polars can name a day. Some programs write "infinity" as a time beyond that."""
_MAY_BE_FORMULA = r"^[\s\x1c-\x1f=+\-@']"


def has_text_form(df: pl.DataFrame) -> bool:
    """Return whether the functions here spell this frame as its rows would be spelled."""
    return df.width > 0 and not any(
        isinstance(dtype, pl.Object | pl.BaseExtension)
        or (isinstance(dtype, pl.Map) and not (dtype.key in _TEXT_TYPES or dtype.key.is_integer()))
        for column_type in df.dtypes
        for dtype in types_within(column_type)
    )


def has_nanoseconds(dtype: pl.DataType) -> bool:
    return any(t == pl.Time or getattr(t, "time_unit", "") == "ns" for t in types_within(dtype))


def as_json_lines(df: pl.DataFrame) -> bytes:
    """Return a line of JSON for each row. The last has no line ending."""
    columns = {name: as_json_values(column) for name, column in columns_of(df).items()}
    pl.DataFrame(columns).write_ndjson(content := io.BytesIO())
    content.truncate(content.tell() - 1)
    lines = content.getvalue()
    if b"+" in lines and b"e+" in lines:  # A single byte is much quicker to search for.
        return b"\n".join(_respell(line) if b"e+" in line else line for line in lines.split(b"\n"))
    return lines


def as_csv_lines(df: pl.DataFrame, names: Sequence[str]) -> bytes:
    """Return a line of CSV for each row, with no header. A column that is missing is empty."""
    columns, missing = columns_of(df), pl.Series().clear(df.height)
    df = pl.DataFrame(
        {str(n): _as_cells(columns.get(name, missing)) for n, name in enumerate(names)}
    )
    # A row of one empty cell would otherwise be an empty line, which readers skip.
    empty = '""' if df.width == 1 else ""
    texts = [column for column in df.get_columns() if column.dtype == pl.String]
    # Readers drop spaces before a cell, and Polars does not quote them.
    has_spaces = any(column.str.starts_with(" ").any() for column in texts)
    df.with_columns(map(_quoted, texts if has_spaces else ())).write_csv(
        content := io.BytesIO(),
        include_header=False,
        line_terminator="\r\n",
        null_value=empty,
        quote_style="never" if has_spaces else "necessary",
    )
    return content.getvalue()


def as_text(column: pl.Series) -> pl.Series:
    """Return any column as text. Nested values are JSON."""
    column = as_json_values(column)
    if column.dtype.is_nested():
        objects = as_structs({"": column}, column.is_not_null()).struct.json_encode()
        text = objects.str.slice(len('{"":')).str.head(-1).set(column.is_null(), None)
        return _patch(text, text.str.contains("e+", literal=True), text, _respell_text)
    if column.dtype.is_float():
        return _patch(column.cast(pl.String), _is_unusual_float(column), column, repr)
    return column.cast(pl.String)


def with_nanoseconds_as_text(df: pl.DataFrame) -> pl.DataFrame:
    """Return a frame whose rows lose nothing by becoming Python values."""
    columns = {
        name: as_json_values(column) if has_nanoseconds(column.dtype) else column
        for name, column in columns_of(df).items()
    }
    return as_dataframe(columns, df.height)


def as_json_values(column: pl.Series) -> pl.Series:
    """Turn the types that JSON lacks into text, at any depth."""
    match column.dtype:
        case pl.Datetime() | pl.Date() | pl.Time() | pl.Duration():
            return _time_text(column)
        case pl.Decimal(scale=scale):
            # Python writes an exponent for a number that begins with over six zeros.
            is_tiny = column.to_physical().abs() < (10 ** (scale - 6) if scale > 6 else 0)
            return _patch(column.cast(pl.String), is_tiny, column, str)
        case pl.Binary():
            return column.bin.encode("base64")
        case pl.Float16() | pl.Float32():
            return column.cast(pl.Float64)
        case pl.Categorical() | pl.Enum():
            return column.cast(pl.String)
        case pl.Map():
            return map_entries(column, _as_json_entries)
    return map_children(column, as_json_values)


def _as_json_entries(entries: pl.Series) -> pl.Series:
    keys, values = fields_of(entries).values()
    return pl.DataFrame({"key": as_text(keys), "value": as_json_values(values)}).to_struct()


def _as_cells(column: pl.Series) -> pl.Series:
    dtype = column.dtype
    if dtype.is_integer() or dtype == pl.Boolean:
        return column
    if dtype == pl.Float64 and not _is_unusual_float(column).any():
        return column
    text = as_text(column)
    if dtype.is_float() or dtype in (pl.Datetime, pl.Date, pl.Time):
        return text
    text = _patch(text, text.str.contains(_MAY_BE_FORMULA), text, as_cell)
    is_empty = text.str.len_bytes() == 0  # Polars would quote it, to tell it from null.
    return text.set(is_empty, None) if is_empty.any() else text


def _quoted(texts: pl.Series) -> pl.Series:
    quoted = '"' + texts.str.replace_all('"', '""', literal=True) + '"'
    return quoted.zip_with(texts.str.contains(NEEDS_QUOTES), texts).alias(texts.name)


def _is_unusual_float(floats: pl.Series) -> pl.Series:
    return floats.is_nan() | ((floats.abs() < 1e-4) & (floats != 0))


def _respell(json: bytes) -> bytes:
    """Write 1e16 where Polars wrote 1e+16."""
    return msgspec.json.encode(msgspec.json.decode(json))


def _respell_text(json: str) -> str:
    return _respell(json.encode()).decode()


def _patch(
    text: pl.Series, is_odd: pl.Series, values: pl.Series, spell: Callable[[Any], object]
) -> pl.Series:
    """Have Python spell the few values that Polars spells in another way."""
    if not is_odd.any():
        return text
    positions = is_odd.arg_true()
    spelled = pl.Series(list(map(spell, values.gather(positions).to_list())), dtype=pl.String)
    return text.clone().scatter(positions, spelled)


def _time_text(times: pl.Series) -> pl.Series:
    """Return ISO 8601 text, or the stored number for a time that no calendar has."""
    ticks, dtype = times.to_physical(), times.dtype
    if isinstance(dtype, pl.Date):
        days = times.set(~ticks.is_between(-_CALENDAR_DAYS, _CALENDAR_DAYS), None)
        return pl.select(pl.coalesce(days.cast(pl.String), ticks.cast(pl.String)))[:, 0]
    per_second = _TICKS_PER_SECOND[getattr(dtype, "time_unit", "ns")]
    if isinstance(dtype, pl.Duration):
        return _duration_text(ticks, per_second)
    seconds, fraction = ticks // per_second, _fraction(ticks, per_second)
    # Formatting is slow, and the times of a stream have few different seconds.
    distinct = seconds.unique().drop_nulls().sort()
    index = distinct.search_sorted(seconds).set(seconds.is_null(), None)
    clock, offset = _clock_and_offset(distinct, dtype)
    text = pl.concat_str(clock.gather(index), fraction, offset.gather(index))
    return pl.select(pl.coalesce(text, ticks.cast(pl.String)) if clock.has_nulls() else text)[:, 0]


def _clock_and_offset(seconds: pl.Series, dtype: pl.DataType) -> tuple[pl.Series, pl.Series]:
    limit, zone = _CALENDAR_DAYS * _DAY_SECS, getattr(dtype, "time_zone", None)
    milliseconds = seconds.set(~seconds.is_between(-limit, limit), None) * 1000
    times = milliseconds.cast(pl.Datetime("ms", zone))
    clock = times.dt.to_string("%T" if dtype == pl.Time else "%FT%T")
    if zone in (None, "UTC"):
        return clock, pl.repeat("Z" if zone else "", len(times), eager=True)
    return clock, times.dt.to_string("%:z").replace("+00:00", "Z")


def _fraction(ticks: pl.Series, per_second: int) -> pl.Expr:
    """Return nothing for a whole second, or else a point and six digits, or nine if needed."""
    if len(ticks) > per_second:  # Spell each possible fraction only once.
        possible = pl.select(_fraction(pl.int_range(per_second, eager=True), per_second))
        return pl.lit(possible.to_series().gather(ticks % per_second))
    nanoseconds = pl.lit(ticks % per_second) * (10**9 // per_second)
    digits = (nanoseconds + 10**9).cast(pl.String)  # The leading 1 keeps the zeros after it.
    length = pl.when(nanoseconds % 1000 == 0).then(6).otherwise(9)
    return pl.when(nanoseconds == 0).then(pl.lit("")).otherwise("." + digits.str.slice(1, length))


def _duration_text(ticks: pl.Series, per_second: int) -> pl.Series:
    length = ticks.abs().reinterpret(signed=False)  # The lowest Int64 has no signed magnitude.
    days, rest = length // (_DAY_SECS * per_second), length % (_DAY_SECS * per_second)
    fraction = _fraction(rest, per_second).str.strip_chars_end("0")
    text = pl.concat_str(
        pl.when(ticks < 0).then(pl.lit("-P")).otherwise(pl.lit("P")),
        pl.when((days > 0) | (rest == 0)).then(pl.format("{}D", days)),
        pl.when(rest > 0).then(pl.format("T{}{}S", rest // per_second, fraction)),
        ignore_nulls=True,
    )
    return pl.select(pl.when(ticks.is_not_null()).then(text))[:, 0]
