"""The steps behind `show_counter`, `show_table` and `show_line`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple
from zlib import crc32

from rainband.core.errors import TopologyError
from rainband.flow.graph import Graph
from rainband.flow.operators.aggregates import Aggregate
from rainband.flow.operators.base import Onlooker
from rainband.flow.operators.ends import Reply
from rainband.flow.operators.stateless import Merge
from rainband.flow.operators.windows import Held, Windowing
from rainband.flow.panels.declaring import add_panel, title_of
from rainband.flow.panels.digests import Digest, RowFunction
from rainband.flow.panels.history import Trace, draw
from rainband.flow.panels.operators import KeepSummary, Survey

_EVERY_SECS = 1.0


class OpenWindows(NamedTuple):
    """How a panel shows windows that have not closed yet."""

    step: int
    tally: Callable[[Iterable[Held]], Any]
    """Of the windows that one task holds."""
    rows: Callable[[list[Any]], Iterable[Any]]
    """From the tallies of all tasks, rows like those that closed windows give."""


class _Open(NamedTuple):
    found: Any
    is_all: bool
    """Windows that stay open to the end of the input are still held after it."""


@dataclass
class Showing:
    """Nothing that it adds is numbered, so it cannot rename the flow's own steps."""

    graph: Graph
    title: str
    name: str | None

    def __post_init__(self) -> None:
        if not (isinstance(self.title, str) and self.title):
            raise TopologyError(f'A panel needs a title, such as "Clicks", not {self.title!r}.')
        self._name = _name_from(self.title) if self.name is None else self.name

    def stream(self, step: int, digest: Digest) -> None:
        self._ask(digest.kind, [self._keep(step, digest)], lambda found: digest.answer(found[0]))

    def table(self, step: int, digest: Digest) -> None:
        def look(table: Aggregate) -> Any:
            return digest.of_rows(table.glance())

        self._ask(
            digest.kind,
            [(step, Survey(look))],
            lambda found: digest.answer(digest.merge_all(found)),
        )

    def history(self, step: int, y_of: RowFunction, score_of: RowFunction) -> None:
        self._ask("line", [(step, Trace(f"panel.{self._name}", y_of, score_of))], draw)

    def windows(self, step: int, digest: Digest, source: OpenWindows | None = None) -> None:
        """`step` gives the rows of closed windows. Without a `source`, it holds the open ones."""

        def look(host: Windowing) -> _Open:
            found = source.tally(host.held()) if source else digest.of_rows(host.glance())
            return _Open(found, is_all=not host.closes)

        def answer(rows: list[Any]) -> object:
            opened = [each for each in rows if isinstance(each, _Open)]
            closed = [each for each in rows if not (isinstance(each, _Open) or opened[0].is_all)]
            found = [each.found for each in opened]
            summaries = [digest.of_rows(source.rows(found))] if source else found
            return digest.answer(digest.merge_all(closed + summaries))

        visits = [self._keep(step, digest), (source.step if source else step, Survey(look))]
        self._ask(digest.kind, visits, answer)

    def _keep(self, step: int, digest: Digest) -> tuple[int, Onlooker]:
        given = (name for name, value in vars(digest).items() if callable(value))
        keeper = KeepSummary(digest, " ".join([type(digest).__name__, *given]))
        kept = self.graph.add(title_of(self._name), keeper, step)
        return kept, Survey(attrgetter("summary"))

    def _ask(
        self, kind: str, visits: list[tuple[int, Onlooker]], answer: Callable[[list[Any]], object]
    ) -> None:
        graph = self.graph
        questions = add_panel(graph, self._name, kind, self.title, _EVERY_SECS)
        title = graph.steps[questions].title
        found = [graph.add(title, visitor, questions, host=host) for host, visitor in visits]
        reply = Reply(graph.panels[-1].function, lambda _, rows: answer(rows))
        graph.add(title, reply, graph.add(title, Merge(), *found))


def _name_from(title: str) -> str:
    words = "-".join(re.findall(r"[a-z0-9]+", title.lower()))[:80]
    if words and title.isascii():
        return words
    return f"{words or 'panel'}-{crc32(title.encode(errors='replace')):08x}"
