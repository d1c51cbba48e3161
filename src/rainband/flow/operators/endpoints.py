"""Where a flow's streams begin and end. The coordinator and the output stage do the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rainband.flow.operators.base import BatchContext, ChangelogMode, Operator, Stateless
from rainband.flow.operators.rows import Rows
from rainband.flow.sink import Sink
from rainband.flow.source import Passage, Source


class InputOperator(Operator):
    def decode(self, records: Any) -> Any:
        return records


@dataclass
class Read(InputOperator):
    source: Source[Any]

    def decode(self, records: Any) -> Any:
        rejected: list[tuple[object, str]] = []
        decoded = self.source.decode(records, lambda *each: rejected.append(each))
        # Where the bad ones stood among the good is not known, so they make a run only alone.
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
    """Stands for the `Prepare` of a sink that takes a source's chunks instead of its records."""

    read: int
    sink: Sink[Passage]

    def decode(self, records: Any) -> Any:
        return [self.sink.prepare(records)]


@dataclass
class ReadCalls(InputOperator):
    function: str
    outlives_input: bool = True

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        return ChangelogMode.CALL


@dataclass
class Prepare(Stateless):
    sink: Sink[Any]

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows, prepared = self.error_handler.apply(self.sink.prepare, rows)
        return rows.with_values(prepared)


class OutputOperator(Operator):
    pass


@dataclass
class Write(OutputOperator):
    sink: Sink[Any]


@dataclass
class Reply(OutputOperator):
    function: str
    answer: Callable[[str, list[Any]], object]
    """From the call's arguments and the rows that it led to."""
