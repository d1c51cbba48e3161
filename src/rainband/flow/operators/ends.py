"""Where a flow's streams begin and end. The coordinator and the output stage do the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rainband.flow.operators.base import Moment, Nature, Operator, Stateless
from rainband.flow.operators.rows import Rows
from rainband.flow.sink import Sink
from rainband.flow.source import Passage, Source


class Beginning(Operator):
    def decode(self, records: Any) -> Any:
        return records


@dataclass
class Read(Beginning):
    source: Source[Any]

    def decode(self, records: Any) -> Any:
        rejected: list[tuple[object, str]] = []
        decoded = self.source.decode(records, lambda *each: rejected.append(each))
        # Where the bad ones stood among the good is not known, so they make a run only alone.
        for record, reason in rejected:
            self.guard.reject(record, reason)
            if len(decoded):
                self.guard.succeeded()
        if len(decoded):
            self.guard.succeeded()
        return (
            decoded if isinstance(decoded, list) or hasattr(decoded, "to_dicts") else list(decoded)
        )


@dataclass
class Tap(Beginning):
    """Stands for the `Prepare` of a sink that takes a source's chunks instead of its records."""

    read: int
    sink: Sink[Passage]

    def decode(self, records: Any) -> Any:
        return [self.sink.prepare(records)]


@dataclass
class TakeCalls(Beginning):
    function: str
    outlives_input: bool = True

    def nature(self, of_input: Nature) -> Nature:
        return Nature.CALL


@dataclass
class Prepare(Stateless):
    sink: Sink[Any]

    def apply(self, rows: Rows, moment: Moment) -> Rows:
        rows, prepared = self.guard.apply(self.sink.prepare, rows)
        return rows.with_values(prepared)


class Ending(Operator):
    pass


@dataclass
class Write(Ending):
    sink: Sink[Any]


@dataclass
class Reply(Ending):
    function: str
    answer: Callable[[str, list[Any]], object]
    """From the call's arguments and the rows that it led to."""
