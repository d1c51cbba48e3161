"""Test a real flow without waiting, files or servers.

>>> from rainband import Flow
>>> from rainband.connectors import read_lines, write_jsonl
>>> flow = Flow("words")
>>> flow.read(read_lines("book.txt")).key_by(str.lower).count().write(write_jsonl("counts.jsonl"))
>>> driver = FlowDriver(flow, feed={"read": ["Rain", "rain"]})
>>> driver.step()
>>> driver.crash()
>>> driver.run()
>>> driver.rows("write")
[Entry(key='rain', value=2)]
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from rainband.core.errors import UsageError
from rainband.core.settings import CHECKPOINT_INTERVAL, PANELS_OUTLIVE_INPUT, RuntimeSettings
from rainband.flow import Flow
from rainband.flow.graph import Step
from rainband.flow.launch import ENGINE_CONFIG, make_topology
from rainband.flow.operators.endpoints import Prepare, Read, Write
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.context import RuntimeContext
from rainband.flow.sink import Parcel, Sink
from rainband.flow.source import Chunk, Reading, Source
from rainband.state.memory import MemoryStore
from rainband.testing.topologies import TopologyDriver

_MAX_CLOCK_STEPS = 64
_START = datetime(2030, 1, 1, tzinfo=UTC)


class FlowDriver:
    """Runs every task of a flow, with its state in memory. Sinks only record their rows.

    Args:
        feed: Records or a Polars frame, by source name. They replace what the source reads. For a
            source with partitions, give a dict of those by partition.
        tasks: The parallelism of each step.
        config: Settings. Unless they set a checkpoint interval, every batch is a checkpoint.
        start: The initial time on the manual clock.
    """

    def __init__(
        self,
        flow: Flow,
        *,
        feed: Mapping[str, Iterable[Any] | Mapping[Any, Iterable[Any]]] | None = None,
        tasks: int = 1,
        config: Mapping[str, Any] | None = None,
        start: datetime = _START,
    ) -> None:
        self._fed = dict(feed or {})
        self._feeds: dict[str, _FedSource] = {}
        self._recorders: dict[str, _RecordingSink] = {}
        self._dead_letter_sink = _RecordingSink(None)
        graph = copy(flow.graph({PANELS_OUTLIVE_INPUT: True}))
        sources = [step.title.name for step in graph.steps if isinstance(step.operator, Read)]
        for unknown in self._fed.keys() - sources:
            raise UsageError(f"There is no source {unknown!r} to feed: use one of {sources}.")
        graph.steps = list(map(self._with_test_connector, graph.steps))
        settings = RuntimeSettings.read(config or {}, "The driver")
        if CHECKPOINT_INTERVAL not in (config or {}):
            settings = replace(settings, checkpoint_secs=0)
        self._plan, store = FlowPlan(graph, tasks), MemoryStore()
        context = RuntimeContext(
            flow.name,
            self._plan,
            settings,
            "test",
            lambda **_: store,
            is_durable=True,
            dead_letter_sink=self._dead_letter_sink,
            real_time=lambda: start.timestamp() + self._driver.now,
        )
        self._driver: TopologyDriver = TopologyDriver(make_topology(context), config=ENGINE_CONFIG)

    def feed(self, source: str, records: Iterable[Any], *, partition: object = "") -> None:
        """Give more records to a source that was named in the constructor's `feed`."""
        if source not in self._fed:
            raise UsageError(f"To feed {source!r}, pass feed={{{source!r}: []}} to the driver.")
        self._feeds[source].add(records, partition)

    def end(self, source: str) -> None:
        """End one fed source. A source that follows a bounded source is read only after that."""
        self.feed(source, [])
        self._feeds[source].is_closed = True

    def step(self) -> None:
        """Send about one batch through the flow."""
        self._driver.step()

    def settle(self) -> None:
        """Do all the work that is possible without advancing the clock."""
        self._driver.settle()

    def advance(self, secs: float) -> None:
        """Process the fed records, and then advance the clock by `secs` with no input."""
        steps = min(max(int(secs), 1), _MAX_CLOCK_STEPS)  # A timer's output may set a timer.
        for _ in range(steps):
            self._driver.advance(secs / steps)

    def run(self) -> None:
        """End the input, and process all of it. Functions can still be called afterwards."""
        for feed in self._feeds.values():
            feed.is_closed = True
        self.settle()

    def call(self, function: str, args: object = "") -> str:
        return self._driver.call(function, args)

    def panel(self, name: str, question: str = "") -> Any:
        """Return the data that the dashboard would get for a panel."""
        functions = {panel.name: panel.function for panel in self._plan.panels}
        if name not in functions:
            raise UsageError(f"There is no panel {name!r}: use one of {list(functions)}.")
        return json.loads(self.call(functions[name], question))

    def crash(self) -> None:
        """Lose all that is in memory, as `kill -9` would, and resume from the last checkpoint."""
        for component in (*(stage.name for stage in self._plan.stages), "coordinator"):
            self._driver.crash(component)

    def rows(self, sink: str) -> list[Any]:
        """Return all the rows written to the named sink."""
        if sink not in self._recorders:
            raise UsageError(f"There is no sink {sink!r}: use one of {list(self._recorders)}.")
        recorder = self._recorders[sink]
        return [recorder.prepared[number] for number in recorder.written]

    @property
    def dead_letters(self) -> list[dict[str, Any]]:
        """The dead letters, as dicts with "step", "record", "error" and "traceback"."""
        return list(self._dead_letter_sink.written)

    def _with_test_connector(self, step: Step) -> Step:
        name = step.title.name
        match step.operator:
            case Read(source) if name in self._fed:
                self._feeds[name] = _FedSource(self._fed[name], source)
                return replace(step, operator=Read(self._feeds[name]))
            case Read(source) if source.may_block:
                raise UsageError(f"{name!r} waits for real input: pass feed={{{name!r}: [...]}}.")
            case Prepare(sink):
                self._recorders[name] = _RecordingSink(sink)
                return replace(step, operator=Prepare(self._recorders[name]))
            case Write():
                return replace(step, operator=Write(self._recorders[name]))
        return step


