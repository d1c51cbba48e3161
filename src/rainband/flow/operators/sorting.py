"""The operator that emits each key's records in the order of their event time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count

from rainband.flow.operators.base import BatchContext, KeyedState, Stateful
from rainband.flow.operators.keyed_state import pop_all, put_all, restore_items
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.timers import Timers
from rainband.flow.operators.watermarks import without_late
from rainband.flow.times import END_OF_TIME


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
        records = pop_all(self.state, due, are_constant=True)
        released = Rows.generated_at(
            self.number,
            (
                ((time, sort_key(key), serial), (key, record))
                for (key, time, serial), record in zip(due, records, strict=True)
            ),
        )
        keys, values = ([pair[part] for pair in released.values] for part in (0, 1))
        return replace(released, keys=keys, values=values)

    def output_watermark(self, batch: BatchContext) -> int:
        return batch.watermark
