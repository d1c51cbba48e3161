"""The operator that keeps aggregates of columns for each key."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from rainband.flow.columns.aggregations import Count, CountDistinct
from rainband.flow.columns.grouping import Aggregations, GroupOperator, keys_as_frame, with_keys
from rainband.flow.columns.rows import ColumnRows
from rainband.flow.columns.schemas import concat
from rainband.flow.columns.state import FrameState, key_columns, keys_of
from rainband.flow.operators.aggregates import TableOperator
from rainband.flow.operators.base import BatchContext, PanelQuery
from rainband.flow.operators.rows import Rows
from rainband.flow.results import Entry

_VALUE = "rainband.value"
_MAX_UNCHECKED_BYTES, _FRAME_OVERHEAD_BYTES = 64 << 20, 64 << 10


@dataclass
class AggregateColumns(TableOperator, GroupOperator):
    """An exact distinct count keeps its values apart, so an update does not read them all.

    Values are checked against those only when the totals are read or saved, or when many are
    waiting, because one large check costs far less than one for each batch.
    """

    emits_updates: bool = False
    has_consumers: bool = True
    panel_queries: tuple[PanelQuery, ...] = ()

    def logged_states(self) -> dict[str, FrameState]:
        given = self.aggregations.by_name
        self._seen = {
            name: FrameState(index_by=[pl.col(_VALUE)])
            for name, aggregation in sorted(given.items())
            if isinstance(aggregation, CountDistinct)
        }
        self._totals = FrameState(self._held.merged)
        self._no_totals: pl.DataFrame | None = None
        self._unchecked: list[pl.DataFrame] = []
        self._unchecked_bytes = 0
        seen = {f"distinct-{number}": state for number, state in enumerate(self._seen.values())}
        return {"totals": self._totals, **seen}

    @cached_property
    def _held(self) -> Aggregations:
        given = self.aggregations.by_name
        return Aggregations(given | {name: Count(given[name].value) for name in self._seen})

    @property
    def key_count(self) -> int:
        return len(self._totals)

    def partials(self, df: pl.DataFrame, rows: ColumnRows) -> pl.DataFrame:
        return self.aggregations.partials(df, ())

    def prepare_checkpoint(self) -> None:
        self._check_values()

    def peek_entries(self) -> Iterator[dict[str, Any]]:
        return iter(()) if (totals := self._merged(None)) is None else self._flat_rows(totals)

    def views(self, keys: Collection[Any] | None) -> dict[Any, Any]:
        self._check_values()
        if (held := self._totals.rows()) is None:
            return {}
        totals = self._merged(None if keys is None else keys_as_frame(keys, held))
        return {} if totals is None else dict(self._peek(totals))

    def entries(self, keys: Collection[Any] | None) -> Iterator[Entry[Any, Any]]:
        return map(Entry._make, self.views(keys).items())

    def _add(self, rows: Rows, batch: BatchContext) -> pl.DataFrame:
        if (partials := self._arrived(rows, batch)) is None:
            return pl.DataFrame()
        if not self._seen:
            self._add_totals(partials)
        else:
            self._unchecked.append(partials)
            self._unchecked_bytes += int(partials.estimated_size()) + _FRAME_OVERHEAD_BYTES
            if self._no_totals is None or self._unchecked_bytes > _MAX_UNCHECKED_BYTES:
                self._check_values()
        return keys_of(partials)

    def _add_totals(self, totals: pl.DataFrame) -> None:
        self._totals.add(totals)
        self._no_totals = totals.clear()

    def _check_values(self) -> None:
        if self._unchecked:
            totals = self.aggregations.merged(concat(self._unchecked))
            self._unchecked, self._unchecked_bytes = [], 0
            self._add_totals(self._count_new_values(totals))

    def _results(self, keys: pl.DataFrame | None) -> Rows:
        totals = self._merged(keys) if keys is None or len(keys) else None
        if totals is None and not self._has_shown_columns:
            totals = self._no_totals
        return Rows([]) if totals is None else self._emit(totals)

    def _merged(self, keys: pl.DataFrame | None) -> pl.DataFrame | None:
        self._check_values()
        held = self._totals.rows() if keys is None else self._totals.matching(keys)
        if held is None:
            return None
        return self._held.merged(held if keys is None else with_keys(held, keys))

    def _count_new_values(self, totals: pl.DataFrame) -> pl.DataFrame:
        """Replace each list of distinct values by the number that were not seen before."""
        keys = key_columns(totals)
        for name, seen in self._seen.items():
            (part,) = self.aggregations.part_names(name)
            values = totals.select(*keys, pl.col(part).alias(_VALUE))
            new = values.explode(_VALUE, empty_as_null=False, keep_nulls=False)
            if len(new) and (known := seen.matching(new)) is not None:
                both = concat([new, known])
                new = both[: len(new)].join(
                    both[len(new) :], both.columns, "anti", nulls_equal=True
                )
            seen.add(new)
            counts = new.group_by(keys).agg(pl.len().cast(pl.Int64).alias(part))
            totals = concat([totals.drop(part), counts.clear().drop(part)])
            totals = totals.join(counts, keys, "left", nulls_equal=True)
        return totals
