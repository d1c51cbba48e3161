"""`Flow`, the entry point of the fluent API."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeVar

from rainband.core.errors import TopologyError
from rainband.engines.local import Job, Report
from rainband.flow.event_time import TimeOf, add_timestamps
from rainband.flow.graph import Graph, checked_name
from rainband.flow.launch import Launchable
from rainband.flow.operators.endpoints import Read
from rainband.flow.panels.steps import add_panel, with_panels_qualified
from rainband.flow.source import Source
from rainband.flow.stream_base import checked_lateness, optional_duration
from rainband.flow.streams import DataStream, add_function
from rainband.flow.times import Duration
from rainband.fs import PathOrUrl

T = TypeVar("T")


class Flow(Launchable):
    """A graph of steps whose results count each record exactly once, even after failures.

    Args:
        name: Identifies the flow's state, and is its topology's name on a cluster.
        settings: Plain values that the state depends on. A state made with others is refused.
    """

    def __init__(self, name: str, *, settings: Mapping[str, Any] | None = None) -> None:
        self.name = checked_name(name, "a flow")
        self._graph = Graph(self.name, settings or {})

    def read(
        self,
        source: Source[T],
        *,
        time: "TimeOf[T] | None" = None,
        lateness: Duration | None = None,
        idle: Duration | None = None,
        name: str | None = None,
    ) -> DataStream[T]:
        """Return a stream of the source's records.

        Args:
            time: A record's event time, which later windows and joins go by: the name of a column,
                an expression or a function.
            lateness: How far out of order the records of one partition or file may be. The default
                is 10 s for an unbounded source, and no limit for a bounded one.
            idle: After this long with no record, the source's event time follows the wall clock.
                By default, only records move it.
        """
        if not isinstance(source, Source):
            raise TopologyError(
                f"read() takes a source, not a {type(source).__name__}: use read_lines(path), "
                "posts.read_posts(path), read_values(items) or another from rainband.connectors."
            )
        graph = self._graph
        step = graph.add(
            title := graph.title("read", name),
            Read(source),
            lateness=checked_lateness(lateness, time is not None),
            idle=optional_duration(idle, "idle"),
        )
        if time is not None:
            # A name of its own, or the source's good records would hide that no time is usable.
            title = title._replace(name=f"{title.name}.time", kind="time")
            step = add_timestamps(graph, title, step, time, gives_event_time=True)
        return DataStream(graph, step)

    def function(self, name: str, *, outlives_input: bool = True) -> DataStream[str]:
        """Return a stream of the arguments of each `rainband call NAME ARGS`. End it with `reply`.

        Each call runs by itself: its aggregates begin empty, and emit their final rows at once.
        With `outlives_input`, the flow goes on answering after its input has ended.
        """
        return add_function(self._graph, name, outlives_input=outlives_input)

    def panel(
        self, name: str, *, kind: str, title: str | None = None, every_secs: float = 1.0
    ) -> DataStream[str]:
        """Like `function`, for the dashboard, which sends "" every `every_secs` while it is open.

        The answer must have the form that `kind` needs. A panel keeps no finished flow running.
        """
        return DataStream(self._graph, add_panel(self._graph, name, kind, title, every_secs))

    def forget(self, *steps: str) -> None:
        """Delete the saved state of these steps, which the flow no longer has."""
        self._graph.forgotten.update(steps)

    def run(
        self,
        *,
        state: str | PathLike[str] | None = None,
        workers: int = 1,
        config: Mapping[str, Any] | None = None,
        dead_letters: PathOrUrl | None = None,
    ) -> Report:
        """Run on the embedded engine, to the end of the input. Short for `Job(flow, ...).run()`."""
        return Job(
            self, state=state, workers=workers, config=config, dead_letters=dead_letters
        ).run()

    def graph(self, config: Mapping[str, Any]) -> Graph:
        return with_panels_qualified(self._graph, self.name, config)
