"""Puts the messages of several partitions in order of time, in bounded memory. It does no I/O."""

import heapq
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from rainband.connectors.kafka.admin import Partition

_BUDGET_BYTES = 32 << 20
_CHUNK_BYTES = 4 << 20


@dataclass(slots=True)
class Lane:
    """One partition's messages between the client and the flow."""

    fetched: int
    """The offset that follows all that the client has delivered."""
    end: int | None = None
    """The offset at which reading stops, if it does."""
    waiting: deque[tuple[int, int, int, Any]] = field(default_factory=deque)
    """Each message's timestamp, offset, size in bytes and record."""
    size_bytes: int = 0
    has_more: bool = True
    """Whether the broker may have more, which could be earlier than the other lanes' messages."""
    is_paused: bool = False
    high: int = 0
    """The offset that follows all that the broker was last known to have."""

    @property
    def position(self) -> int:
        return self.waiting[0][1] if self.waiting else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    @property
    def is_awaited(self) -> bool:
        return self.has_more and not self.waiting and not self.is_complete

    def next_time(self) -> int:
        """The earlier of two, so that one timestamp in the far future holds nothing back."""
        waiting = self.waiting
        return min(waiting[0][0], waiting[1][0]) if len(waiting) > 1 else waiting[0][0]


class Merge:
    def __init__(self) -> None:
        self.lanes: dict[Partition, Lane] = {}
        self.taken_ms: int | None = None
        """The timestamp of the last message that was taken."""

    @property
    def is_blocked(self) -> bool:
        return any(lane.is_awaited for lane in self.lanes.values())

    @property
    def is_full(self) -> bool:
        return sum(lane.size_bytes for lane in self.lanes.values()) >= _BUDGET_BYTES

    @property
    def is_ready(self) -> bool:
        return not self.is_blocked and any(lane.waiting for lane in self.lanes.values())

    @property
    def is_finished(self) -> bool:
        return all(lane.is_complete and not lane.waiting for lane in self.lanes.values())

    @property
    def backlog(self) -> int:
        """About how many messages are yet to be taken. Offsets have gaps, so it may be fewer."""
        return sum(max(lane.high - lane.position, 0) for lane in self.lanes.values())

    def to_pause(self) -> list[Partition]:
        """Pausing wastes what was fetched ahead, so it is done only to let an awaited lane in."""
        is_crowded, share = self.is_full and self.is_blocked, _BUDGET_BYTES / len(self.lanes)
        return [
            partition
            for partition, lane in self.lanes.items()
            if not lane.is_paused and (lane.is_complete or (is_crowded and lane.size_bytes > share))
        ]

    def to_resume(self) -> list[Partition]:
        half_share = _BUDGET_BYTES / len(self.lanes) / 2
        return [
            partition
            for partition, lane in self.lanes.items()
            if lane.is_paused and not lane.is_complete and lane.size_bytes < half_share
        ]

    def take(self, length: int) -> tuple[list[Any], int]:
        """Return the earliest records that nothing still to come could precede, and their size."""
        if self.is_blocked:
            return [], 0
        lanes = [lane for lane in self.lanes.values() if lane.waiting]
        heap = [(lane.next_time(), number, lane) for number, lane in enumerate(lanes)]
        heapq.heapify(heap)
        records: list[Any] = []
        total_bytes = 0
        while heap and len(records) < length and total_bytes < _CHUNK_BYTES:
            _, number, lane = heap[0]
            self.taken_ms, _, size_bytes, record = lane.waiting.popleft()
            records.append(record)
            lane.size_bytes -= size_bytes
            total_bytes += size_bytes
            if not lane.waiting:
                if lane.is_awaited:
                    break
                heapq.heappop(heap)
            elif len(heap) > 1:
                heapq.heapreplace(heap, (lane.next_time(), number, lane))
        return records, total_bytes
