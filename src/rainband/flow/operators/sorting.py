"""The operator that emits each key's records in the order of their event time."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count, repeat
from operator import itemgetter

from rainband.flow.operators.base import BatchContext, KeyedState, Stateful
from rainband.flow.operators.by_key import sorted_by_key
from rainband.flow.operators.keyed_state import pop_all, put_all, restore_items
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import AFTER_ALL_RECORDS, Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.operators.watermarks import without_late
from rainband.flow.times import END_OF_TIME

_in_order = itemgetter(1, 0, 2)


@dataclass
class SortByTime(Stateful):
    """Holds each record, named (key, time, serial number), until the watermark reaches it."""

    keeps_times = True
    accepts_updates = False

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        self.state, self._timers = restore_items(restore, "records"), Timers()
        held = list(self.state.values)
        self._timers.set_all(held, [time for _, time, _ in held])
        self._serials = count(1 + max((serial for _, _, serial in held), default=0))

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        if rows := without_late(inputs[0], self.error_handler):
            names = list(zip(rows.keys, rows.times, self._serials, strict=False))
            put_all(self.state, dict(zip(names, rows.values, strict=True)))
            self._timers.set_all(names, rows.times)
        due, _ = self._timers.take_due_with_times(END_OF_TIME if batch.is_last else batch.watermark)
        if not due:
            return Rows([])
        due = sorted_by_key(due, _in_order)
        keys, times, serials = (list(map(itemgetter(field), due)) for field in range(3))
        rows = Rows(pop_all(self.state, due, are_constant=True), keys, times=times)
        if self.needs_sequence:
            after_records = repeat(AFTER_ALL_RECORDS + self.number)
            rows.sequence_numbers = list(
                zip(after_records, times, map(sort_key, keys), serials, strict=False)
            )
        return rows

    def output_watermark(self, batch: BatchContext) -> int:
        return batch.watermark
