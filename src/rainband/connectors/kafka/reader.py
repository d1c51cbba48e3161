"""Reads topics from checkpointed offsets, and handles data loss and outages."""

from __future__ import annotations

import time
from array import array
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from rainband.connectors.brokers import (
    IfLost,
    OutageReporter,
    Start,
    lag_metric,
    report_loss,
)
from rainband.connectors.kafka.client import (
    AdminRequest,
    KafkaAdmin,
    KafkaConfig,
    KafkaUnavailableError,
    Partition,
    TopicMetadata,
    is_done,
    split_name,
)
from rainband.connectors.kafka.completeness import CompletenessCheck
from rainband.connectors.kafka.fetcher import (
    Fetcher,
    KafkaMessage,
    OutOfRangeError,
    TruncationError,
)
from rainband.connectors.kafka.merger import PartitionBuffer, PartitionMerger
from rainband.connectors.kafka.ranges import RangeAssigner
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading
from rainband.flow.times import as_datetime

T = TypeVar("T")
Waiting = Generator[Chunk, None, T]
"""A generator that yields chunks until it can return its result."""

Position = dict[str, tuple[str, list[int], *tuple[list[int], ...]]]
"""For each topic: its id, each partition's next offset, and perhaps their leader epochs."""

_WAIT_SECS, _CHECK_SECS, _OVERDUE_SECS, _BLOCKED_SECS = 0.25, 1.0, 1.5, 3.0
_TABLE_WAIT_SECS, _AWAITED_WAIT_SECS = 0.02, 0.002
_CHUNK_BYTES = 4 << 20
_MIN_ASSIGNED_BACKLOG, _MIN_ASSIGNED_LENGTH = 100_000, 4096
"""Tasks fetch for themselves only where that is worth a new request for each batch."""


@dataclass
class KafkaSubscription:
    """What to read, and the information that outlives a reader when the flow rolls back."""

    config: KafkaConfig
    topics: Sequence[str]
    start: Start | int
    """A time is in milliseconds since 1970."""
    follow: bool
    if_lost: IfLost
    whole_messages: bool
    keeps_tombstones: bool
    has_answered: bool = False
    """Until the brokers have responded once, a connection error means a wrong address."""
    initial: Position | None = None
    """The offsets that `start` resolved to, for a rollback before the first checkpoint."""
    gaps: int = 0
    """How many times reading has skipped lost messages."""

    def records_of(self, messages: list[KafkaMessage]) -> list[Any]:
        """Return the records that a chunk would hold for these messages."""
        kept = self._kept(messages)
        return kept if self.whole_messages else [message.value for message in kept]

    def partitions_of(self, messages: list[KafkaMessage]) -> list[Partition]:
        """Return the partition of each record that `records_of` gives."""
        return [message[:2] for message in self._kept(messages)]

    def _kept(self, messages: list[KafkaMessage]) -> list[KafkaMessage]:
        return [
            message
            for message in messages
            if message.topic in self.topics and (self.keeps_tombstones or message.value is not None)
        ]


