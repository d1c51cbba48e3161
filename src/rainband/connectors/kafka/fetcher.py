"""Moves messages from Kafka's consumer into the lanes of a merge."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.connectors.kafka.admin import Partition
from rainband.connectors.kafka.merge import Merge
from rainband.connectors.kafka.settings import Settings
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

    def __init__(self, settings: Settings, merge: Merge, is_whole: bool) -> None:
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
