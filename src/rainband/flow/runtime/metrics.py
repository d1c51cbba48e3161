"""Where a task's time goes. Steps share tasks, so a task's own busy share cannot tell."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from rainband.core.runtime.metrics import MAX_RECENT_ERRORS, Counts, Meter
from rainband.flow.graph import StepTitle
from rainband.flow.operators.base import ChangelogMode
from rainband.flow.operators.error_handler import StepDeadLetter, attribute_errors
from rainband.flow.planner import FlowPlan
from rainband.flow.runtime.messages import BatchHeader, TaskPayload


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


class StageMetrics:
    """For one task. Calls do not count, and what is done again after a failure counts again."""

    def __init__(self, meter: Meter, plan: FlowPlan) -> None:
        self._meter, self._written_bytes = meter, 0
        self.timings = StepTimings()
        self._counts = meter.records = meter.records or Counts()
        self._call_steps = {
            step.title.name for step in plan.steps if step.input_mode is ChangelogMode.CALL
        }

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

    def sent(self, records: int) -> None:
        self._counts.emitted += records

    def wrote(self, size_bytes: int) -> None:
        self._written_bytes += size_bytes

    def count_dead_letters(self, dead_letters: Sequence[StepDeadLetter]) -> None:
        dead_letters = [each for each in dead_letters if each.step not in self._call_steps]
        self._counts.dead_letters += len(dead_letters)
        self._counts.failed += sum(each.is_failure for each in dead_letters)
        for dead_letter in dead_letters[-MAX_RECENT_ERRORS:]:
            self._meter.record_dead_letter(
                f"{dead_letter.step}: {dead_letter.error}", dead_letter.record
            )


READING, SAVING = "(reading)", "(saving)"


class StepTimings:
    def __init__(self) -> None:
        self._secs: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, work: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._secs[work] += time.perf_counter() - began

    @contextmanager
    def running(self, step: StepTitle, work: str = "") -> Iterator[None]:
        """Also blames the step for an error."""
        with self.timing(work or step.name), attribute_errors(step):
            yield

    def metrics(self) -> dict[str, dict[str, float]]:
        """The costliest first."""
        costs = sorted(self._secs.items(), key=lambda each: -each[1])
        return {"secs by step": {work: round(secs, 2) for work, secs in costs}}
