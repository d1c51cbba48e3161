"""A task's metrics: its record counts, and the time that each step takes."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rainband.core.runtime.metrics import MAX_RECENT_ERRORS, Counts, Meter
from rainband.flow.graph import StepTitle
from rainband.flow.operators.error_handler import StepDeadLetter, attribute_errors
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.messages import BatchHeader, TaskPayload

READING, SAVING = "(reading)", "(saving)"


class StageMetrics:
    """Counts one task's records. Calls are not counted, and replayed records count again."""

    def __init__(self, meter: Meter, plan: FlowPlan) -> None:
        self._meter, self._written_bytes = meter, 0
        self.timings = StepTimings()
        self._counts = meter.records = meter.records or Counts()
        self._call_steps = plan.call_steps

    @contextmanager
    def counting(self, batch: BatchHeader, payloads: Sequence[TaskPayload]) -> Iterator[None]:
        counts, began = self._counts, time.perf_counter()
        counts.received += (records := sum(payload.records for payload in payloads))
        yield
        counts.acked += records
        if not batch.request and (records or any(payload.step_inputs for payload in payloads)):
            self._meter.record_latency(time.perf_counter() - began)
        if batch.is_checkpoint:
            self._meter.record_saved_bytes(batch.number, self._written_bytes)
            self._written_bytes = 0

    def record_emitted(self, records: int) -> None:
        self._counts.emitted += records

    def record_written(self, size_bytes: int) -> None:
        self._written_bytes += size_bytes

    def count_dead_letters(self, dead_letters: Sequence[StepDeadLetter]) -> None:
        dead_letters = [
            dead_letter for dead_letter in dead_letters if dead_letter.step not in self._call_steps
        ]
        self._counts.dead_letters += len(dead_letters)
        self._counts.failed += sum(dead_letter.is_failure for dead_letter in dead_letters)
        for dead_letter in dead_letters[-MAX_RECENT_ERRORS:]:
            self._meter.record_dead_letter(
                f"{dead_letter.step}: {dead_letter.error}", dead_letter.record
            )


class StepTimings:
    """Time spent in each step. Steps share tasks, so a task's busy share cannot show that."""

    def __init__(self) -> None:
        self._secs: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._secs[work] += time.perf_counter() - began

    @contextmanager
    def running(self, step: StepTitle, work: str = "") -> Iterator[None]:
        """Time the step, and name it in any error that it raises."""
        with self.timing(work or step.name), attribute_errors(step):
            yield

    def metrics(self) -> dict[str, dict[str, float]]:
        """Return the seconds by step, the costliest first."""
        costs = sorted(self._secs.items(), key=lambda item: -item[1])
        return {"secs by step": {work: round(secs, 2) for work, secs in costs}}


def count_records(values: Any) -> int:
    """Count the records. One with a method `__record_count__` counts as the number that returns.

    Only the first record's class is checked for the method, so that other flows pay nothing.
    """
    if isinstance(values, list) and values and _has_count(values[0].__class__):
        return sum(getattr(record, "__record_count__", lambda: 1)() for record in values)
    return len(values)


@lru_cache
def _has_count(kind: object) -> bool:
    return hasattr(kind, "__record_count__")
