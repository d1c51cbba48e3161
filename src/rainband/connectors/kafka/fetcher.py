"""Fetches messages into a buffer for each partition, and merges the buffers by timestamp."""

import heapq
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.connectors.kafka.client import KafkaConfig, Partition
from rainband.core.errors import RainbandError

if TYPE_CHECKING:
    from confluent_kafka import TopicPartition


RESERVED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_DEFAULTS = {
    "group.id": "rainband",  # The client requires a group, but never joins it or commits to it.
    "check.crcs": True,  # As in Java's client. Otherwise a corrupt message goes unnoticed.
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.max.bytes": 16 << 20,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
_MAX_POLL_RECORDS = 2000
_OVERHEAD_BYTES = 200  # Roughly the memory that Python needs for a message, besides its value.
_BUDGET_BYTES = 32 << 20
_CHUNK_BYTES = 4 << 20


class KafkaMessage(NamedTuple):
    topic: str
    partition: int
    offset: int
    time: float | None
    """The message's timestamp, in seconds since 1970."""
    key: bytes | None
    value: bytes | None
    """None in a tombstone."""
    headers: list[tuple[str, bytes | None]]


class OutOfRangeError(Exception):
    """The broker does not have the requested offset or partition."""


@dataclass(slots=True)
class PartitionBuffer:
    """One partition's messages that have been fetched but not yet passed to the flow."""

    fetched: int
    """The next offset to fetch."""
    end: int | None = None
    """The offset at which a bounded read stops."""
    messages: deque[tuple[int, int, int, Any]] = field(default_factory=deque)
    """Each message's timestamp, offset, size in bytes and record."""
    size_bytes: int = 0
    has_more: bool = True
    """Whether the broker may have more messages, which could precede those in other buffers."""
    is_paused: bool = False
    high_watermark: int = 0
    """The partition's end offset on the broker, as last known."""

    @property
    def position(self) -> int:
        return self.messages[0][1] if self.messages else self.fetched

    @property
    def is_complete(self) -> bool:
        return self.end is not None and self.fetched >= self.end

    @property
    def blocks_merge(self) -> bool:
        return self.has_more and not self.messages and not self.is_complete

    def next_time(self) -> int:
        """Return the earlier of the next two timestamps, so that an outlier blocks nothing."""
        messages = self.messages
        return min(messages[0][0], messages[1][0]) if len(messages) > 1 else messages[0][0]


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
    def is_full(self) -> bool:
        return sum(buffer.size_bytes for buffer in self.buffers.values()) >= _BUDGET_BYTES

    @property
    def is_ready(self) -> bool:
        return not self.is_blocked and any(buffer.messages for buffer in self.buffers.values())

    @property
    def is_finished(self) -> bool:
        return all(buffer.is_complete and not buffer.messages for buffer in self.buffers.values())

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
        is_crowded, share = self.is_full and self.is_blocked, _BUDGET_BYTES / len(self.buffers)
        return [
            partition
            for partition, buffer in self.buffers.items()
            if not buffer.is_paused
            and (buffer.is_complete or (is_crowded and buffer.size_bytes > share))
        ]

    def to_resume(self) -> list[Partition]:
        half_share = _BUDGET_BYTES / len(self.buffers) / 2
        return [
            partition
            for partition, buffer in self.buffers.items()
            if buffer.is_paused and not buffer.is_complete and buffer.size_bytes < half_share
        ]

    def take(self, length: int) -> tuple[list[Any], int]:
        """Remove and return the records that no future message can precede, and their size."""
        if self.is_blocked:
            return [], 0
        buffers = [buffer for buffer in self.buffers.values() if buffer.messages]
        heap = [(buffer.next_time(), number, buffer) for number, buffer in enumerate(buffers)]
        heapq.heapify(heap)
        records: list[Any] = []
        total_bytes = 0
        while heap and len(records) < length and total_bytes < _CHUNK_BYTES:
            _, number, buffer = heap[0]
            self.last_timestamp_ms, _, size_bytes, record = buffer.messages.popleft()
            records.append(record)
            buffer.size_bytes -= size_bytes
            total_bytes += size_bytes
            if not buffer.messages:
                if buffer.blocks_merge:
                    break
                heapq.heappop(heap)
            elif len(heap) > 1:
                heapq.heapreplace(heap, (buffer.next_time(), number, buffer))
        return records, total_bytes


class Fetcher:
    """Wraps a consumer that fills each partition's buffer, starting from its `fetched` offset.

    The buffered records are whole messages, or else only values, without tombstones.
    """

    def __init__(self, config: KafkaConfig, merger: PartitionMerger, whole_messages: bool) -> None:
        from confluent_kafka import Consumer

        self._config, self._merger, self._whole_messages = config, merger, whole_messages
        self._consumer = config.make_client(Consumer, _DEFAULTS | RESERVED)
        for buffer in merger.buffers.values():
            buffer.has_more, buffer.is_paused = True, False
        self._consumer.assign(self._at_offsets(merger.buffers))

    def fill(self, wait_secs: float) -> None:
        """Buffer the consumer's messages while there is room. Wait only if no record is ready."""
        merger = self._merger
        self._pause_and_resume()
        if merger.is_ready:
            if merger.is_full:
                return
        elif (first := self._consumer.poll(wait_secs)) is not None:  # `consume` waits for many.
            self._add([first])
        while True:
            messages = self._consumer.consume(_MAX_POLL_RECORDS, 0)
            self._add(messages)
            if len(messages) < _MAX_POLL_RECORDS or (merger.is_full and not merger.is_blocked):
                return
            self._pause_and_resume()

    def close(self) -> None:
        self._consumer.close()

    def _pause_and_resume(self) -> None:
        buffers = self._merger.buffers
        if pausing := self._merger.to_pause():
            self._consumer.pause(self._at_offsets(pausing))
        if resuming := self._merger.to_resume():
            self._consumer.resume(self._at_offsets(resuming))
        for partition in (*pausing, *resuming):
            buffers[partition].is_paused, buffers[partition].has_more = partition in pausing, True

    def _add(self, messages: list[Any]) -> None:
        buffers, whole_messages = self._merger.buffers, self._whole_messages
        advanced = set()
        for message in messages:
            if message.error() is not None:
                self._handle_event(message)
                continue
            partition, offset = (message.topic(), message.partition()), message.offset()
            buffer = buffers[partition]
            if buffer.end is not None and offset >= buffer.end:
                buffer.fetched = max(buffer.fetched, buffer.end)
            elif offset >= buffer.fetched:
                buffer.fetched, buffer.has_more = offset + 1, True
                advanced.add(partition)
                value, time_ms = message.value(), message.timestamp()[1]
                if whole_messages or value is not None:
                    record = _to_message(message) if whole_messages else value
                    size_bytes = _OVERHEAD_BYTES + (_size(record) if whole_messages else len(value))
                    buffer.messages.append((time_ms, offset, size_bytes, record))
                    buffer.size_bytes += size_bytes
        # The client reports an end only after one more fetch, which would delay the other buffers.
        for position in self._at_offsets(advanced):
            _, high_watermark = self._consumer.get_watermark_offsets(position, cached=True)
            buffer = buffers[position.topic, position.partition]
            buffer.high_watermark = max(buffer.high_watermark, high_watermark)
            if 0 <= high_watermark <= position.offset:
                buffer.has_more = False

    def _handle_event(self, event: Any) -> None:
        from confluent_kafka import KafkaError

        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            # This skips the gaps that transactions and compaction leave at the end.
            buffer = self._merger.buffers[event.topic(), event.partition()]
            reached = event.offset() if buffer.end is None else min(event.offset(), buffer.end)
            buffer.fetched, buffer.has_more = max(buffer.fetched, reached), False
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
            problem = self._config.redact(error)
            raise RainbandError(f"Cannot read from Kafka at {self._config.brokers}: {problem}.")

    def _at_offsets(self, partitions: Iterable[Partition]) -> list["TopicPartition"]:
        from confluent_kafka import TopicPartition

        return [
            TopicPartition(*partition, self._merger.buffers[partition].fetched)
            for partition in partitions
        ]


def _to_message(message: Any) -> KafkaMessage:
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
