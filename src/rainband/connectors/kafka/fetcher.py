"""Fetches messages into a buffer for each partition."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import compress, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from rainband.connectors.kafka.client import KafkaConfig, KafkaUnavailableError, Partition
from rainband.connectors.kafka.merger import PartitionBuffer, PartitionMerger
from rainband.core.errors import RainbandError

if TYPE_CHECKING:
    from confluent_kafka import Consumer, TopicPartition


RESERVED = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
}
_FETCH_BYTES = 4 << 20
"""It counts compressed bytes, and the client decompresses each broker's whole fetch at once."""
_MIN_PARTITION_FETCH_BYTES, _MAX_PARTITION_FETCH_BYTES = 128 << 10, 1 << 20
_CONSUMER_DEFAULTS = {
    "group.id": "rainband",  # The client requires a group, but never joins it.
    "check.crcs": True,  # As in Java's client. Otherwise a corrupt message goes unnoticed.
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.max.bytes": _FETCH_BYTES,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
}
_TABLE_DEFAULTS = {"fetch.wait.max.ms": 25}
"""Only an empty fetch reveals the end of a partition that ends in a transaction's marker."""
MAX_POLL_RECORDS = 500
"""Fewer than the 700 new objects that start a garbage collection. Messages that survive one
bring on full collections, which can take a third of a flow's time."""
_MIN_POLL_BYTES = 256 << 10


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


class TruncationError(Exception):
    """A new leader lacks messages that were fetched, and may have reused their offsets."""

    def __init__(self, partition: Partition, end: int) -> None:
        self.partition, self.end = partition, end


