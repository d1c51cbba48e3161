"""The operators at which streams begin and end. The runtime does the reading and the writing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rainband.flow.operators.base import BatchContext, ChangelogMode, Operator, Stateless
from rainband.flow.operators.rows import Rows
from rainband.flow.sink import Sink
from rainband.flow.source import RawChunk, Source


class InputOperator(Operator):
    """An operator that the coordinator feeds."""

    def decode(self, records: Any) -> Any:
        return records


@dataclass
class Read(InputOperator):
    source: Source[Any]

    def decode(self, records: Any) -> Any:
        rejected: list[tuple[object, str]] = []
        decoded = self.source.decode(records, lambda *rejection: rejected.append(rejection))
        # The order of good and bad records is unknown, so failures count as consecutive only if
        # the chunk has no good record.
        for record, reason in rejected:
            self.error_handler.reject(record, reason)
            if len(decoded):
                self.error_handler.succeeded()
        if len(decoded):
            self.error_handler.succeeded()
        return (
            decoded if isinstance(decoded, list) or hasattr(decoded, "to_dicts") else list(decoded)
        )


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

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows, prepared = self.error_handler.apply(self.sink.prepare, rows)
        return rows.with_values(prepared)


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
