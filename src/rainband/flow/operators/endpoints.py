"""The operators at which streams begin and end. The runtime does the reading and the writing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    Operator,
    Stateful,
    Stateless,
    Turns,
)
from rainband.flow.operators.rows import Rows
from rainband.flow.sink import Sink
from rainband.flow.source import RawChunk, Reject, Source


class InputOperator(Operator):
    """An operator that the coordinator feeds."""

    def fetch(self, records: Any) -> Any:
        return records

    def decode(self, records: Any) -> Any:
        return records


@dataclass
class Read(InputOperator):
    source: Source[Any]

    def fetch(self, records: Any) -> Any:
        return self.source.fetch(records)

    def decode(self, records: Any) -> Any:
        return self._report(*self._decode_quietly(records))

    def decode_if_all_good(self, records: Any, length: int) -> Any:
        """Like `decode`, but return None, and report nothing, unless it gives `length` records."""
        decoded, rejected = self._decode_quietly(records)
        return self._report(decoded, []) if len(decoded) == length and not rejected else None

    def _decode_quietly(self, records: Any) -> tuple[Any, list[tuple[object, str]]]:
        rejected: list[tuple[object, str]] = []
        decoded = self._decode(records, lambda *rejection: rejected.append(rejection))
        is_sized = isinstance(decoded, list) or hasattr(decoded, "to_dicts")
        return decoded if is_sized else list(decoded), rejected

    def _report(self, decoded: Any, rejected: list[tuple[object, str]]) -> Any:
        # The order of good and bad records is unknown, so failures count as consecutive only if
        # the chunk has no good record.
        for record, reason in rejected:
            self.error_handler.reject(record, reason)
            if len(decoded):
                self.error_handler.succeeded()
        if len(decoded):
            self.error_handler.succeeded()
        return decoded

    def _decode(self, records: Any, reject: Reject) -> Any:
        return self.source.decode(records, reject)


@dataclass
class SourceTap(InputOperator):
    """Replaces the `Prepare` of a sink that takes a source's chunks instead of its records."""

    read: int
    sink: Sink[RawChunk]

    def decode(self, records: Any) -> Any:
        return [self.sink.prepare(records)]


@dataclass
class ReadCalls(InputOperator):
    """The start of a function's stream, whose one record is the arguments of a call."""

    function: str
    outlives_input: bool = True

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        return ChangelogMode.CALL


@dataclass
class Prepare(Stateless):
    """Calls a sink's `prepare` on each row, in parallel, before the rows go to the last stage."""

    sink: Sink[Any]
    _has_begun = False

    @property
    def accepts_dataframes(self) -> bool:  # type: ignore[override]
        return self.sink.accepts_dataframes

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        self.prepared_rows = len(rows)  # For metrics, since one item may hold many rows.
        is_first, self._has_begun = not self._has_begun, True
        if not len(rows):  # One empty frame gives its columns to an output that gets no rows.
            has_columns = is_first and not isinstance(rows.values, list)
            return Rows((has_columns and self.sink.prepare_dataframe(rows.values)) or [])
        if rows.sequence_numbers is not None:  # The last stage must sort them, one by one.
            kept, prepared = self._prepare_each(rows)
            return kept.with_values(prepared)
        if (items := self._prepare_together(rows.values)) is not None:
            self.error_handler.succeeded()
            return Rows(items)
        if isinstance(rows.values, list):
            return Rows(self._prepare_each(rows)[1])
        kept, prepared = self._prepare_each(rows.numbered(0))
        if 0 < len(kept) < len(rows):  # A dead letter must not cost the other rows their types.
            rest = rows.at([position for (position,) in kept.sequence_tuples()])
            prepared = self._prepare_together(rest.values) or prepared
        return Rows(prepared)

    def _prepare_together(self, values: Any) -> list[Any] | None:
        if isinstance(values, list):
            return self.sink.prepare_batch(values)
        return self.sink.prepare_dataframe(values)

    def _prepare_each(self, rows: Rows) -> tuple[Rows, list[Any]]:
        records = rows.as_records().without_types()
        kept, prepared = self.error_handler.apply(self.sink.prepare, records)
        self.prepared_rows = len(kept)
        return kept, prepared


class SortAndPrepare(Prepare, Stateful):
    """Tasks take turns to prepare a whole batch, whose rows must first be put in order."""

    turns = Turns.WORKING
    has_state = False

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        return [rows, *[Rows([])] * (tasks - 1)]

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        pass

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        return self.apply(replace(inputs[0], sequence_numbers=None), batch)


class OutputOperator(Operator):
    """An operator that the last stage handles."""


@dataclass
class Write(OutputOperator):
    sink: Sink[Any]


@dataclass
class Reply(OutputOperator):
    function: str
    answer: Callable[[str, list[Any]], object]
    """Makes the answer from the call's arguments and the rows that the call produced."""
