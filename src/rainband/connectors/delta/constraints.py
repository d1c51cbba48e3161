"""Finds the rows that break a table's CHECK constraint.

deltalake evaluates the SQL, as it does for the write. Polars' dialect would disagree on some rows.
"""

import polars as pl
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from rainband.fs.temporary import temporary_folder

_POSITION = "_rainband_position"


def breaches(df: pl.DataFrame, check: str) -> list[int]:
    """Return the positions of the rows for which `check` is false or null, or fails."""
    return _breaches(df.with_columns(pl.int_range(df.height, eager=True).alias(_POSITION)), check)


def _breaches(df: pl.DataFrame, check: str) -> list[int]:
    with temporary_folder() as folder:  # deltalake queries only tables.
        write_deltalake(path := folder / "rows", df)
        query = QueryBuilder().register("rows", DeltaTable(path))
        try:
            found = query.execute(f"SELECT {_POSITION} FROM rows WHERE ({check}) IS NOT TRUE")
            return pl.DataFrame(found.read_all())[_POSITION].to_list()
        except Exception:  # A value may be at fault, as in a division by zero.
            if df.is_empty():
                raise
    if df.height == 1:
        _breaches(df.clear(), check)  # Raises if the fault is in the SQL, and not in the row.
        return df[_POSITION].to_list()
    return _breaches(df[: df.height // 2], check) + _breaches(df[df.height // 2 :], check)
