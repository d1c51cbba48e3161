"""Counts a stage's records for the dashboard."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rainband.core.runtime.meter import KEPT_MISHAPS, Counts, Meter
from rainband.flow.layout import Layout
from rainband.flow.operators.base import Nature
from rainband.flow.operators.guard import Letter
from rainband.flow.runtime.messages import Batch, Load
from rainband.flow.runtime.timesheet import Timesheet


def count_records(values: Any) -> int:
    """A record whose class has a method `__record_count__` counts as the number that it returns.

    Unless the first has it, no others are asked, so that other flows pay nothing.
    """
    if isinstance(values, list) and values and _has_count(values[0].__class__):
        return sum(getattr(each, "__record_count__", lambda: 1)() for each in values)
    return len(values)


@lru_cache
def _has_count(kind: object) -> bool:
    return hasattr(kind, "__record_count__")


class Census:
    """For one task. Calls do not count, and what is done again after a failure counts again."""

    def __init__(self, meter: Meter, layout: Layout) -> None:
        self._meter, self._written_bytes = meter, 0
        self.timesheet = Timesheet()
        self._counts = meter.records = meter.records or Counts()
        self._call_steps = {step.title.name for step in layout.steps if step.takes is Nature.CALL}

    @contextmanager
    def counting(self, batch: Batch, loads: Sequence[Load]) -> Iterator[None]:
        counts, began = self._counts, time.perf_counter()
        counts.received += (records := sum(load.records for load in loads))
        yield
        counts.acked += records
        if not batch.request and (records or any(load.deliveries for load in loads)):
            self._meter.note_latency(time.perf_counter() - began)
        if batch.is_checkpoint:
            self._meter.note_saved(batch.number, self._written_bytes)
            self._written_bytes = 0

    def sent(self, records: int) -> None:
        self._counts.emitted += records

    def wrote(self, size_bytes: int) -> None:
        self._written_bytes += size_bytes

    def set_aside(self, letters: Sequence[Letter]) -> None:
        letters = [each for each in letters if each.step not in self._call_steps]
        self._counts.dead_letters += len(letters)
        self._counts.failed += sum(each.is_failure for each in letters)
        for letter in letters[-KEPT_MISHAPS:]:
            self._meter.note_dead_letter(f"{letter.step}: {letter.error}", letter.record)