class Fetcher:
    """Wraps a consumer that fills each partition's buffer, starting from its `fetched` offset.

    The buffered records are whole messages, or else only values, without tombstones.
    """

    def __init__(
        self, config: KafkaConfig, merger: PartitionMerger, whole_messages: bool, is_table: bool
    ) -> None:
        from confluent_kafka import Message

        self._config, self._merger, self._whole_messages = config, merger, whole_messages
        self._message_class: Any = Message
        self._poll_bytes = max(merger.share_bytes, _MIN_POLL_BYTES)
        self._message_bytes = self._poll_bytes
        """The mean size of the last run of messages. The first poll takes only one."""
        self._has_one_topic = len({topic for topic, _ in merger.buffers}) == 1
        self._consumer = make_consumer(
            config, len(merger.buffers), _TABLE_DEFAULTS if is_table else {}
        )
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
            # A partition that has its share is paused only between polls.
            length = min(max(self._poll_bytes // self._message_bytes, 1), MAX_POLL_RECORDS)
            count = self._add(self._consumer.consume(length, 0))
            if count < length or (merger.is_full and not merger.is_blocked):
                return
            self._pause_and_resume()

    def close(self) -> None:
        self._consumer.close()

    def _pause_and_resume(self) -> None:
        buffers = self._merger.buffers
        if pausing := self._merger.to_pause():
            self._consumer.pause(self._at_offsets(pausing))
        if resuming := self._merger.to_resume():
            self._resume(resuming)
        for partition in (*pausing, *resuming):
            buffers[partition].is_paused, buffers[partition].has_more = partition in pausing, True

    def _resume(self, partitions: list[Partition]) -> None:
        from confluent_kafka import KafkaException

        self._consumer.resume(self._at_offsets(partitions))
        # An idle client notices that only after up to a second, but a seek wakes it.
        for position in self._at_offsets(partitions):
            with suppress(KafkaException):
                self._consumer.seek(position)

    def _add(self, messages: list[Any]) -> int:
        """Buffer the messages, a run from one partition at a time. Return their number."""
        methods, advanced, begin = self._message_class, set[Partition](), 0
        origins: Iterable[Any] = map(methods.partition, messages)
        errors = list(map(methods.error, messages))
        if any(errors) or not self._has_one_topic:
            origins = zip(origins, map(methods.topic, messages), map(id, errors), strict=True)
        for _, group in groupby(origins):
            run = messages[begin : begin + len(list(group))]
            if errors[begin] is not None:
                self._note_leader_epochs(advanced)  # An event may raise.
                for event in run:
                    self._handle_event(event)
            else:
                partition = run[0].topic(), run[0].partition()
                if self._add_run(self._merger.buffers[partition], run):
                    advanced.add(partition)
            begin += len(run)
        self._note_leader_epochs(advanced)
        # The client reports an end only after one more fetch, which would delay the other buffers.
        for position in self._at_offsets(advanced):
            _, high_watermark = self._consumer.get_watermark_offsets(position, cached=True)
            buffer = self._merger.buffers[position.topic, position.partition]
            buffer.high_watermark = max(buffer.high_watermark, high_watermark)
            if 0 <= high_watermark <= position.offset:
                buffer.has_more = False
        return len(messages)

    def _note_leader_epochs(self, partitions: Iterable[Partition]) -> None:
        """Call this whenever `fetched` has moved. The client's position also passes markers."""
        for position in self._consumer.position(self._at_offsets(partitions)):
            buffer = self._merger.buffers[position.topic, position.partition]
            epoch, is_known = position.leader_epoch, position.offset >= buffer.fetched
            buffer.leader_epoch = epoch if is_known and epoch is not None else -1

    def _add_run(self, buffer: PartitionBuffer, run: list[Any]) -> bool:
        """Buffer consecutive messages of one partition. Return whether any was new."""
        methods = self._message_class
        first = bisect_left(run, buffer.fetched, key=methods.offset)
        stop = len(run) if buffer.end is None else bisect_left(run, buffer.end, key=methods.offset)
        if fresh := run[first:stop]:
            span = range(fresh[0].offset(), fresh[-1].offset() + 1)
            buffer.fetched, buffer.has_more, buffer.is_validated = span.stop, True, True
            offsets = span if len(span) == len(fresh) else list(map(methods.offset, fresh))
            held_bytes = buffer.size_bytes
            times = list(map(itemgetter(1), map(methods.timestamp, fresh)))
            if self._whole_messages:
                whole = list(map(to_message, fresh))
                buffer.extend(times, offsets, map(_size, whole), whole)
            else:
                columns: list[Any] = [times, offsets, list(map(methods.value, fresh))]
                if not all(columns[-1]):
                    is_kept = [value is not None for value in columns[-1]]
                    columns = [list(compress(column, is_kept)) for column in columns]
                buffer.extend(columns[0], columns[1], map(len, columns[-1]), columns[-1])
            self._message_bytes = (buffer.size_bytes - held_bytes) // len(fresh) or 1
        if buffer.end is not None and stop < len(run):
            buffer.fetched = max(buffer.fetched, buffer.end)
        return bool(fresh)

    def _handle_event(self, event: Any) -> None:
        from confluent_kafka import KafkaError

        error = event.error()
        if error.code() == KafkaError._PARTITION_EOF:
            # This skips the gaps that transactions and compaction leave at the end.
            buffer = self._merger.buffers[event.topic(), event.partition()]
            reached = event.offset() if buffer.end is None else min(event.offset(), buffer.end)
            buffer.has_more, buffer.is_validated = False, True
            if reached > buffer.fetched:
                buffer.fetched = reached
                self._note_leader_epochs([(event.topic(), event.partition())])
        elif "truncation" in error.str().lower() and error.code() == KafkaError._AUTO_OFFSET_RESET:
            # The client has no code for this, and names the offset only in its text.
            partition = event.topic(), event.partition()
            if match := re.search(r"broker end offset is (\d+)", error.str()):
                raise TruncationError(partition, int(match[1]))
            self._merger.buffers[partition].leader_epoch = -1  # The broker no longer knows it.
            raise OutOfRangeError
        elif error.code() in (
            KafkaError._AUTO_OFFSET_RESET,
            KafkaError._UNKNOWN_PARTITION,
            KafkaError._UNKNOWN_TOPIC,
            KafkaError.UNKNOWN_TOPIC_OR_PART,
            KafkaError.UNKNOWN_TOPIC_ID,
        ):
            raise OutOfRangeError
        elif event.topic() is not None or error.fatal():
            problem = (
                f"Cannot read from Kafka at {self._config.brokers}: {self._config.redact(error)}."
            )
            raise KafkaUnavailableError(problem) if _may_pass(error) else RainbandError(problem)

    def _at_offsets(self, partitions: Iterable[Partition]) -> list["TopicPartition"]:
        from confluent_kafka import TopicPartition

        buffers = ((partition, self._merger.buffers[partition]) for partition in partitions)
        return [
            TopicPartition(*partition, buffer.fetched, leader_epoch=buffer.leader_epoch)
            for partition, buffer in buffers
        ]


def make_consumer(config: KafkaConfig, partitions: int, defaults: Mapping[str, Any]) -> "Consumer":
    """Return a consumer that divides each fetch among this many partitions.

    The merge needs them all, and what one of them fetches beyond its share is discarded.
    """
    from confluent_kafka import Consumer

    share_bytes = max(_FETCH_BYTES // partitions, _MIN_PARTITION_FETCH_BYTES)
    share = {"max.partition.fetch.bytes": min(share_bytes, _MAX_PARTITION_FETCH_BYTES)}
    # A config that is shared with a sink may raise message.max.bytes, and the client refuses a
    # smaller fetch. It reads larger messages all the same.
    is_raised = int(config.resolved().get("message.max.bytes", 0)) > _FETCH_BYTES
    return config.make_client(
        Consumer,
        {**_CONSUMER_DEFAULTS, **share, **defaults, **RESERVED},
        {"message.max.bytes": _FETCH_BYTES} if is_raised else None,
    )


def _may_pass(error: Any) -> bool:
    """Return whether a fetch may succeed later. The client skips what it cannot decode itself."""
    from confluent_kafka import KafkaError

    lasting = (
        KafkaError.TOPIC_AUTHORIZATION_FAILED,
        KafkaError.INVALID_MSG,
        KafkaError.MSG_SIZE_TOO_LARGE,
        KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
        KafkaError.UNSUPPORTED_VERSION,
    )
    is_from_broker = error.code() >= KafkaError.UNKNOWN
    return is_from_broker and not error.fatal() and error.code() not in lasting


def to_message(message: Any) -> KafkaMessage:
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
