"""An external merge sort of events by time, in bounded memory."""

import tempfile
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import le
from typing import IO, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rainband.connectors.posts.post import RecordBatch
from rainband.core.errors import RainbandError

RUN_BYTES = 32 << 20
"""The approximate number of bytes that are sorted in memory at once."""
_EVENT_BYTES = 300
_BLOCK_EVENTS, _BLOCK_BYTES = 512, 1 << 20
"""The limits of a spilled block. A merge holds up to two blocks of every run."""
_STEP_SECS = 1e-5
_MAX_DIGITS = 100

_SortKey = tuple[float, str, int, bool]


class _Events(NamedTuple):
    batch: RecordBatch
    times: NDArray[np.float64]
    """The seconds by which they are sorted. An event with no time has one among its neighbours."""

    @classmethod
    def concat(cls, parts: Sequence["_Events"]) -> "_Events":
        times = np.concatenate([[], *(part.times for part in parts)])
        return cls(RecordBatch.concat([part.batch for part in parts]), times)

    def part(self, span: slice) -> "_Events":
        return _Events(self.batch[span], self.times[span])


class EventSorter:
    """Sorts by time, then by id. An event with no time stays among its neighbours."""

    def __init__(self, run_bytes: int = RUN_BYTES) -> None:
        self.count = 0
        self._run_bytes = run_bytes
        self._held: list[_Events] = []
        self._bytes = 0
        self._latest = -1e10
        self._id_direction = 1
        """-1 if the input is newest first, so that a higher generated id means an older post."""
        self._runs: list[deque[tuple[int, int]]] = []
        """For each sorted run, the offset and the size of each of its blocks in the spill file."""
        self._block_events = _BLOCK_EVENTS
        self._spill: IO[bytes] | None = None

    def add(self, batch: RecordBatch) -> None:
        """Add events that are consecutive in one file."""
        self.count += len(batch)
        self._held.append(_Events(batch, self._times_of(batch)))
        self._bytes += _EVENT_BYTES * len(batch) + sum(map(len, batch.columns.texts))
        if self._bytes >= self._run_bytes:
            self._spill_run()

    def batches(self) -> Iterator[RecordBatch]:
        """Yield all the events in order, in batches of any size."""
        if not self._runs:
            yield self._take_sorted().batch
            return
        if self._held:
            self._spill_run()
        runs = [(blocks, self._load(blocks)) for blocks in self._runs]
        firsts = [self._key(loaded, 0) for _, loaded in runs]
        lasts = [self._key(loaded, -1) for _, loaded in runs]
        while runs:
            # All that precedes the earliest end of a loaded block is at hand.
            bound, parts = min(lasts), []
            for index in reversed([n for n, first in enumerate(firsts) if first <= bound]):
                blocks, loaded = runs[index]
                places = range(len(loaded.times))
                end = bisect_right(places, bound, key=partial(self._key, loaded))
                parts.append(loaded.part(slice(end)))
                rest = [loaded.part(slice(end, None))] if end < len(places) else []
                if blocks and len(places) - end < self._block_events:
                    rest.append(self._load(blocks))
                if rest:
                    runs[index] = blocks, (loaded := _Events.concat(rest))
                    firsts[index], lasts[index] = self._key(loaded, 0), self._key(loaded, -1)
                else:
                    del runs[index], firsts[index], lasts[index]
            yield (self._sorted(_Events.concat(parts[::-1])) if parts[1:] else parts[0]).batch

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _times_of(self, batch: RecordBatch) -> NDArray[np.float64]:
        times = batch.seconds
        indexes, known = np.arange(len(batch)), ~np.isnan(times)
        if not known.any():
            times = self._latest + (indexes + 1) * _STEP_SECS
        elif not known.all():
            times = np.interp(indexes, indexes[known], times[known])
        self._latest = times[-1]
        return times

    def _take_sorted(self) -> _Events:
        events, self._held, self._bytes = _Events.concat(self._held), [], 0
        if not self._runs:
            self._id_direction = -1 if np.sign(np.diff(events.times)).sum() < 0 else 1
        return self._sorted(events)

    def _sorted(self, events: _Events) -> _Events:
        order = np.argsort(events.times, kind="stable")
        times = events.times[order]
        is_tied = np.concatenate(([False], times[1:] == times[:-1], [False]))
        if is_tied.any():
            places = np.flatnonzero(is_tied[1:] | is_tied[:-1])
            order[places] = self._break_ties(events, order[places])
        is_unchanged = (order[1:] > order[:-1]).all()
        return events if is_unchanged else _Events(events.batch.take(order), times)

    def _break_ties(self, events: _Events, indexes: NDArray[np.int64]) -> NDArray[np.int64]:
        ids, is_deletion = events.batch.columns.ids, events.batch.columns.is_deletion
        places = indexes.tolist()
        if (numbers := _as_numbers([ids[place] for place in places])) is None:
            return np.array(sorted(places, key=partial(self._key, events)))
        deletions = [is_deletion[place] for place in places]
        return indexes[np.lexsort((deletions, numbers, events.times[indexes]))]

    def _spill_run(self) -> None:
        size, events, blocks = self._bytes, self._take_sorted(), deque[tuple[int, int]]()
        length = min(_BLOCK_EVENTS, len(events.times) * _BLOCK_BYTES // size or 1)
        self._block_events = min(self._block_events, length)
        try:
            spill = self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
            for begin in range(0, len(events.times), length):
                batch, times = events.part(slice(begin, begin + length))
                fields = batch.packed, batch.seconds.tobytes(), times.tobytes()
                blocks.append((spill.tell(), spill.write(msgspec.msgpack.encode(fields))))
            spill.flush()
        except OSError as error:
            raise RainbandError(
                f"Sorting the input needs room in {tempfile.gettempdir()} ({error.strerror}): "
                "free some, or set TMPDIR to another folder."
            ) from None
        self._runs.append(blocks)

    def _load(self, blocks: deque[tuple[int, int]]) -> _Events:
        assert self._spill
        offset, size = blocks.popleft()
        self._spill.seek(offset)
        packed, seconds, times = msgspec.msgpack.decode(self._spill.read(size))
        return _Events(RecordBatch(packed, np.frombuffer(seconds).copy()), np.frombuffer(times))

    def _key(self, events: _Events, index: int) -> _SortKey:
        columns = events.batch.columns
        order = _id_order(columns.ids[index], self._id_direction)
        return events.times.item(index), *order, columns.is_deletion[index]


def is_in_order(batch: RecordBatch) -> bool:
    """Return whether these posts all have times, and are already sorted."""
    times, ids = batch.seconds, batch.columns.ids
    if np.isnan(times).any() or (times[1:] < times[:-1]).any():
        return False
    ties = np.flatnonzero(times[1:] == times[:-1]).tolist()
    earlier, later = [ids[index] for index in ties], [ids[index + 1] for index in ties]
    if (numbers := _as_numbers(earlier + later)) is None:
        return all(map(le, map(_id_order, earlier), map(_id_order, later)))
    return bool((numbers[: len(ties)] <= numbers[len(ties) :]).all())


def _as_numbers(ids: list[str]) -> NDArray[np.uint64] | None:
    with suppress(ValueError, OverflowError):
        if "".join(ids).isdecimal():
            return np.fromiter(map(int, ids), np.uint64, len(ids))
    return None


def _id_order(post_id: str, direction: int = 1) -> tuple[str, int]:
    """Return a sort key that orders numbers by value, also in generated ids such as "file#12"."""
    prefix, separator, digits = post_id.rpartition("#")
    if not digits.isdecimal() or len(digits) > _MAX_DIGITS:
        return post_id, 0
    return prefix, int(digits) * (direction if separator else 1)
