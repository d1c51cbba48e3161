"""The operator that calls a user's functions for each key's records and timers."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, count
from typing import Any

from rainband.core.runtime.failure import Failure
from rainband.flow.key_context import KeyContext, KeyTimers
from rainband.flow.operators.base import BatchContext, KeyedState, Stateful
from rainband.flow.operators.error_handler import retry_delay_secs
from rainband.flow.operators.keys import sort_key
from rainband.flow.operators.rows import Rows
from rainband.flow.operators.stateless import as_list
from rainband.flow.operators.timers import Timers
from rainband.flow.times import END_OF_TIME, NEVER
from rainband.state import plain

KeyFunction = Callable[[KeyContext[Any], Any], Iterable[Any] | None]
_Held = tuple[Any, KeyTimers]
"""A key's state and its timers."""


@dataclass(slots=True)
class _Result:
    """What one call gave. A failed timer is reported only once its key's calls are final."""

    key: Any
    time: int
    outputs: Sequence[Any]
    failure: tuple[str, Failure] | None = None


@dataclass
class Process(Stateful):
    """An event-time timer fires after all the records that are not later than it."""

    on_record: KeyFunction
    on_timer: KeyFunction | None
    by_event_time: bool
    is_sorted: bool
    """Whether the records come in the order of their event time."""
    accepts_updates = False

    @property
    def settings(self) -> dict[str, Any]:
        return {"event time": self.by_event_time}

    @property
    def has_timers(self) -> bool:
        return self.on_timer is not None

    @property
    def keeps_times(self) -> bool:  # type: ignore[override]
        return self.by_event_time

    @property
    def keeps_positions(self) -> bool:  # type: ignore[override]
        return not self.by_event_time

    def open(self, restore: Callable[[str], KeyedState]) -> None:
        super().open(restore)
        self._queues = {True: Timers(), False: Timers()}
        """By whether they go by event time. A key whose timer has moved stays here until then."""
        self._queued: dict[bool, dict[Any, int]] = {True: {}, False: {}}
        self._context = KeyContext[Any]()
        self._context._has_event_time = self.by_event_time
        self._latest = self._watermark = NEVER
        self._settle(list(self.state.values), has_changed=False)

    def process(self, inputs: list[Rows], batch: BatchContext) -> Rows:
        self._context._real_time = batch.time
        results, of_records = self._fire_due(False, batch.time), Rows([])
        if rows := inputs[0]:
            outputs, fired = self._process_records(rows, batch)
            if not self.is_sorted:
                of_records = rows.expand(outputs)
            for at in sorted({*fired, *compress(count(), outputs)}) if self.is_sorted else ():
                results += [*fired.get(at, ()), _Result(rows.keys[at], rows.times[at], outputs[at])]
        if self.by_event_time:
            if batch.watermark != END_OF_TIME:
                self._watermark = max(self._watermark, batch.watermark)
            results += self._fire_due(True, self._watermark - 1)
            if batch.is_last or batch.watermark == END_OF_TIME:
                results += self._fire_due(True, END_OF_TIME)
        return Rows.gather([of_records, self._in_time_order(results)])

    def output_watermark(self, batch: BatchContext) -> int:
        return batch.watermark if self.by_event_time else END_OF_TIME

    def view(self, key: Any) -> Any:
        return plain.copy(self.state.values.get(key, (None,))[0])

    def _in_time_order(self, results: list[_Result]) -> Rows:
        for result in results:
            if result.failure:
                name, failure = result.failure
                self.error_handler.failed({"key": result.key, "timer": name}, failure)
        outputs = ((result, output) for result in results for output in result.outputs)
        keyed = (
            ((result.time, sort_key(result.key), number), output)
            for number, (result, output) in enumerate(outputs)
        )
        return Rows.generated_at(self.number, keyed)

    def _process_records(
        self, rows: Rows, batch: BatchContext
    ) -> tuple[list[Sequence[Any]], dict[int, list[_Result]]]:
        """Return each record's outputs, and by its position, the results of timers before it."""
        keys, records, is_sorted = rows.keys, rows.values, self.is_sorted
        times = rows.times if self.by_event_time else [batch.time] * len(rows)
        outputs: list[Sequence[Any]] = [()] * len(rows)
        fired: dict[int, list[_Result]] = {}
        self._latest = max(self._latest, *times)

        def add(held: _Held, at: int) -> _Held:
            key, time = keys[at], times[at]
            results: list[_Result] | None = None
            if fired:  # A key's calls are made again if one of them fails.
                fired.pop(at, None)
            outputs[at] = ()
            for by_event_time, due in held[1].values() if is_sorted else ():
                if by_event_time and due < time:
                    held = self._fire(key, held, True, time - 1, results := [])
                    break
            held, outputs[at] = self._call(self.on_record, key, held, time, records[at])
            if results:
                fired[at] = results
            return held

        held = self.state.values
        self._settle(self.error_handler.fold(held, rows, lambda: (None, {}), add, range(len(rows))))
        return outputs, fired

    def _fire_due(self, by_event_time: bool, now: int) -> list[_Result]:
        results: list[_Result] = []
        held, queued = self.state.values, self._queued[by_event_time]
        keys = [
            key
            for key in self._queues[by_event_time].take_due(now)
            if queued.get(key, END_OF_TIME) <= now
        ]
        for key in keys:
            del queued[key]
            if key in held:
                held[key] = self._fire(key, held[key], by_event_time, now, results)
        self._settle([key for key in keys if key in held])
        return results

    def _fire(
        self, key: Any, held: _Held, by_event_time: bool, now: int, results: list[_Result]
    ) -> _Held:
        """Call `on_timer` for each of the key's timers that is due, in order of time."""
        # When the input ends, a timer that sets itself again would otherwise never stop.
        fired: set[str] = set()
        while due := [
            (time, name)
            for name, (own_clock, time) in held[1].items()
            if own_clock == by_event_time and time <= now and name not in fired
        ]:
            due_time, name = min(due)
            del held[1][name]
            if now == END_OF_TIME or not by_event_time:
                fired.add(name)
            if self.by_event_time and not by_event_time:
                due_time = max(self._watermark, self._latest)
            held, result = self._call_timer(key, held, due_time, name)
            results.append(result)
        return held

    def _call_timer(self, key: Any, held: _Held, due: int, name: str) -> tuple[_Held, _Result]:
        assert self.on_timer
        restore, tries = plain.snapshot(held), 0
        while True:
            try:
                held, outputs = self._call(self.on_timer, key, held, due, name, is_timer=True)
            except Exception as error:
                held = restore()
                if (delay := retry_delay_secs(error, tries := tries + 1)) is None:
                    return held, _Result(key, due, [], (name, Failure.raised(error)))
                time.sleep(delay)
            else:
                return held, _Result(key, due, outputs)

    def _call(
        self,
        function: KeyFunction,
        key: Any,
        held: _Held,
        time: int,
        subject: Any,
        *,
        is_timer: bool = False,
    ) -> tuple[_Held, Sequence[Any]]:
        context = self._context
        context.key, (context.state, context._timers) = key, held
        context._time, context._is_timer = time, is_timer
        outputs = function(context, subject)
        listed = () if outputs is None else as_list(outputs)
        if context._timers and self.on_timer is None:
            raise ValueError("a timer was set, so process() needs on_timer=")
        return (context.state, context._timers), listed

    def _settle(self, keys: list[Any], *, has_changed: bool = True) -> None:
        """Save these keys, delete those that hold nothing, and queue their next timers."""
        if has_changed:
            self.state.touch(keys)
        for key in keys:
            state, timers = self.state.values[key]
            if state is None and not timers:
                self.state.pop(key)
            for by_event_time, due in timers.values():
                if due < self._queued[by_event_time].get(key, END_OF_TIME):
                    self._queued[by_event_time][key] = due
                    self._queues[by_event_time].set(key, due)
