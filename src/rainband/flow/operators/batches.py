"""The operators that give a function many records at once."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rainband.core.extras import needing
from rainband.core.runtime.diagnosis import Failure
from rainband.flow.operators.base import Moment, Stateless
from rainband.flow.operators.guard import pause_before_retry
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import as_list


@dataclass
class MapBatch(Stateless):
    """When the function raises, the batch is halved until the bad record is alone."""

    function: Callable[[Any], Any]
    takes_whole_batches = True

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        tries = 0
        while True:
            try:
                results = self._call(rows.values)
            except Exception as error:
                if len(rows) > 1:
                    break
                if (pause := pause_before_retry(error, tries := tries + 1)) is None:
                    self.guard.failed(rows.listed().values[0], Failure.raised(error))
                    return Rows([])
                time.sleep(pause)
            else:
                self.guard.succeeded()
                if not rows.places or len(results) == len(rows):
                    return Rows(results, None, rows.places)
                return Rows(results, None, [(*rows.places[0], n) for n in range(len(results))])
        halves = slice(len(rows) // 2), slice(len(rows) // 2, None)
        pieces = (
            Rows(rows.values[half], None, rows.places and rows.places[half]) for half in halves
        )
        return Rows.gather([self.apply(piece, moment) for piece in pieces])

    def _call(self, values: Any) -> Any:
        return as_list(self.function(list(values)))


class MapPolars(MapBatch):
    takes_columns = True
    longest_batch = 200_000

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__(function)
        self._polars = import_module("polars")  # Not a statement, or it would always go to Storm.

    def _call(self, values: Any) -> Any:
        result = self._on_frame(self._as_frame(values))
        if isinstance(result, self._polars.LazyFrame):
            return result.collect()
        return result if isinstance(result, self._polars.DataFrame) else as_list(result)

    def _on_frame(self, frame: Any) -> Any:
        return self.function(frame)

    def _as_frame(self, values: Any) -> Any:
        if not isinstance(values, list):
            return values.clone()
        first = values[0]
        if isinstance(first, dict | tuple) or hasattr(first, "__dataclass_fields__"):
            return self._polars.DataFrame(values, orient="row", infer_schema_length=None)
        return self._polars.DataFrame({"value": values})


class MapArrow(MapPolars):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        with needing("arrow"):
            import pyarrow
        super().__init__(function)
        self._tables = pyarrow.Table, pyarrow.RecordBatch

    def _on_frame(self, frame: Any) -> Any:
        result = self.function(frame.to_arrow())
        return self._polars.DataFrame(result) if isinstance(result, self._tables) else result
