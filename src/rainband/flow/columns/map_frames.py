"""The operators that call the user's function on a whole Polars frame or Arrow table."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import polars as pl

from rainband.core.extras import requires_extra
from rainband.flow.columns.expressions import COMMON_TYPES, untyped_nulls
from rainband.flow.columns.rows import ColumnRows
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import MapBatch, as_list

_MAX_LEARNT_COLUMNS = 1000


class MapPolars(MapBatch):
    accepts_dataframes = learns_schema = True
    max_batch_size = 200_000

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__(function)
        self._polars = pl  # Part of stored fingerprints.

    def _call(self, values: Any) -> Rows:
        df = self._as_dataframe(values)
        try:
            return _as_rows(self._results(df))
        except Exception:
            for typed in self._with_nulls_typed(df):
                with suppress(Exception):
                    results = self._results(typed)
                    return _as_rows(
                        results if isinstance(results, list) else untyped_nulls(results)
                    )
            raise

    def _results(self, df: pl.DataFrame) -> Any:
        result = self._call_on_dataframe(df.clone())
        if isinstance(result, pl.LazyFrame):
            return result.collect()
        return result if isinstance(result, pl.DataFrame) else as_list(result)

    def _call_on_dataframe(self, df: pl.DataFrame) -> Any:
        return self.function(df)

    def _as_dataframe(self, values: list[Any] | pl.DataFrame) -> pl.DataFrame:
        if not isinstance(values, list):
            return values
        if isinstance(values[0], dict | tuple) or hasattr(values[0], "__dataclass_fields__"):
            df = pl.DataFrame(values, orient="row", infer_schema_length=None)
        else:
            df = pl.DataFrame({"value": values})
        if pl.Object not in df.dtypes and len(self.learner.schema) < _MAX_LEARNT_COLUMNS:
            self.learner.adopt(df.schema)
        return df

    def _with_nulls_typed(self, df: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yield the frame as it might be if other records shared its batch, and gave it types."""
        known = dict(df.schema) | self.learner.schema
        untyped = {name: known[name] for name in known if df.schema.get(name, pl.Null) == pl.Null}
        guesses = COMMON_TYPES if pl.Null in untyped.values() else COMMON_TYPES[: bool(untyped)]
        for guess in guesses:
            yield df.with_columns(
                pl.lit(None, guess if dtype == pl.Null else dtype).alias(name)
                for name, dtype in untyped.items()
            )


class MapArrow(MapPolars):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        with requires_extra("arrow"):
            import pyarrow
        super().__init__(function)
        self._tables = pyarrow.Table, pyarrow.RecordBatch

    def _call_on_dataframe(self, df: pl.DataFrame) -> Any:
        result = self.function(df.to_arrow())
        return pl.DataFrame(result) if isinstance(result, self._tables) else result


def _as_rows(results: list[Any] | pl.DataFrame) -> Rows:
    if isinstance(results, list):
        return Rows(results)
    # An empty frame may lack the columns that later steps need.
    return ColumnRows(results) if len(results) else Rows([])
