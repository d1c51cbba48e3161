"""Finds the rows that break a table's CHECK constraints.

deltalake evaluates the SQL, as it does for the write. Polars' dialect would disagree on some rows.
"""

from collections.abc import Sequence

import polars as pl
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from rainband.fs.temporary import temporary_folder

_POSITION = "_rainband_position"


def breaches(df: pl.DataFrame, checks: Sequence[str]) -> list[tuple[int, str]]:
    """Return a row's position with each check that is false or null for it, or fails."""
    if not checks:
        return []
    return _breaches(df.with_columns(pl.int_range(df.height, eager=True).alias(_POSITION)), checks)


def _breaches(df: pl.DataFrame, checks: Sequence[str]) -> list[tuple[int, str]]:
    found, failed = list[tuple[int, str]](), list[str]()
    with temporary_folder() as folder:  # deltalake queries only tables.
        write_deltalake(path := folder / "rows", df)
        query = QueryBuilder().register("rows", DeltaTable(path))
        for check in checks:
            try:
                rows = query.execute(f"SELECT {_POSITION} FROM rows WHERE ({check}) IS NOT TRUE")
                found += [
                    (position, check) for position in pl.DataFrame(rows.read_all())[_POSITION]
                ]
            except Exception:  # A value may be at fault, as in a division by zero.
                if df.is_empty():
                    raise
                failed.append(check)
    if not failed:
        return found
    if df.height == 1:
        _breaches(df.clear(), failed)  # Raises if the fault is in the SQL, and not in the row.
        return found + [(df[_POSITION].item(), check) for check in failed]
    half = df.height // 2
    return found + _breaches(df[:half], failed) + _breaches(df[half:], failed)