class KafkaReader:
    """Reads the subscribed topics from one position, until the end or a rollback."""

    def __init__(self, subscription: KafkaSubscription, reading: Reading) -> None:
        self._subscription, self._reading = subscription, reading
        self._outage = OutageReporter(reading)
        self._subject = f"Kafka at {subscription.config.brokers}"
        self._merger = PartitionMerger()
        self._ids: dict[str, str] = {}
        self._backlog: int | None = None
        self._knows_partitions = False
        self._message_bytes = 0
        """The mean size of the messages in the last chunk that it fetched itself."""
        self._complete_at = 0.0 if reading.is_table else None
        known: Position = {**(subscription.initial or {}), **(reading.position or {})}
        self._other_topics = {
            name: position for name, position in known.items() if name not in subscription.topics
        }
        """The positions of unsubscribed topics, retained for a later run that reads them again."""
        for topic, (topic_id, offsets, *epochs) in known.items():
            if topic in subscription.topics:
                self._ids[topic] = topic_id
                self._merger.buffers |= {
                    (topic, n): PartitionBuffer(offset, leader_epoch=epochs[0][n] if epochs else -1)
                    for n, offset in enumerate(offsets)
                }

    def lag(self) -> dict[str, Any]:
        """Return the consumer lag. Any thread may call this."""
        backlog, last_ms = self._backlog, self._merger.last_timestamp_ms or 0
        secs = 0 if backlog == 0 else time.time() - last_ms / 1000 if last_ms > 0 else None
        return lag_metric(secs, backlog, self._subscription.gaps, is_down=self._reading.is_stalled)

    def chunks(self) -> Generator[Chunk]:
        config = self._subscription.config
        whole_messages = self._subscription.whole_messages or self._reading.is_tapped
        while True:
            self._reading.is_behind = True
            # Each round uses new clients, because old ones cache stale partition metadata.
            admin = KafkaAdmin(config)
            try:
                yield from self._refresh_metadata(admin)
                yield self._empty_chunk()
                yield from self._assign_ranges(admin)
                fetcher = Fetcher(config, self._merger, whole_messages, self._reading.is_table)
                with closing(fetcher):
                    if (yield from self._consume(admin, fetcher)):
                        return
            except KafkaUnavailableError as error:
                if not self._subscription.has_answered:
                    raise UsageError(f"{error} Check the address and config.") from None
                self._outage.begin(str(error))
                time.sleep(_WAIT_SECS)
                yield self._empty_chunk()
            except TruncationError as error:
                buffer = self._merger.buffers[error.partition]
                buffer.leader_epoch = -1
                self._keep_in_range(error.partition, buffer, 0, error.end)
            except OutOfRangeError:  # The next metadata refresh finds the cause.
                time.sleep(_WAIT_SECS)

    @property
    def _should_assign(self) -> bool:
        reading, buffers = self._reading, self._merger.buffers.values()
        if reading.needs_order or not (reading.may_assign and self._message_bytes):
            return False
        # A new leader may have lost messages, which only the reader's own fetch would find.
        if not all(buffer.is_validated or buffer.is_finished for buffer in buffers):
            return False
        backlog = sum(buffer.unread for buffer in buffers)
        return backlog >= _MIN_ASSIGNED_BACKLOG and reading.length >= _MIN_ASSIGNED_LENGTH

    def _assign_ranges(self, admin: KafkaAdmin) -> Iterator[Chunk]:
        """Yield ranges of offsets in place of messages, for as long as the backlog is long."""
        if not self._should_assign:
            return
        merger, reading = self._merger, self._reading
        assigner = RangeAssigner(merger.buffers, self._message_bytes)
        for buffer in merger.buffers.values():
            buffer.skip_to(buffer.position)
        while self._should_assign:
            self._outage.end()
            refresh_at = time.monotonic() + _CHECK_SECS
            while time.monotonic() < refresh_at:
                buffers = merger.unfinished
                if not (buffers and (offsets := assigner.take(buffers, reading.length))):
                    break
                self._backlog, length = merger.backlog, offsets.stop - offsets.start
                chunk = Chunk(offsets, self._position(), length, length * self._message_bytes)
                if reading.tracks_splits:
                    lags = {split_name(key): each.unread for key, each in buffers.items()}
                    number = list(buffers).index(offsets[:2])
                    chunk = chunk._replace(splits=lags, split_numbers=number)
                yield chunk
            yield from self._refresh_metadata(admin)

    def _consume(self, admin: KafkaAdmin, fetcher: Fetcher) -> Waiting[bool]:
        """Yield chunks. Return True at the end of the input, or False to refresh the metadata."""
        merger = self._merger
        request: AdminRequest | None = None
        check: CompletenessCheck | None = None
        yielded: Chunk | None = None
        max_bytes = self._reading.frames.max_chunk_bytes if self._reading.frames else _CHUNK_BYTES
        wait_secs = _TABLE_WAIT_SECS if self._reading.is_table else _WAIT_SECS
        requested_at, yielded_at, blocked_secs = time.monotonic(), 0.0, 0.0
        while not merger.is_finished:
            if self._should_assign:
                return False
            if request is None:
                if time.monotonic() > requested_at + _CHECK_SECS:
                    request = admin.request_topics(self._subscription.topics)
                    requested_at = time.monotonic()
            elif is_done(request):
                if self._has_changed(admin.topics(request)):
                    return False
                request = None
            elif time.monotonic() > requested_at + _OVERDUE_SECS and not merger.is_ready:
                self._outage.begin(f"{self._subject} is not answering.")
                return False

            if self._complete_at is not None and self._reading.awaited_at > self._complete_at:
                check = check or CompletenessCheck(admin, self._subscription.topics, merger)
            began_at = time.monotonic()  # Time spent in the flow does not count as blocked.
            blocking_before = merger.blocking_count
            fetcher.fill(_AWAITED_WAIT_SECS if check else wait_secs)
            blocked_secs += time.monotonic() - began_at
            if not merger.is_blocked:
                blocked_secs, self._reading.is_behind = 0.0, False
                self._outage.end()
            elif merger.blocking_count < blocking_before:
                blocked_secs = 0.0
            elif blocked_secs > _BLOCKED_SECS:
                self._outage.begin(f"{self._subject} is not delivering one of the partitions.")
            if check and self._has_changed(check.poll()):  # It may raise, so take nothing before.
                return False
            chunk = self._take_chunk(max_bytes)
            if check and check.has_passed():
                self._complete_at, check = check.requested_at, None
                chunk = chunk._replace(complete_at=self._complete_at)
            # A table is polled often, and its flow need not wake for a chunk that has no news.
            is_due = not self._reading.is_table or time.monotonic() > yielded_at + _WAIT_SECS
            if is_due or chunk != yielded:
                yielded, yielded_at = chunk, time.monotonic()
                yield chunk
        return True

    def _take_chunk(self, max_bytes: int) -> Chunk:
        merger, reading = self._merger, self._reading
        buffers = merger.unfinished if reading.tracks_splits else {}
        records, size_bytes, numbers = merger.take(
            reading.length, max_bytes, tracks_splits=reading.tracks_splits
        )
        self._backlog = merger.backlog
        self._message_bytes = size_bytes // len(records) if records else self._message_bytes
        chunk = Chunk(
            records, self._position(), size_bytes=size_bytes, complete_at=self._complete_at
        )
        if reading.is_tapped or self._subscription.whole_messages:
            chunk = chunk._replace(
                records=self._subscription.records_of(records),
                originals=records if reading.is_tapped else None,
            )
        if not reading.tracks_splits:
            return chunk
        if len(chunk.records) < len(records):  # Tombstones were dropped.
            indexes = {partition: number for number, partition in enumerate(buffers)}
            numbers = array(
                "I", map(indexes.__getitem__, self._subscription.partitions_of(records))
            )
        lags = {
            split_name(partition): None if reading.is_stalled else buffer.lag
            for partition, buffer in buffers.items()
        }
        return chunk._replace(splits=lags, split_numbers=numbers)

    def _empty_chunk(self) -> Chunk:
        """Return a chunk for while nothing is being fetched, so that no lag is known."""
        chunk = Chunk([], self._position(), complete_at=self._complete_at)
        if not self._reading.tracks_splits:
            return chunk
        partitions = self._merger.unfinished if self._knows_partitions else ()
        return chunk._replace(splits=dict.fromkeys(map(split_name, partitions)))

    def _has_changed(self, topics: dict[str, TopicMetadata]) -> bool:
        return any(
            topic.id != self._ids[name]
            or (
                self._subscription.follow
                and (name, topic.partitions - 1) not in self._merger.buffers
            )
            for name, topic in topics.items()
        )

    def _refresh_metadata(self, admin: KafkaAdmin) -> Waiting[None]:
        """Reconcile the buffers with the brokers' topics, partitions and offset ranges."""
        subscription = self._subscription
        topics = admin.topics((yield from self._await(admin.request_topics(subscription.topics))))
        subscription.has_answered = True
        partitions = [(name, n) for name, topic in topics.items() for n in range(topic.partitions)]
        starts = admin.offsets(
            (yield from self._await(admin.request_offsets(partitions, "earliest")))
        )
        latest = yield from self._await(admin.request_offsets(partitions, "latest"))
        ends, epochs = admin.offsets(latest), admin.leader_epochs(latest)

        initial = starts if subscription.start == "earliest" else ends
        new_ends = {key: end for key, end in ends.items() if key[0] not in self._ids}
        if isinstance(subscription.start, int) and new_ends:
            initial = yield from self._offsets_from(admin, subscription.start, starts, new_ends)

        for name, topic in topics.items():
            if name not in self._ids:
                self._reset_topic(name, topic, initial)
            elif topic.id != self._ids[name]:
                loss = f"The topic {name} in {self._subject} was deleted and recreated"
                self._report_loss(loss)
                self._reset_topic(name, topic, starts)
        for partition in partitions:
            # A partition that was added is read from its beginning, whatever `start` is.
            buffer = self._merger.buffers.setdefault(partition, PartitionBuffer(0))
            self._keep_in_range(partition, buffer, starts[partition], ends[partition])
            buffer = self._merger.buffers[partition]  # A loss may have replaced it.
            buffer.on_leader(epochs[partition], ends[partition])
            if not subscription.follow:
                buffer.end = (
                    ends[partition] if buffer.end is None else min(buffer.end, ends[partition])
                )
        self._knows_partitions = True
        if subscription.start != "earliest" and subscription.initial is None:
            subscription.initial = self._position()

    def _offsets_from(
        self,
        admin: KafkaAdmin,
        time_ms: int,
        starts: dict[Partition, int],
        ends: dict[Partition, int],
    ) -> Waiting[dict[Partition, int]]:
        """Return the first offset from a time in each partition of `ends`, or else its end."""
        found = admin.offsets((yield from self._await(admin.request_offsets(ends, time_ms))))
        # The ends are older than this answer, so a message that came in between is not skipped.
        offsets = {key: found[key] if 0 <= found[key] < end else end for key, end in ends.items()}
        age_ms = time.time() * 1000 - time_ms
        # An earlier message that is still there shows that no later one was deleted.
        truncated = {key[0]: key[1] for key, offset in offsets.items() if 0 < offset == starts[key]}
        for topic, number in truncated.items() if age_ms > 0 else ():
            settings = yield from self._await(admin.request_settings(topic))
            is_limited_by_age = admin.setting(settings, "retention.bytes") == -1
            if not (is_limited_by_age and age_ms <= (admin.setting(settings, "retention.ms") or 0)):
                self._report_loss(
                    f"Partition {number} of {topic} in {self._subject} no longer reaches back to "
                    f"{as_datetime(time_ms * 1000).isoformat()}: its offsets before "
                    f"{starts[topic, number]} were deleted"
                )
        return offsets

    def _reset_topic(self, name: str, topic: TopicMetadata, offsets: dict[Partition, int]) -> None:
        self._ids[name] = topic.id
        self._merger.buffers = {
            **{key: buffer for key, buffer in self._merger.buffers.items() if key[0] != name},
            **{(name, n): PartitionBuffer(offsets[name, n]) for n in range(topic.partitions)},
        }

    def _keep_in_range(
        self, partition: Partition, buffer: PartitionBuffer, start: int, end: int
    ) -> None:
        subject = f"Partition {partition[1]} of {partition[0]} in {self._subject}"
        if buffer.fetched < start and not buffer.is_complete:
            loss = (
                f"{subject} deleted offsets {buffer.fetched} to {start - 1} before they were read"
            )
            self._report_loss(loss)
            buffer.fetched, buffer.leader_epoch = start, -1
        elif buffer.fetched > end:
            loss = f"{subject} has lost offsets {end} to {buffer.fetched - 1}, which it once had"
            self._report_loss(loss)
            self._merger.buffers[partition] = PartitionBuffer(
                min(buffer.position, end), buffer.end, leader_epoch=buffer.leader_epoch
            )

    def _report_loss(self, loss: str) -> None:
        report_loss(loss, self._subscription.if_lost)
        self._subscription.gaps += 1

    def _await(self, request: AdminRequest) -> Waiting[AdminRequest]:
        overdue_at = time.monotonic() + _OVERDUE_SECS
        while wait(request.values(), _WAIT_SECS).not_done:
            if self._subscription.has_answered and time.monotonic() > overdue_at:
                self._outage.begin(f"{self._subject} is not answering.")
            yield self._empty_chunk()
        return request

    def _position(self) -> Position:
        position: dict[str, Any] = {
            name: (topic_id, [], []) for name, topic_id in self._ids.items()
        }
        for (name, _), buffer in self._merger.buffers.items():
            position[name][1].append(buffer.position)
            position[name][2].append(buffer.leader_epoch)
        return self._other_topics | position
