"""Tracks how far each source has been read, for the steps that wait on it."""

from collections.abc import Callable, Mapping
from typing import Any

from rainband.flow.operators.progress import SourceStatus
from rainband.flow.source import Chunk, Reading, Source
from rainband.flow.times import END_OF_TIME, NEVER, SECOND

_MAX_IDLE_TIME_WITH_RECORDS = 5 * SECOND
"""A chunk may have waited long for a busy flow, and so knows nothing of its splits' silence."""


class ReadClock:
    """The real time in microseconds, but never the same twice, so that it orders all reads."""

    def __init__(self, real_time: Callable[[], float]) -> None:
        self._real_time, self._last = real_time, NEVER

    def now(self) -> int:
        self._last = max(self._last + 1, round(self._real_time() * SECOND))
        return self._last


class SourceProgress:
    """The progress of one source in one epoch."""

    def __init__(self, source: Source[Any]) -> None:
        self._reading = Reading()
        self.complete_at = NEVER
        self.awaited_at = NEVER
        """When the latest rows were read that a step may hold until this source is complete."""
        self._source = source
        self._splits: Mapping[str, int | None] | None = {}
        """Empty while they are not known, so that steps keep what they have saved of them."""
        self._reports_completion = self._is_drained = self._has_ended = self._is_finished = False
        # A thread that has not yet begun to read has nothing to give either.
        self._has_begun = not (source.may_block and source.can_rewind)
        self._was_polled = self._had_records = False
        self._unpolled_time = 0
        self._reported_at = NEVER

    @property
    def has_news(self) -> bool:
        """Whether steps wait for what the next batch's status would tell them."""
        is_ending = self._has_ended and not self._is_finished
        return is_ending or self._reported_at < min(self.awaited_at, self.complete_at)

    def attach(self, reading: Reading) -> None:
        reading.awaited_at, self._reading = self._reading.awaited_at, reading
        if not reading.tracks_splits:
            self._splits = None

    def request_completion(self, read_at: int) -> None:
        """Ask a table to tell when it has given all that existed at this time."""
        self._reading.awaited_at = max(self._reading.awaited_at, (read_at + 1) / SECOND)

    def changes_splits(self, chunk: Chunk) -> bool:
        """Return whether the chunk numbers its splits otherwise than the chunks before it."""
        return chunk.splits is not self._splits and list(chunk.splits or ()) != list(
            self._splits or ()
        )

    def on_chunk(self, chunk: Chunk, *, is_empty: bool) -> None:
        self._splits = chunk.splits
        self._has_begun |= is_empty
        self._reports_completion = chunk.complete_at is not None
        if chunk.complete_at and self._source.is_endless:
            self.complete_at = max(self.complete_at, round(chunk.complete_at * SECOND))

    def on_poll(self, polled_at: int, *, has_records: bool, is_drained: bool) -> None:
        self._was_polled, self._had_records = True, has_records
        self._is_drained = is_drained
        is_at_end = is_drained and self._has_begun and self._source.is_endless
        if is_at_end and not self._reports_completion:
            self.complete_at = polled_at

    def on_end(self, *, has_failed: bool) -> None:
        self._has_ended, self.complete_at = not has_failed, END_OF_TIME

    def take_status(self, elapsed: int, replayed_idle_time: int) -> SourceStatus:
        """Return the status for a batch that is sent `elapsed` after the one before."""
        splits = self._splits
        if splits is None or (self._has_begun and self._is_drained and not splits):
            splits = {"": 0 if self._is_drained else None}
        self._unpolled_time += elapsed
        idle_time = 0
        if replayed_idle_time:
            splits, idle_time = dict.fromkeys(splits, 0), replayed_idle_time
        elif self._reading.is_stalled:
            splits = dict.fromkeys(splits)
        elif self._was_polled:
            limit = _MAX_IDLE_TIME_WITH_RECORDS if self._had_records else END_OF_TIME
            idle_time = min(self._unpolled_time, limit)
        if self._was_polled:
            self._unpolled_time = 0
        # Its last records must still count for their splits.
        self._is_finished = self._has_ended and not self._had_records
        self._was_polled = self._had_records = False
        self._reported_at = self.complete_at
        return SourceStatus(splits, self._is_finished, idle_time, self.complete_at)
