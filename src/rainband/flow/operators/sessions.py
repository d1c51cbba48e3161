"""The operators of session windows over records."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from rainband.flow.operators.aggregates import Aggregation
from rainband.flow.operators.base import BatchContext, KeyedState, ShuffleBuffer, Stateless
from rainband.flow.operators.by_key import grouped
from rainband.flow.operators.error_handler import ErrorHandler
from rainband.flow.operators.keyed_state import pop_all, restore_items
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.sorted_groups import Item, SortedGroups, time_of
from rainband.flow.operators.timers import Timers
from rainband.flow.operators.windows import SessionAssigner, WindowAggregate, WindowTotal, on_time
from rainband.flow.times import END_OF_TIME


@dataclass
class BeginSessions(Stateless):
    """Turns each record that is on time into the total of a session of its own."""

    assigner: SessionAssigner
    aggregation: Aggregation
    keeps_times = True

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        rows = on_time(rows, self.assigner)
        rows, totals = self.aggregation.single_totals(self.error_handler, rows)
        return Rows(totals, rows.keys, rows.sequence_numbers, rows.times)


class SessionWindows(WindowAggregate):
    """The state has (end, total) for each session, which is named (key, start)."""

    assigner: SessionAssigner

    @property
    def needs_order(self) -> bool:
        return True

    def shuffle_buffer(self, error_handler: ErrorHandler) -> ShuffleBuffer:
        return ShuffleBuffer()

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self.state = restore_items(restore, "sessions")
        of_format_1 = restore("values")
        for key in list(of_format_1.values):
            for start, end, total in of_format_1.pop(key):
                self.state.put((key, start), (end, total))
        self._index, self._timers = SortedGroups(), Timers()
        self._index.add(sessions := sorted(self.state.values, key=time_of))
        if self.closes:
            self._timers.set_all(sessions, [self.state.values[name][0] for name in sessions])

    def open_windows(self, keys: Collection[Any] | None = None) -> Iterator[WindowTotal]:
        held = self.state.values
        sessions = held if keys is None else chain.from_iterable(map(self._index.of, keys))
        return (session + held[session] for session in sessions)

    def _add_and_close(self, rows: Rows, now: int) -> list[WindowTotal]:
        times, totals = (grouped(rows.keys or (), own or ()) for own in (rows.times, rows.values))
        for key, own_times in times.items():
            self._add(key, zip(own_times, totals[key], strict=True))
        held, ended = self.state.values, []
        for session in filter(held.__contains__, self._timers.take_due(now)):
            if (end := held[session][0]) <= now:
                ended.append(session)
            else:  # A session keeps its timer while it grows.
                self._timers.set(session, end)
        self._index.remove_earliest(ended)
        return list(map(tuple.__add__, ended, pop_all(self.state, ended)))

    def _add(self, key: Any, records: Iterator[tuple[int, Any]]) -> None:
        merge, gap = self.aggregation.merge, self.assigner.gap
        assert merge is not None
        session, end, total, next_start = self._join(key, *next(records))
        for time, other in records:
            if session[1] <= time < end and (own_end := time + gap) <= next_start:
                total = merge(total, other)
                if own_end > end:  # A call of `max` would take as long as all the rest.
                    end = own_end
            else:
                self.state.put(session, (end, total))
                session, end, total, next_start = self._join(key, time, other)
        self.state.put(session, (end, total))

    def _join(self, key: Any, time: int, total: Any) -> tuple[Item, int, Any, int]:
        """Merge a record with the sessions that it reaches.

        Return the resulting session, its end and its total, and the start of the next session.
        """
        merge, held, end = self.aggregation.merge, self.state.values, time + self.assigner.gap
        assert merge is not None
        session, later = self._index.around(key, time)
        if session and held[session][0] > time:
            earlier_end, earlier_total = held[session]
            end, total = max(end, earlier_end), merge(earlier_total, total)
        else:
            session = None
        if later and later[1] < end:
            self._index.remove(later)
            end, later_total = self.state.pop(later)
            total = merge(total, later_total) if session else merge(later_total, total)
            _, later = self._index.around(key, time)
        if not session:
            self._index.add([session := (key, time)])
            if self.closes:
                self._timers.set(session, end)
        return session, end, total, later[1] if later else END_OF_TIME
