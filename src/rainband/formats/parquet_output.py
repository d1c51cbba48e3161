"""Converts JSON lines to Parquet."""

import io
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime
from typing import IO, TYPE_CHECKING, Any

import msgspec

from rainband.fs import Location

if TYPE_CHECKING:
    import polars as pl


def convert_to_parquet(
    lines: IO[bytes],
    target: Location,
    times: Mapping[str, str],
    types: Mapping[str, type] | None,
    metadata: dict[str, str],
) -> None:
    """Convert a file of JSON lines to Parquet. Without `types`, infer them from all the rows.

    Args:
        times: The columns that hold an "instant", a "local" time or a "date", as ISO 8601 text.
            A column that also holds anything else stays text.
    """
    import polars as pl  # Slow to import, and most runs never need it.

    simple = {bool: pl.Boolean, int: pl.Int64, float: pl.Float64}
    schema = types and {name: simple.get(kind, pl.String) for name, kind in types.items()}
    temporal = {datetime: "instant", date: "date"}
    times = {name: temporal[t] for name, t in (types or {}).items() if t in temporal} or times

    def convert(schema: Mapping[str, Any] | None) -> None:
        with target.open("wb") as file:
            rows, size = pl.LazyFrame(), lines.seek(0, io.SEEK_END)
            lines.seek(0)
            if schema or size:
                rows = pl.scan_ndjson(lines, schema=schema, infer_schema_length=None)
            rows = rows.cast({pl.Int128: pl.String})  # No other program could open the file.
            rows.with_columns(_as_times(rows, times)).sink_parquet(file, metadata=metadata)

    try:
        try:
            convert(schema)
        except pl.exceptions.PolarsError:
            # The rows are already checkpointed, so conflicting types must not fail the output.
            convert(schema or _flat_schema(lines))
    except pl.exceptions.PolarsError as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _flat_schema(lines: IO[bytes]) -> dict[str, Any]:
    """Infer a schema in which nested columns and columns of mixed types are text."""
    import polars as pl

    kinds: dict[str, set[type]] = defaultdict(set)
    lines.seek(0)
    for row in map(msgspec.json.decode, lines):
        for name, value in row.items():
            kinds[name].add(type(value))
    simple: list[tuple[set[type], Any]] = [
        ({bool}, pl.Boolean),
        ({int}, pl.Int64),
        ({int, float}, pl.Float64),
    ]
    return {
        name: next((kind for allowed, kind in simple if seen - {type(None)} <= allowed), pl.String)
        for name, seen in kinds.items()
    }


def _as_times(rows: "pl.LazyFrame", times: Mapping[str, str]) -> "list[pl.Expr]":
    """Return expressions that parse the time columns, omitting those with any unparsable value."""
    import polars as pl

    columns = []
    for name, kind in times.items():
        column = pl.selectors.by_name(name).as_expr()
        text = column.cast(pl.String).str
        parsed = {
            "instant": text.to_datetime("%+", time_unit="us", time_zone="UTC", strict=False),
            "local": text.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False),
            "date": text.to_date("%Y-%m-%d", strict=False),
        }[kind]
        if (
            rows.select(parsed.null_count() == column.null_count())
            .collect(engine="streaming")
            .item()
        ):
            columns.append(parsed)
    return columns
