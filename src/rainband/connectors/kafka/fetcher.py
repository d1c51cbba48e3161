"""Moves messages from Kafka's consumer into the lanes of a merge."""

import heapq
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.connectors.kafka.client import KafkaConfig, Partition
from rainband.core.errors import RainbandError

if TYPE_CHECKING:
    from confluent_kafka import TopicPartition

_BUDGET_BYTES = 32 << 20
_CHUNK_BYTES = 4 << 20


@dataclass(slots=True)
class PartitionBuffer:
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


class PartitionMerger:
    def __init__(self) -> None:
        self.lanes: dict[Partition, PartitionBuffer] = {}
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


RESERVED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_DEFAULTS = {
    "group.id": "rainband",  # The client insists on one, but never joins it or commits to it.
    "check.crcs": True,  # As Java's client does. Otherwise a damaged message passes for a good one.
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.max.bytes": 16 << 20,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
_AT_ONCE = 2000
_OVERHEAD_BYTES = 200  # About what Python takes to hold a message, besides its value.


class KafkaMessage(NamedTuple):
    topic: str
    partition: int
    offset: int
    time: float | None
    """Its timestamp, in seconds since 1970."""
    key: bytes | None
    value: bytes | None
    """None in a tombstone."""
    headers: list[tuple[str, bytes | None]]


class OutOfRangeError(Exception):
    """The broker does not have the offset, or the partition, that a lane asked for."""


class Fetcher:
    """It fetches each lane from where it has got to, and learns afresh which have more.

    A lane's records are whole messages, or else values, without the tombstones.
    """

    def __init__(self, settings: KafkaConfig, merge: PartitionMerger, is_whole: bool) -> None:
        from confluent_kafka import Consumer

        self._settings, self._merge, self._is_whole = settings, merge, is_whole
        self._consumer = settings.make_client(Consumer, _DEFAULTS | RESERVED)
        for lane in merge.lanes.values():
            lane.has_more, lane.is_paused = True, False
        self._consumer.assign(self._at_offsets(merge.lanes))

    def fill(self, wait_secs: float) -> None:
        """Take what the client has, as far as there is room. Wait only if the flow would idle."""
        merge = self._merge
        self._steer()
        if merge.is_ready:
            if merge.is_full:
                return
        elif (first := self._consumer.poll(wait_secs)) is not None:  # `consume` waits for many.
            self._add([first])
        while True:
            messages = self._consumer.consume(_AT_ONCE, 0)
            self._add(messages)
            if len(messages) < _AT_ONCE or (merge.is_full and not merge.is_blocked):
                return
            self._steer()

    def close(self) -> None:
        self._consumer.close()

    def _steer(self) -> None:
        lanes = self._merge.lanes
        if pausing := self._merge.to_pause():
            self._consumer.pause(self._at_offsets(pausing))
        if resuming := self._merge.to_resume():
            self._consumer.resume(self._at_offsets(resuming))
        for partition in (*pausing, *resuming):
            lanes[partition].is_paused, lanes[partition].has_more = partition in pausing, True

    def _add(self, messages: list[Any]) -> None:
        lanes, is_whole = self._merge.lanes, self._is_whole
        advanced = set()
        for message in messages:
            if message.error() is not None:
                self._note(message)
                continue
            partition, offset = (message.topic(), message.partition()), message.offset()
            lane = lanes[partition]
            if lane.end is not None and offset >= lane.end:
                lane.fetched = max(lane.fetched, lane.end)
            elif offset >= lane.fetched:
                lane.fetched, lane.has_more = offset + 1, True
                advanced.add(partition)
                value, time_ms = message.value(), message.timestamp()[1]
                if is_whole or value is not None:
                    record = _whole(message) if is_whole else value
                    size_bytes = _OVERHEAD_BYTES + (_size(record) if is_whole else len(value))
                    lane.waiting.append((time_ms, offset, size_bytes, record))
                    lane.size_bytes += size_bytes
        # The client reports an end only after one more fetch, which would delay the other lanes.
        for each in self._at_offsets(advanced):
            _, high = self._consumer.get_watermark_offsets(each, cached=True)
            lane = lanes[each.topic, each.partition]
            lane.high = max(lane.high, high)
            if 0 <= high <= each.offset:
                lane.has_more = False

    def _note(self, event: Any) -> None:
        from confluent_kafka import KafkaError

        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            # This passes the gaps that transactions and compaction leave at the end.
            lane = self._merge.lanes[event.topic(), event.partition()]
            reached = event.offset() if lane.end is None else min(event.offset(), lane.end)
            lane.fetched, lane.has_more = max(lane.fetched, reached), False
        elif error.code() in (
            KafkaError._AUTO_OFFSET_RESET,
            KafkaError._LOG_TRUNCATION,
            KafkaError._UNKNOWN_PARTITION,
            KafkaError._UNKNOWN_TOPIC,
            KafkaError.UNKNOWN_TOPIC_OR_PART,
            KafkaError.UNKNOWN_TOPIC_ID,
        ):
            raise OutOfRangeError
        elif event.topic() is not None or error.fatal():
            problem = self._settings.quote(error)
            raise RainbandError(f"Cannot read from Kafka at {self._settings.brokers}: {problem}.")

    def _at_offsets(self, partitions: Iterable[Partition]) -> list["TopicPartition"]:
        from confluent_kafka import TopicPartition

        return [TopicPartition(*each, self._merge.lanes[each].fetched) for each in partitions]


def _whole(message: Any) -> KafkaMessage:
    time_ms = message.timestamp()[1]
    return KafkaMessage(
        message.topic(),
        message.partition(),
        message.offset(),
        time_ms / 1000 if time_ms >= 0 else None,
        message.key(),
        message.value(),
        message.headers() or [],
    )


def _size(message: KafkaMessage) -> int:
    parts = message.key, message.value, *(value for _, value in message.headers)
    return sum(len(part) for part in parts if part)
