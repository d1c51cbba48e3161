"""The operators that keep a panel's summary, and that look into steps to answer for it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from heapq import nlargest
from operator import itemgetter
from typing import Any

from rainband.core.errors import TopologyError
from rainband.flow.operators.aggregates import Aggregate
from rainband.flow.operators.base import (
    BatchContext,
    ChangelogMode,
    KeyedState,
    PanelQuery,
    ShuffleBuffer,
    Stateful,
)
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.rows import Rows
from rainband.flow.panels.summarizers import (
    MAX_POINTS,
    MAX_SERIES,
    Rate,
    RowFunction,
    Summarizer,
    Total,
    as_number,
    chart,
    series_name,
)
from rainband.flow.times import NEVER, SECOND

_SUMMARY = "summary"


@dataclass
class KeepSummary(Stateful):
    """Each sender boils its own rows down, so only summaries travel and are saved."""

    summarizer: Summarizer
    form: str
    """What its summary means. One that was saved in another form is dropped."""
    is_single = True

    @property
    def settings(self) -> dict[str, Any]:
        return {"form": self.form}

    @property
    def needs_order(self) -> bool:
        return False

    @property
    def summary(self) -> Any:
        return self.state.values[_SUMMARY]

    def output_mode(self, input_mode: ChangelogMode) -> ChangelogMode:
        if input_mode is ChangelogMode.CALL:
            raise TopologyError("A function's stream cannot be shown: only reply() can end it.")
        if input_mode is ChangelogMode.UPDATES and isinstance(self.summarizer, Total):
            raise TopologyError(
                "A counter would take each update of an endless aggregate as a new record: "
                "call show_counter() on the aggregate itself."
            )
        return input_mode

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return _SummaryBuffer(self.summarizer, error_handler)

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self.state.values.setdefault(_SUMMARY, self.summarizer.summarize([]))
        self._has_ended = False

    def step(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        summarizer, parts = self.summarizer, inputs[0].values
        if parts or (isinstance(summarizer, Rate) and not self._has_ended):
            news = summarizer.stamp(summarizer.merge_all(parts), batch.time)
            self.state.values[_SUMMARY] = summarizer.merge(self.summary, news)
        if parts:
            self.state.touch([_SUMMARY])
        self._has_ended |= batch.is_last
        return Rows([])


class _SummaryBuffer(ShuffleBuffer):
    def __init__(self, summarizer: Summarizer, error_handler: ErrorHandler) -> None:
        super().__init__()
        self._summarizer, self._error_handler, self._extractor = (
            summarizer,
            error_handler,
            summarizer.extractor,
        )
        self._values: list[Any] = []

    def add(self, rows: Rows) -> None:
        self._values += (
            self._error_handler.apply(self._extractor, rows)[1] if self._extractor else rows.values
        )

    def take(self, *, is_checkpoint: bool) -> Rows:
        values, self._values = self._values, []
        return Rows([self._summarizer.summarize(values)] if values else [])


@dataclass
class InspectState(PanelQuery):
    """Each task of the host gives one row, which `inspect` makes of what that task holds."""

    inspect: Callable[[Any], Any]

    def query(self, rows: Rows, host: Stateful) -> Rows:
        _, found = self.error_handler.apply(lambda _: self.inspect(host), rows)
        return Rows(found)


Line = tuple[tuple[int, float | None], ...]

_MIN_GAP = SECOND // 2
_GAP_PER_KEY = 100
"""In microseconds. Finding the leaders takes about a hundredth of that."""
_GAPS_PER_LINE = MAX_POINTS // 2


@dataclass
class TopKeysHistory(PanelQuery):
    """It gives (score, name, line) for the leaders of each task."""

    part: str
    y_of: RowFunction
    score_of: RowFunction

    def listener(self, restore: Callable[[str], KeyedState]) -> "_HistoryRecorder":
        return _HistoryRecorder(self, restore(self.part))

    def query(self, rows: Rows, host: Stateful) -> Rows:
        assert isinstance(host, Aggregate)
        (history,) = (
            each
            for each in host.listeners
            if isinstance(each, _HistoryRecorder) and each.history.part == self.part
        )
        _, found = self.error_handler.apply(lambda _: history.lines(host), rows)
        return Rows(
            [(score, series_name(key), line) for each in found for score, key, line in each]
        )


def history_chart(leaders: Iterable[tuple[float, str, Line]]) -> dict[str, Any]:
    best = nlargest(MAX_SERIES, leaders, itemgetter(0, 1))
    return chart({name: line for _, name, line in best}, is_time=True)


class _HistoryRecorder:
    """A key's line is saved in that key's shard, so it follows the key to another task."""

    def __init__(self, history: TopKeysHistory, state: KeyedState) -> None:
        self.history, self._state = history, state
        ends = (line[-1][0] for line in state.values.values())
        self._changed_at = max(ends, default=NEVER)
        self._due_at, self._has_changed = NEVER, False

    def on_batch(self, table: Aggregate, batch: BatchContext, *, has_changed: bool) -> None:
        if has_changed or (self._changed_at == NEVER and table.state.values):
            self._changed_at, self._has_changed = batch.time, True
        if self._has_changed and (batch.time >= self._due_at or batch.is_last):
            with suppress(Exception):  # Whoever looks at the panel is told of it.
                self._sample(table)
            began = min((line[0][0] for line in self._state.values.values()), default=batch.time)
            self._has_changed = False
            self._due_at = batch.time + max(
                _MIN_GAP,
                _GAP_PER_KEY * len(table.state.values),
                (batch.time - began) // _GAPS_PER_LINE,
            )

    def lines(self, table: Aggregate) -> list[tuple[float, Any, Line]]:
        """Each ends with its value as it is now."""
        score_of, now = self.history.score_of, self._changed_at
        scored = ((as_number(score_of(entry)) or 0, entry) for entry in table.peek_entries())
        lines = []
        for score, entry in nlargest(MAX_SERIES, scored, itemgetter(0)):
            before = (each for each in self._state.values.get(entry.key, ()) if each[0] < now)
            lines.append((score, entry.key, (*before, (now, as_number(self.history.y_of(entry))))))
        return lines

    def _sample(self, table: Aggregate) -> None:
        lines = {key: line for _, key, line in self.lines(table)}
        for key in self._state.values.keys() - lines.keys():
            self._state.pop(key)
        for key, line in lines.items():
            self._state.put(key, _thinned(line) if len(line) >= MAX_POINTS else line)


def _thinned(line: Line) -> Line:
    gap = (line[-1][0] - line[0][0]) // _GAPS_PER_LINE + 1
    return (line[0], *{(x - line[0][0]) // gap: (x, y) for x, y in line[1:]}.values())
