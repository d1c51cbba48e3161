"""The operators of tumbling and sliding windows over records."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse, repeat
from typing import Any

from rainband.flow.operators.aggregates import Aggregation
from rainband.flow.operators.base import BatchContext, KeyedState, Stateless
from rainband.flow.operators.error_handler import StepError
from rainband.flow.operators.keyed_state import OF_EVERY_TASK, pop_all, restore_items
from rainband.flow.operators.panes import Pane, PaneMerger, Totals
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.windows import GridAssigner, WindowAggregate, WindowTotal, on_time
from rainband.flow.times import END_OF_TIME, NEVER


@dataclass
class AssignWindows(Stateless):
    """Keys each record by its `Pane`. Without a `merge`, every open window is a pane of its own."""

    assigner: GridAssigner
    aggregation: Aggregation
    keeps_times = True  # The next operator gives each window's row a time.

    def apply(self, rows: Rows, batch: BatchContext) -> Rows:
        if not (rows := on_time(rows, self.assigner)):
            return rows
        if calendar := self.assigner.calendar:
            watermarks = rows.watermarks and calendar.positions(rows.watermarks)
            rows = replace(rows, times=calendar.positions(rows.times), watermarks=watermarks)
        if self.assigner.grid.overlaps > 1 and self.aggregation.merge is None:
            return self._copy_to_windows(rows)
        return Rows(rows.values, self._panes(rows), rows.sequence_numbers)

    def _panes(self, rows: Rows) -> list[Pane]:
        if rows.watermarks is None:
            earliest, latest = zip(*self._starts([min(rows.times), max(rows.times)]), strict=True)
            if earliest == latest:  # As is usual in a busy stream. A key's records share a tuple.
                by_key = {key: (key, *latest) for key in set(rows.keys)}
                return list(map(by_key.__getitem__, rows.keys))
        return list(zip(rows.keys, *self._starts(rows.times, rows.watermarks), strict=True))

    def _starts(self, times: list[int], watermarks: list[int] | None = None) -> list[list[int]]:
        """Return the columns that follow the key in a `Pane`."""
        lasts = self.assigner.grid.last_starts(times)
        if self.assigner.grid.overlaps == 1:
            return [lasts]
        if watermarks:  # A record is left out of the windows that had closed when it arrived.
            times = list(map(max, times, watermarks))
        return [self.assigner.grid.first_starts(times), lasts]

    def _copy_to_windows(self, rows: Rows) -> Rows:
        # Otherwise a bad record would be a failure, and a dead letter, for each window.
        rows, _ = self.aggregation.single_totals(self.error_handler, rows)
        watermarks = rows.watermarks or repeat(NEVER)
        starts = list(map(self.assigner.grid.open_starts, rows.times, watermarks))
        copies = replace(rows, times=None).expand(
            [[record] * len(own) for record, own in zip(rows.values, starts, strict=True)]
        )
        copies.keys = [
            (key, start) for key, own in zip(rows.keys, starts, strict=True) for start in own
        ]
        return copies


class SlidingWindows(WindowAggregate):
    """The state has a total for each `Pane`, until the pane's last window has closed."""

    assigner: GridAssigner

    def partition(self, rows: Rows, tasks: int) -> list[Rows]:
        keys = [pane[0] for pane in rows.keys]
        shares = Rows(range(len(rows)), keys).partition(tasks)
        return [rows.at(share.values) for share in shares]

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self.state = restore_items(restore, "values")
        self._progress = restore_items(restore, "progress")
        self._overlaps = self.assigner.grid.overlaps if self.aggregation.merge else 1
        if self._overlaps == 1 and any(pane[1] < pane[-1] for pane in self.state.values):
            raise StepError("its open windows were saved with merge=: keep it, or use a new state.")
        self._merger = self._merger_of(list(self.state.values) if self.closes else [])

    @property
    def _open_from(self) -> int:
        """The start of the first window that has not closed. Older panes are in no earlier one."""
        return int(self._progress.values.get(OF_EVERY_TASK, NEVER))

    def _add_and_close(self, rows: Rows, now: int) -> list[WindowTotal]:
        totals, open_from = self.state.values, self._open_from
        stop = max(self.assigner.grid.first_end(now) - self.assigner.grid.size, NEVER)
        if self._overlaps > 1 and min([stop, *(pane[1] for pane in rows.keys or ())]) < open_from:
            self._reopen()
        fresh = dict.fromkeys(filterfalse(totals.__contains__, rows.keys or ()))
        self._absorb(rows)
        if not self.closes:
            return []
        self._merger.add(list(filter(totals.__contains__, fresh)))
        closed = list(self._flattened(self._merger.windows_before(stop)))
        pop_all(self.state, self._merger.take_finished())
        if self._overlaps > 1 and stop != self._open_from:
            self._progress.put(OF_EVERY_TASK, stop)
        return closed

    def open_windows(self, keys: Collection[Any] | None = None) -> Iterator[WindowTotal]:
        panes = [pane for pane in self.state.values if keys is None or pane[0] in keys]
        return self._flattened(self._merger_of(panes).windows_before(END_OF_TIME))

    def _reopen(self) -> None:
        """Let closed windows take records again, without the panes that they have already had.

        That happens in a later run, or if the first timestamp proves to have been wrong.
        """
        open_from = self._open_from
        begun = [pane for pane in self.state.values if pane[1] < open_from]
        rests = [(pane[0], open_from, pane[-1]) for pane in begun]
        self._absorb(Rows(pop_all(self.state, begun), rests))
        self._progress.pop(OF_EVERY_TASK)
        self._merger = self._merger_of(list(self.state.values) if self.closes else [])

    def _merger_of(self, panes: list[Pane]) -> PaneMerger:
        every, merged = self.assigner.grid.every, self.aggregation.merged
        merger = PaneMerger(self.state.values, every, self._overlaps, merged)
        merger.add(panes, self._open_from if self._overlaps > 1 else NEVER)
        return merger

    def _flattened(self, windows: Iterable[tuple[int, Totals]]) -> Iterator[WindowTotal]:
        size = self.assigner.grid.size
        for start, totals in windows:
            yield from zip(totals, repeat(start), repeat(start + size), totals.values())
