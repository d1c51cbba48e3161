"""Buffers each partition's messages, and merges the buffers by timestamp.

Messages are handled as slices of parallel lists, because a Python loop over each of them would be
slower than the Kafka client.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple

from rainband.connectors.kafka.client import Partition

_OVERHEAD_BYTES = 200  # Roughly the memory that Python needs for a message, besides its value.
_BUDGET_BYTES = 32 << 20


class Merged(NamedTuple):
    """Records in the order of the merge."""

    records: list[Any]
    size_bytes: int = 0
    split_numbers: int | Sequence[int] = 0
    """The partition of all the records, or of each, as an index in what `unfinished` was."""


@dataclass(slots=True)
class PartitionBuffer:
    """One partition's messages that have been fetched but not yet passed to the flow."""

    fetched: int
    """The next offset to fetch."""
    end: int | None = None
    """The offset at which a bounded read stops."""
    records: list[Any] = field(default_factory=list)
    times: list[int] = field(default_factory=list)
    merge_times: list[int] = field(default_factory=list)
    """The time at which each message takes its turn, which never falls within a buffer.

    It is the earlier of the message's and the next one's time, so that an outlier blocks nothing.
    """
    offsets: list[int] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    size_bytes: int = 0
    has_more: bool = True
    """Whether the broker may have more messages, which could precede those in other buffers."""
    is_paused: bool = False
    leader_epoch: int = -1
    """An epoch whose log had the entries before `fetched`, or -1. It lets a broker find a loss."""
    current_epoch: int = -1
    """The epoch of the partition's leader, as last known."""
    is_validated: bool = False
    """Whether a fetch has shown that this leader has the entries before `fetched`."""
    high_watermark: int = 0
    """The partition's end offset on the broker, as last known."""

    @property
    def position(self) -> int:
        return self.offsets[0] if self.offsets else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    @property
    def is_finished(self) -> bool:
        return self.is_complete and not self.records

    @property
    def last(self) -> int:
        """The offset up to which it is to be read, as far as is known."""
        return self.high_watermark if self.end is None else self.end

    @property
    def unread(self) -> int:
        return max(self.last - self.position, 0)

    @property
    def lag(self) -> int | None:
        """The number of messages left, which is 0 only at the partition's end. None if unknown."""
        if not (self.records or self.expects_more):
            return 0
        return max(self.unread, len(self.records)) or None

    @property
    def expects_more(self) -> bool:
        return self.has_more and not self.is_complete

    @property
    def blocks_merge(self) -> bool:
        return self.expects_more and not self.records

    def extend(
        self, times: list[int], offsets: Iterable[int], sizes: Iterable[int], records: list[Any]
    ) -> None:
        if not records:
            return
        held = len(self.records)
        self.records += records
        self.times += times
        self.offsets += offsets
        self.sizes += sizes
        self.size_bytes += sum(self.sizes[held:]) + _OVERHEAD_BYTES * len(records)
        # The message that was last now has a successor.
        del self.merge_times[-1:]
        self.merge_times += _merge_times(self.times[len(self.merge_times) :], self.merge_times[-1:])

    def on_leader(self, epoch: int, high_watermark: int) -> None:
        self.is_validated &= epoch == self.current_epoch
        self.current_epoch, self.high_watermark = epoch, high_watermark

    def skip_to(self, offset: int) -> None:
        """Drop what it holds, and go on from this offset in the current leader's log."""
        self.discard(len(self.records))
        self.leader_epoch = self.leader_epoch if offset <= self.fetched else self.current_epoch
        self.fetched, self.has_more = offset, offset < self.last

    def bytes_in(self, count: int) -> int:
        return sum(self.sizes[:count]) + _OVERHEAD_BYTES * count

    def discard(self, count: int) -> None:
        """Remove the first messages."""
        self.size_bytes -= self.bytes_in(count)
        for column in self.records, self.times, self.merge_times, self.offsets, self.sizes:
            del column[:count]
        # A later time among those that have gone no longer holds back the others.
        if self.records and min(self.times[:2]) < self.merge_times[0]:
            held_back = bisect_right(self.merge_times, self.merge_times[0])
            self.merge_times[:held_back] = _merge_times(self.times[: held_back + 1], [])[:held_back]


