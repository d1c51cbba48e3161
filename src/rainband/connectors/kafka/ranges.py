"""Divides a long backlog into ranges of offsets, which the flow's tasks fetch for themselves."""

import time
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NamedTuple

from rainband.connectors.kafka.client import KafkaConfig, Partition
from rainband.connectors.kafka.fetcher import MAX_POLL_RECORDS, make_consumer, to_message
from rainband.connectors.kafka.merger import PartitionBuffer
from rainband.flow.source import RangeUnavailableError

_RANGE_BYTES = 64 << 20
"""A batch has a fixed cost in every worker, so with many workers it must be large."""
_MAX_RANGE_BYTES = 4 * _RANGE_BYTES
"""A range's size is estimated from earlier messages, and later ones may be far larger."""
_PATIENCE_SECS, _WAIT_SECS = 15, 0.05
_RANGE_DEFAULTS = {"queued.max.messages.kbytes": 2 << 10, "fetch.queue.backoff.ms": 1}
"""What is fetched beyond the end of a range is wasted."""


class OffsetRange(NamedTuple):
    topic: str
    partition: int
    start: int
    stop: int
    leader_epoch: int
    """The epoch of the leader whose log is meant, or -1 if the brokers have no epochs."""


class RangeAssigner:
    """Advances all partitions in proportion to their backlogs, so their times stay close."""

    def __init__(self, buffers: Mapping[Partition, PartitionBuffer], message_bytes: int) -> None:
        self._starts = {partition: buffer.position for partition, buffer in buffers.items()}
        self._max_length = max(_RANGE_BYTES // message_bytes, 1)

    def take(self, buffers: Mapping[Partition, PartitionBuffer], length: int) -> OffsetRange | None:
        """Return the next range, and move its partition's position past it."""

        def share_left(partition: Partition) -> float:
            buffer = buffers[partition]
            return buffer.unread / max(buffer.last - self._starts.get(partition, 0), 1)

        partition = max(buffers, key=share_left)
        start, count = buffers[partition].position, buffers[partition].unread
        if not count:
            return None
        buffers[partition].skip_to(stop := start + min(count, length, self._max_length))
        return OffsetRange(*partition, start, stop, buffers[partition].current_epoch)


class RangeFetcher:
    """One task's consumer. It reports any trouble to the coordinator, which knows what to do."""

    def __init__(self, config: KafkaConfig, *, whole_messages: bool) -> None:
        self._whole_messages = whole_messages
        self._consumer = make_consumer(config, 1, _RANGE_DEFAULTS)

    def fetch(self, wanted: OffsetRange) -> list[Any]:
        """Return the range's messages, or else their values without tombstones."""
        from confluent_kafka import Message, TopicPartition

        self._consumer.assign([TopicPartition(wanted.topic, wanted.partition, wanted.start)])
        records: list[Any] = []
        offset_of: Any = Message.offset
        position, size, overdue_at = wanted.start, 0, time.monotonic() + _PATIENCE_SECS
        while position < wanted.stop:
            messages, reached = self._poll(min(wanted.stop - position, MAX_POLL_RECORDS))
            if reached > position:
                position, overdue_at = reached, time.monotonic() + _PATIENCE_SECS
            del messages[bisect_left(messages, wanted.stop, key=offset_of) :]
            if messages and 0 <= wanted.leader_epoch < (messages[-1].leader_epoch() or 0):
                raise RangeUnavailableError  # A later leader has reused these offsets.
            values = [value for value in map(Message.value, messages) if value is not None]
            records += map(to_message, messages) if self._whole_messages else values
            size += sum(map(len, values))
            if size > _MAX_RANGE_BYTES or time.monotonic() > overdue_at:
                raise RangeUnavailableError
        self._consumer.unassign()
        return records

    def _poll(self, count: int) -> tuple[list[Any], int]:
        """Return messages, and the offset that has been reached, or else -1."""
        from confluent_kafka import KafkaError, Message

        messages: list[Any] = self._consumer.consume(count, _WAIT_SECS)
        errors = list(filter(None, map(Message.error, messages)))
        if errors:  # The client also reports on the consumer group, which is not used.
            messages = [each for each in messages if each.topic()]
            errors = list(filter(None, map(Message.error, messages)))
        if any(error.code() != KafkaError._PARTITION_EOF for error in errors):
            raise RangeUnavailableError
        if not messages:
            return [], -1
        # The event at a partition's end has the offset that follows any gap there.
        reached = messages[-1].offset() + (not messages[-1].error())
        return [each for each in messages if not each.error()] if errors else messages, reached
