"""Derives one watermark from the timestamps of many splits. Times are in microseconds.

These classes are state machines: they do no I/O, and the real time is passed in.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rainband.flow.operators.progress import SourceStatus, SourceTiming
from rainband.flow.times import END_OF_TIME, NEVER, SECOND

Integers = NDArray[np.int64]

MAX_SILENCE = 60 * SECOND
"""A split that is silent for this long is left out, if others of its source move."""
_RESUME_GRACE = 5 * SECOND
"""After all the splits of a source were silent, each has this long to resume with the first."""
_CLOCK_SKEW = 5 * SECOND
_FIRST_CONFIRMATIONS, _CONFIRMATIONS, _FUTURE_CONFIRMATIONS = 2, 3, 100
_MIN_BULK_TIMES = 32


@dataclass(eq=False, slots=True)
class Split:
    source: SourceTiming
    name: str
    latest: int = NEVER
    """The latest timestamp that has been accepted."""
    outliers: tuple[int, ...] = ()
    """Its last timestamps, if they await confirmation."""
    quiet: int = 0
    """The idle time since its last record."""
    is_overtaken: bool = False
    """Whether another split of its source has moved after this one was long silent."""
    lag: int | None = None

    @property
    def is_left_out(self) -> bool:
        idle = self.source.idle
        is_idle = idle is not None and self.quiet >= idle
        return self.lag == 0 and (is_idle or (self.is_overtaken and self.quiet >= MAX_SILENCE))

    @property
    def watermark(self) -> int:
        lateness = self.source.lateness
        return NEVER if lateness is None else max(self.latest - lateness, NEVER)


@dataclass(eq=False)
class SourceSplits:
    """The splits of one source, as one input of a step sees them."""

    timing: SourceTiming
    splits: dict[str, Split] = field(default_factory=dict)
    is_finished: bool = False

    def update(self, status: SourceStatus) -> None:
        self.is_finished = status.is_finished
        for name, lag in (status.splits or dict.fromkeys(self.splits)).items():
            if name not in self.splits:
                self.splits[name] = Split(self.timing, name)
            self.splits[name].lag = lag
        if status.splits and len(self.splits) > len(status.splits):
            self.splits = {name: self.splits[name] for name in status.splits}

    def pass_time(self, idle_time: int, moved: Collection[Split]) -> None:
        """Count the silence of the splits that had no record in a batch."""
        has_moved = any(split in moved for split in self.splits.values())
        for split in self.splits.values():
            if split.lag == 0 and split not in moved:
                split.quiet += idle_time
                if has_moved and not split.is_overtaken and self.timing.idle is None:
                    split.quiet = min(split.quiet, MAX_SILENCE - _RESUME_GRACE)
                    split.is_overtaken = split.quiet == MAX_SILENCE - _RESUME_GRACE

    def active(self) -> list[Split]:
        splits = () if self.is_finished else self.splits.values()
        return [split for split in splits if not split.is_left_out]


class WatermarkTracker:
    """The watermark is the least of the splits' latest timestamps, each minus its lateness.

    An outlier is a timestamp far beyond all the earlier ones, or in the real future. It counts only
    when other timestamps confirm it, so that one wrong timestamp cannot make all the others late.
    Equal timestamps of one split count as one, since they may descend from one record.
    """

    def __init__(self, sources: Mapping[Any, SourceSplits], outlier_gap: int) -> None:
        self.sources, self._outlier_gap = sources, outlier_gap
        self.watermark = self.latest = NEVER
        self.ceiling = NEVER
        """The watermark advances no further than this."""
        self._quiet = self._now = 0
        self._moved: set[Split] = set()
        self._active: list[Split] = []
        self._limit = NEVER

    @property
    def has_records(self) -> bool:
        return self._latest_or_first() != NEVER

    def save(self) -> dict[str, Any]:
        splits = {
            (*key, split.name): (split.latest, split.outliers, split.quiet, split.is_overtaken)
            for key, source in self.sources.items()
            for split in source.splits.values()
        }
        return {
            "latest": self.latest,
            "watermark": self.watermark,
            "quiet": self._quiet,
            "splits": splits,
        }

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.latest, self.watermark = saved["latest"], saved["watermark"]
        self._quiet = saved["quiet"]
        for (*key, name), fields in saved["splits"].items():
            if source := self.sources.get(tuple(key)):
                source.splits[name] = Split(source.timing, name, *fields)

    def observe(
        self, times: Integers, splits: Sequence[Split], numbers: Integers | int, now: int
    ) -> Integers | None:
        """Take timestamps in order. `numbers` has the index in `splits` of all, or of each.

        Return the watermark from before each, or None if no timestamp is behind its watermark.
        """
        self._now = now
        present = [numbers] if isinstance(numbers, int) else np.bincount(numbers).nonzero()[0]
        for number in present:
            self._moved.add(split := splits[int(number)])
            split.quiet, split.is_overtaken = 0, False
        self._find_active()
        self._advance()
        watermarks = self._observe_many(times, splits, numbers)
        return None if watermarks is None or not (times < watermarks).any() else watermarks

    def note_latest(self, time: int, now: int) -> None:
        """Take a timestamp that belongs to no split."""
        self._now = now
        if not self._is_future(time):
            self.latest = max(self.latest, time)

    def end_batch(self, statuses: Mapping[Any, SourceStatus], now: int) -> None:
        """Let time pass for the silent splits, and advance the watermark as far as it may go."""
        self._now = now
        for key, status in statuses.items():
            self.sources[key].pass_time(status.idle_time, self._moved)
        if not self._moved:
            self._quiet += max((status.idle_time for status in statuses.values()), default=0)
        self._moved = set()
        self._find_active()
        self._advance()

    def source_watermark(self, source: SourceSplits) -> int:
        if source.is_finished:
            return END_OF_TIME
        if active := source.active():
            return min(split.watermark for split in active)
        if source.timing.idle is None or source.timing.lateness is None or not source.splits:
            return NEVER
        # All its splits are idle, so the wall clock moves on from their latest timestamp.
        quiet = min(split.quiet for split in source.splits.values())
        latest = max(split.latest for split in source.splits.values())
        if latest == NEVER:
            latest, quiet = self._latest_or_first(), min(quiet, self._quiet)
        if latest == NEVER or self._is_future(latest):
            return NEVER
        return latest + quiet - source.timing.lateness

    def _latest_or_first(self) -> int:
        if self.latest != NEVER:
            return self.latest
        return min((time for split in self._splits() for time in split.outliers), default=NEVER)

    def _splits(self) -> Iterator[Split]:
        return (split for source in self.sources.values() for split in source.splits.values())

    def _find_active(self) -> None:
        """Find the splits that hold the watermark, and the limit that all else sets."""
        self._active, self._limit = [], self.ceiling
        for source in self.sources.values():
            if active := source.active():
                self._active += active
            else:
                self._limit = min(self._limit, self.source_watermark(source))

    def _advance(self) -> None:
        least = min([self._limit, *(split.watermark for split in self._active)])
        if self.watermark < least < END_OF_TIME:
            self.watermark = least

    def _observe_many(
        self, times: Integers, splits: Sequence[Split], numbers: Integers | int
    ) -> Integers | None:
        """Return the watermark from before each timestamp, or perhaps None if none is behind."""
        if len(times) < _MIN_BULK_TIMES:
            listed = [numbers] * len(times) if isinstance(numbers, int) else numbers.tolist()
            each = map(self._observe_one, times.tolist(), map(splits.__getitem__, listed))
            return np.fromiter(each, np.int64, len(times))
        latest = np.maximum.accumulate(times)
        if not self._may_change_outliers(times, latest):
            return self._accept_all(times, latest, splits, numbers)
        pieces = []
        for half in slice(len(times) // 2), slice(len(times) // 2, None):
            own = numbers if isinstance(numbers, int) else numbers[half]
            found = self._observe_many(times[half], splits, own)
            pieces.append(times[half] if found is None else found)
        return np.concatenate(pieces)

    def _may_change_outliers(self, times: Integers, latest: Integers) -> bool:
        """Return whether these timestamps may have an outlier, or confirm one."""
        last, gap = int(latest[-1]), self._outlier_gap
        if self._is_future(last) or any(
            time <= max(last, self.latest) + gap
            for split in self._splits()
            for time in split.outliers
        ):
            return True
        if last <= self.latest + gap:
            return False
        earlier = np.maximum(latest[:-1], self.latest)
        return int(times[0]) > self.latest + gap or int((times[1:] - earlier).max()) > gap

    def _accept_all(
        self, times: Integers, latest: Integers, splits: Sequence[Split], numbers: Integers | int
    ) -> Integers | None:
        if isinstance(numbers, int):
            maxima = {numbers: int(latest[-1])}
        else:
            np.maximum.at(of_each := np.full(len(splits), NEVER), numbers, times)
            maxima = {n: time for n, time in enumerate(of_each.tolist()) if time != NEVER}
        floor, before = self.watermark, {split: split.watermark for split in self._active}
        for number, time in maxima.items():
            self._accept(time, splits[number])
            splits[number].outliers = ()
        self._quiet = 0
        self._advance()
        moving = {
            number: lateness
            for number in maxima
            if splits[number] in before and (lateness := splits[number].source.lateness) is not None
        }
        if int(times.min()) >= floor and (
            self.watermark == floor or not (times < latest - min(moving.values(), default=0)).any()
        ):
            return None
        after = np.full(len(times), self.watermark)
        for number, lateness in moving.items():
            own = np.maximum.accumulate(np.where(numbers == number, times, NEVER)) - lateness
            np.minimum(after, np.maximum(own, before[splits[number]]), out=after)
        return np.concatenate([[floor], np.maximum(after[:-1], floor)])

    def _observe_one(self, time: int, split: Split) -> int:
        previous = self.watermark
        if not self._is_outlier(time):
            self._accept(time, split)
            split.outliers = ()
        elif time not in split.outliers:
            split.outliers += (time,)
        self._quiet = 0
        if waiting := [(time, split) for split in self._splits() for time in split.outliers]:
            self._confirm(sorted(waiting, key=lambda pair: pair[0]))
        self._advance()
        return previous

    def _confirm(self, waiting: list[tuple[int, Split]]) -> None:
        """Accept the outliers that others have confirmed, or that time has caught up with."""
        if is_confirmed := self._are_confirmed(waiting):
            self._accept(*waiting[0])
        for time, split in waiting:
            if not self._is_outlier(time):
                self._accept(time, split)
        for split in {split for _, split in waiting}:
            kept = tuple(time for time in split.outliers if time > split.latest)
            split.outliers = kept[1 - _CONFIRMATIONS :] if is_confirmed else kept

    def _are_confirmed(self, waiting: list[tuple[int, Split]]) -> bool:
        # Both sides of a join may get the same record.
        distinct = {(time, split.source.name, split.name) for time, split in waiting}
        if self._is_future(waiting[0][0]):
            return len(distinct) >= _FUTURE_CONFIRMATIONS
        if len(distinct) >= (_FIRST_CONFIRMATIONS if self.latest == NEVER else _CONFIRMATIONS):
            return True
        has_several_splits = len({place[1:] for place in distinct}) > 1
        return has_several_splits and all(split.outliers for split in self._active)

    def _accept(self, time: int, split: Split) -> None:
        split.latest, self.latest = max(split.latest, time), max(self.latest, time)

    def _is_outlier(self, time: int) -> bool:
        expected = max(self.latest + self._quiet, self.watermark)
        return time > expected + self._outlier_gap or self._is_future(time)

    def _is_future(self, time: int) -> bool:
        """Return whether the time is in the real future, unless the stream is already there."""
        return time > self._now + _CLOCK_SKEW >= self.latest