class PartitionMerger:
    """Merges the partitions' messages by timestamp, in bounded memory. Does no I/O."""

    def __init__(self) -> None:
        self.buffers: dict[Partition, PartitionBuffer] = {}
        self.last_timestamp_ms: int | None = None
        """The timestamp of the last message that was taken."""

    @property
    def is_blocked(self) -> bool:
        return any(buffer.blocks_merge for buffer in self.buffers.values())

    @property
    def blocking_count(self) -> int:
        return sum(buffer.blocks_merge for buffer in self.buffers.values())

    @property
    def is_full(self) -> bool:
        return sum(buffer.size_bytes for buffer in self.buffers.values()) >= _BUDGET_BYTES

    @property
    def share_bytes(self) -> int:
        """What each partition may buffer when the merger is full."""
        return _BUDGET_BYTES // len(self.buffers)

    @property
    def is_ready(self) -> bool:
        return not self.is_blocked and any(buffer.records for buffer in self.buffers.values())

    @property
    def is_finished(self) -> bool:
        return all(buffer.is_finished for buffer in self.buffers.values())

    @property
    def unfinished(self) -> dict[Partition, PartitionBuffer]:
        return {key: buffer for key, buffer in self.buffers.items() if not buffer.is_finished}

    @property
    def backlog(self) -> int:
        """The consumer lag in messages. May be an overestimate, since offsets can have gaps."""
        return sum(
            max(buffer.high_watermark - buffer.position, 0) for buffer in self.buffers.values()
        )

    def to_pause(self) -> list[Partition]:
        """Return the partitions to pause.

        Pausing discards prefetched data, so a partition that is not complete is paused only to
        make room for one that blocks the merge.
        """
        is_crowded, share = self.is_full and self.is_blocked, self.share_bytes
        return [
            partition
            for partition, buffer in self.buffers.items()
            if not buffer.is_paused
            and (buffer.is_complete or (is_crowded and buffer.size_bytes > share))
        ]

    def to_resume(self) -> list[Partition]:
        half_share = self.share_bytes / 2
        return [
            partition
            for partition, buffer in self.buffers.items()
            if buffer.is_paused and not buffer.is_complete and buffer.size_bytes < half_share
        ]

    def take(self, length: int, max_bytes: int, *, tracks_splits: bool = False) -> Merged:
        """Remove and return the records that no future message can precede."""
        if not self.is_ready:
            return Merged([])
        by_number = {n: each for n, each in enumerate(self.unfinished.values()) if each.records}
        buffers = list(by_number.values())
        counts = _safe_counts(buffers)
        while True:
            counts = _earliest(buffers, counts, length)
            size_bytes = sum(map(PartitionBuffer.bytes_in, buffers, counts))
            if size_bytes <= max_bytes or sum(counts) <= 1:
                break
            length = max(sum(counts) * max_bytes // size_bytes, 1)
        shares = [(buffer, count) for buffer, count in zip(buffers, counts, strict=True) if count]
        last, count = max(reversed(shares), key=lambda share: share[0].merge_times[share[1] - 1])
        self.last_timestamp_ms = last.times[count - 1]
        records: list[Any] = []
        merge_times: list[int] = []
        for buffer, count in shares:
            records += buffer.records[:count]
            merge_times += buffer.merge_times[:count]
            buffer.discard(count)
        runs = [(n, count) for n, count in zip(by_number, counts, strict=True) if count]
        if len(runs) == 1:
            return Merged(records, size_bytes, runs[0][0] if tracks_splits else 0)
        in_order = itemgetter(*sorted(range(len(records)), key=merge_times.__getitem__))
        if not tracks_splits:
            return Merged(list(in_order(records)), size_bytes)
        numbers: list[int] = []
        for number, count in runs:
            numbers += [number] * count
        return Merged(list(in_order(records)), size_bytes, array("I", in_order(numbers)))


def _merge_times(times: list[int], before: list[int]) -> list[int]:
    """Return the merge time of each message. `before` has that of the previous one, if any."""
    if before <= times[:1] and times == sorted(times):
        return times
    merge_times, latest = [], before[0] if before else min(times[:2])
    for time, following in zip(times, [*times[1:], *times[-1:]], strict=True):
        if time > latest < following:
            latest = time if time < following else following
        merge_times.append(latest)
    return merge_times


def _safe_counts(buffers: list[PartitionBuffer]) -> list[int]:
    """Return how many of each buffer's messages have their turn before a buffer runs dry.

    At equal times the earlier buffer goes first.
    """
    ends = [(buffer.merge_times[-1], n) for n, buffer in enumerate(buffers) if buffer.expects_more]
    if not ends:
        return [len(buffer.records) for buffer in buffers]
    time, dry = min(ends)
    return [
        (bisect_right if number <= dry else bisect_left)(buffer.merge_times, time)
        for number, buffer in enumerate(buffers)
    ]


def _earliest(buffers: list[PartitionBuffer], counts: list[int], length: int) -> list[int]:
    """Reduce the counts to the `length` messages that have their turn first."""
    if sum(counts) <= length:
        return counts
    shares = list(zip((buffer.merge_times for buffer in buffers), counts, strict=True))

    def counts_until(time: int) -> list[int]:
        return [bisect_right(times, time, hi=count) for times, count in shares]

    # Bisect for the time of the last message that is chosen.
    before = min(times[0] for times, _ in shares) - 1
    last_time = max(times[min(count, length) - 1] for times, count in shares if count)
    while last_time - before > 1:
        middle = (before + last_time) // 2
        is_enough = sum(counts_until(middle)) >= length
        before, last_time = (before, middle) if is_enough else (middle, last_time)
    chosen = counts_until(before)
    spare = length - sum(chosen)
    for number, with_ties in enumerate(counts_until(last_time)):
        ties = min(with_ties - chosen[number], spare)
        chosen[number], spare = chosen[number] + ties, spare - ties
    return chosen
