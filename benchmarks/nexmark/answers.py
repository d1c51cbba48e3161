"""Compares a program's output with the right answer, in any order of rows."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

_ROUNDING = 1e-9
_TIME = pl.Datetime("us", "UTC")


def difference(files: Sequence[Path], right: pl.DataFrame) -> str | None:
    """Describe how Parquet or JSON lines files differ from the answer, if they do.

    Further columns, such as a window's `end`, are ignored.
    """
    try:
        found, right = _normalized(_read(files, right.schema)), _normalized(right)
        # Sorting millions of rows takes longer than the query, and most answers are exact.
        if _digest(found) != _digest(right):
            order = sorted(right.columns, key=lambda name: right.schema[name].is_float())
            assert_frame_equal(found.sort(order), right.sort(order), rel_tol=_ROUNDING, abs_tol=0)
    except (AssertionError, pl.exceptions.PolarsError) as error:
        return str(error)
    return None


def _read(files: Sequence[Path], schema: pl.Schema) -> pl.DataFrame:
    files = [file for file in files if file.stat().st_size]
    if not files:
        return schema.to_frame()
    if files[0].suffix == ".parquet":
        return pl.read_parquet(list(files), columns=schema.names())
    times = [name for name, dtype in schema.items() if dtype == pl.Datetime]
    rows = pl.read_ndjson(list(files), schema={**schema, **dict.fromkeys(times, pl.String)})
    # Flink's windows have no zone, and the other programs spell UTC in two ways.
    in_utc = pl.col(times).str.strip_suffix("Z").str.strip_suffix("+00:00")
    return rows.with_columns(in_utc.str.to_datetime("%FT%T%.f", time_zone="UTC"))


def _normalized(rows: pl.DataFrame) -> pl.DataFrame:
    """Programs may differ in the width of an integer and the unit of a time."""
    return rows.cast({pl.selectors.integer(): pl.Int64, pl.selectors.datetime(): _TIME})


def _digest(rows: pl.DataFrame) -> tuple[object, ...]:
    return rows.schema, rows.height, rows.hash_rows().sum()
