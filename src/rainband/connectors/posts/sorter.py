"""An external merge sort of events by time, in bounded memory."""

import heapq
import tempfile
from collections.abc import Iterator, Sequence
from itertools import chain, compress, islice, pairwise
from operator import attrgetter, eq
from typing import IO, Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from rainband.connectors.posts.post import Deletion, Event, Post, seconds_of
from rainband.core.errors import RainbandError
from rainband.formats.times import are_usable

RUN_BYTES = 32 << 20
"""The approximate number of bytes that are sorted in memory at once."""
_EVENT_BYTES = 300
_BLOCK_EVENTS = 256
_STEP_SECS = 1e-5
_MAX_DIGITS = 100

_SortKey = tuple[float, str, int, bool]
_decode = msgspec.msgpack.Decoder(tuple[list[float], list[Event]]).decode


class _SortedRun(NamedTuple):
    first: _SortKey
    last: _SortKey
    offsets: list[int]
    """The start of each block in the spill file, and the end of the last."""


class EventSorter:
    """Sorts by time, then by id. An event with no time stays among its neighbours."""

    def __init__(self, run_bytes: int = RUN_BYTES) -> None:
        self.count = 0
        self._run_bytes = run_bytes
        self._events: list[Event] = []
        self._times: list[NDArray[np.float64]] = []
        self._bytes = 0
        self._latest = -1e10
        self._id_direction = 1
        """-1 if the input is newest first, so that a higher generated id means an older post."""
        self._runs: list[_SortedRun] = []
        self._spill: IO[bytes] | None = None

    def add(self, block: Sequence[Event]) -> None:
        """Add events that are consecutive in one file."""
        self.count += len(block)
        self._events += block
        self._times.append(self._times_of(block))
        texts = [event.text for event in block if isinstance(event, Post)]
        self._bytes += _EVENT_BYTES * len(block) + sum(map(len, texts))
        if self._bytes >= self._run_bytes:
            self._spill_run()

    def blocks(self) -> Iterator[list[Event]]:
        """Yield all the events in order, in small lists."""
        if self._runs and self._events:
            self._spill_run()
        runs = sorted(self._runs)
        if all(earlier.last < later.first for earlier, later in pairwise(runs)) and runs:
            return (events for run in runs for _, events in self._blocks_of(run))
        if runs:
            merged = heapq.merge(
                *map(self._pairs_of, self._runs), key=lambda pair: self._key(*pair)
            )
            ordered = (event for _, event in merged)
        else:
            ordered = (event for event in self._take_sorted()[1])
        return iter(lambda: list(islice(ordered, _BLOCK_EVENTS)), [])

    def close(self) -> None:
        if self._spill:
            self._spill.close()

    def _times_of(self, block: Sequence[Event]) -> NDArray[np.float64]:
        times = np.array(seconds_of(block))
        indexes, known = np.arange(len(block)), ~np.isnan(times)
        if not known.any():
            times = self._latest + (indexes + 1) * _STEP_SECS
        elif not known.all():
            times = np.interp(indexes, indexes[known], times[known])
        self._latest = times[-1]
        return times

    def _take_sorted(self) -> tuple[list[float], list[Event]]:
        events, unsorted = self._events, np.concatenate([[], *self._times])
        self._events, self._times, self._bytes = [], [], 0
        if not self._runs:
            self._id_direction = -1 if np.sign(np.diff(unsorted)).sum() < 0 else 1
        order = np.argsort(unsorted, kind="stable")
        times, events = unsorted[order], [events[index] for index in order.tolist()]
        is_tied = np.concatenate(([False], times[1:] == times[:-1], [False]))
        for begin, last in np.flatnonzero(np.diff(is_tied)).reshape(-1, 2).tolist():
            events[begin : last + 1] = sorted(
                events[begin : last + 1], key=lambda event: self._key(0, event)
            )
        return times.tolist(), events

    def _spill_run(self) -> None:
        times, events = self._take_sorted()
        try:
            spill = self._spill = self._spill or tempfile.TemporaryFile()  # noqa: SIM115
            offsets = [spill.tell()]
            for begin in range(0, len(events), _BLOCK_EVENTS):
                block = slice(begin, begin + _BLOCK_EVENTS)
                spill.write(msgspec.msgpack.encode((times[block], events[block])))
                offsets.append(spill.tell())
            spill.flush()
        except OSError as error:
            raise RainbandError(
                f"Sorting the input needs room in {tempfile.gettempdir()} ({error.strerror}): "
                "free some, or set TMPDIR to another folder."
            ) from None
        self._runs.append(
            _SortedRun(self._key(times[0], events[0]), self._key(times[-1], events[-1]), offsets)
        )

    def _key(self, time: float, event: Event) -> _SortKey:
        return time, *_id_order(event.id, self._id_direction), isinstance(event, Deletion)

    def _blocks_of(self, run: _SortedRun) -> Iterator[tuple[list[float], list[Event]]]:
        assert self._spill
        for begin, end in pairwise(run.offsets):
            self._spill.seek(begin)
            yield _decode(self._spill.read(end - begin))

    def _pairs_of(self, run: _SortedRun) -> Iterator[tuple[float, Event]]:
        return chain.from_iterable(zip(*block, strict=True) for block in self._blocks_of(run))


def is_in_order(records: Sequence[Any]) -> bool:
    """Return whether these records, which have a `time` and an `id`, are already sorted."""
    times = list(map(attrgetter("time"), records))
    if not are_usable(times) or times != sorted(times):
        return False
    ties = compress(pairwise(records), map(eq, times, times[1:]))
    return all(_id_order(str(a.id)) <= _id_order(str(b.id)) for a, b in ties)


def _id_order(post_id: str, direction: int = 1) -> tuple[str, int]:
    """Return a sort key that orders numbers by value, also in generated ids such as "file#12"."""
    prefix, separator, digits = post_id.rpartition("#")
    if not digits.isdecimal() or len(digits) > _MAX_DIGITS:
        return post_id, 0
    return prefix, int(digits) * (direction if separator else 1)