class _FedSource(Source[Any]):
    """Gives the records in the order in which they were fed."""

    may_block = False

    def __init__(self, fed: Any, real: Source[Any]) -> None:
        self.is_endless, self.is_closed, self.schema = real.is_endless, False, real.schema
        by_partition = fed if isinstance(fed, Mapping) else {"": fed}
        self._partitions = list(map(str, by_partition))
        self._records: list[Any] = []
        self._numbers: list[int] = []
        self._last_positions = [-1] * len(by_partition)
        for partition, records in by_partition.items():
            self.add(records, partition)

    def add(self, records: Any, partition: object) -> None:
        if isinstance(records, Mapping):
            raise UsageError("Feed a list of records, even if there is only one.")
        records = list(records.iter_rows(named=True) if hasattr(records, "iter_rows") else records)
        if not records:
            return
        if str(partition) not in self._partitions:
            raise UsageError(
                f"There is no partition {partition!r} to feed: use one of {self._partitions}, or "
                "name it in the driver's feed."
            )
        self._records += records
        self._numbers += [number := self._partitions.index(str(partition))] * len(records)
        self._last_positions[number] = len(self._records) - 1

    def read(self, reading: Reading) -> Iterator[Chunk]:
        position = reading.position or 0
        while (
            records := self._records[position : position + reading.length]
        ) or not self.is_closed:
            numbers = self._numbers[position : (position := position + len(records))]
            chunk = Chunk(records, position)
            if reading.tracks_splits and self._partitions != [""]:
                lags = (None if last >= position else 0 for last in self._last_positions)
                splits = dict(zip(self._partitions, lags, strict=True))
                chunk = chunk._replace(splits=splits, split_numbers=numbers or 0)
            yield chunk


class _RecordingSink(Sink[Any]):
    """Records rows. Only a row's index passes through the store, so a row can be any object."""

    def __init__(self, real: Sink[Any] | None) -> None:
        self.prepared: list[Any] = []
        self.written: list[Any] = []
        self._real = real
        if real:
            self.is_immediate, self.is_keyed = real.is_immediate, real.is_keyed

    def prepare(self, row: Any) -> int:
        if self._real:
            self._real.prepare(row)
        self.prepared.append(row)
        return len(self.prepared) - 1

    def write(self, parcel: Parcel) -> None:
        self.written[len(self.written) if self.is_immediate else parcel.first :] = parcel.rows
