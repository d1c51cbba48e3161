"""Reads Kafka topics from a position that the flow keeps."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from rainband.connectors.brokers import (
    IfLost,
    OutageReporter,
    Start,
    check_choice,
    decode_each,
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
)
from rainband.connectors.kafka.fetcher import (
    RESERVED,
    Fetcher,
    KafkaMessage,
    OutOfRangeError,
    PartitionBuffer,
    PartitionMerger,
)
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats.serialization import decode_json

R = TypeVar("R")
Waiting = Generator[Chunk, None, R]
"""Yields empty chunks until it has its result."""

Position = dict[str, tuple[str, list[int]]]
"""For each topic, its id and the next offset of each partition."""

_WAIT_SECS, _CHECK_SECS, _OVERDUE_SECS, _BLOCKED_SECS = 0.25, 1.0, 1.5, 3.0


@dataclass
class KafkaSubscription:
    """What to read, and what one reading leaves for the next."""

    settings: KafkaConfig
    topics: Sequence[str]
    start: Start
    follow: bool
    if_lost: IfLost
    is_whole: bool
    has_answered: bool = False
    """Until they have, brokers that cannot be reached are taken for a wrong address."""
    latest: Position | None = None
    """Where "latest" was, for a rollback that comes before the first checkpoint."""
    gaps: int = 0
    """How often it has gone on after a loss."""

    def records_of(self, messages: list[KafkaMessage]) -> list[Any]:
        """What a chunk would have of these."""
        wanted = [each for each in messages if each.topic in self.topics]
        return wanted if self.is_whole else [it.value for it in wanted if it.value is not None]


class KafkaReader:
    def __init__(self, subscription: KafkaSubscription, reading: Reading) -> None:
        self._subscription, self._reading, self._outage = (
            subscription,
            reading,
            OutageReporter(reading),
        )
        self._subject = f"Kafka at {subscription.settings.brokers}"
        self._merge = PartitionMerger()
        self._ids: dict[str, str] = {}
        self._backlog: int | None = None
        known: Position = {**(subscription.latest or {}), **(reading.position or {})}
        self._left_out = {name: at for name, at in known.items() if name not in subscription.topics}
        """Kept for a later run that reads those topics again."""
        for topic, (topic_id, offsets) in known.items():
            if topic in subscription.topics:
                self._ids[topic] = topic_id
                self._merge.lanes |= {
                    (topic, n): PartitionBuffer(at) for n, at in enumerate(offsets)
                }

    def lag(self) -> dict[str, Any]:
        """Any thread may ask."""
        backlog, taken_ms = self._backlog, self._merge.taken_ms or 0
        secs = 0 if backlog == 0 else time.time() - taken_ms / 1000 if taken_ms > 0 else None
        return lag_metric(secs, backlog, self._subscription.gaps, is_down=self._reading.is_stalled)

    def chunks(self) -> Iterator[Chunk]:
        settings = self._subscription.settings
        is_whole = self._subscription.is_whole or self._reading.is_tapped
        while True:
            self._reading.is_behind = True
            # Each round has new clients, because old ones remember partitions as they were.
            admin = KafkaAdmin(settings)
            try:
                yield from self._survey(admin)
                yield Chunk([], self._position())
                with closing(Fetcher(settings, self._merge, is_whole)) as fetcher:
                    if (yield from self._stream(admin, fetcher)):
                        return
            except KafkaUnavailableError as error:
                if not self._subscription.has_answered:
                    raise UsageError(f"{error} Check the address and config.") from None
                self._outage.begin(str(error))
                time.sleep(_WAIT_SECS)
                yield Chunk([], self._position())
            except OutOfRangeError:  # The survey finds out why.
                time.sleep(_WAIT_SECS)

    def _stream(self, admin: KafkaAdmin, fetcher: Fetcher) -> Waiting[bool]:
        """Return whether the input has ended. If not, it needs another survey."""
        merge = self._merge
        question: AdminRequest | None = None
        asked_at, blocked_secs = time.monotonic(), 0.0
        while not merge.is_finished:
            if question is None:
                if time.monotonic() > asked_at + _CHECK_SECS:
                    question = admin.ask_topics(self._subscription.topics)
                    asked_at = time.monotonic()
            elif all(future.done() for future in question.values()):
                if self._has_changed(admin.topics(question)):
                    return False
                question = None
            elif time.monotonic() > asked_at + _OVERDUE_SECS and not merge.is_ready:
                self._outage.begin(f"{self._subject} is not answering.")
                return False

            began_at = time.monotonic()  # Time that the flow takes is not Kafka's fault.
            fetcher.fill(_WAIT_SECS)
            blocked_secs += time.monotonic() - began_at
            if not merge.is_blocked:
                blocked_secs, self._reading.is_behind = 0.0, False
                self._outage.end()
            elif blocked_secs > _BLOCKED_SECS:
                self._outage.begin(f"{self._subject} is not delivering one of the partitions.")
            records, size_bytes = merge.take(self._reading.length)
            self._backlog = merge.backlog
            chunk = Chunk(records, self._position(), size_bytes=size_bytes)
            if self._reading.is_tapped:
                chunk = chunk._replace(
                    records=self._subscription.records_of(records), originals=records
                )
            yield chunk
        return True

    def _has_changed(self, topics: dict[str, TopicMetadata]) -> bool:
        return any(
            topic.id != self._ids[name]
            or (self._subscription.follow and (name, topic.partitions - 1) not in self._merge.lanes)
            for name, topic in topics.items()
        )

    def _survey(self, admin: KafkaAdmin) -> Waiting[None]:
        """Bring the lanes into line with what the brokers have."""
        subscription = self._subscription
        topics = admin.topics((yield from self._await(admin.ask_topics(subscription.topics))))
        subscription.has_answered = True
        every = [(name, n) for name, topic in topics.items() for n in range(topic.partitions)]
        lows = admin.offsets((yield from self._await(admin.ask_offsets(every, of_end=False))))
        ends = admin.offsets((yield from self._await(admin.ask_offsets(every, of_end=True))))

        for name, topic in topics.items():
            if name not in self._ids:
                self._begin(name, topic, lows if subscription.start == "earliest" else ends)
            elif topic.id != self._ids[name]:
                loss = f"The topic {name} in {self._subject} was deleted and made again"
                self._lose(loss)
                self._begin(name, topic, lows)
        for partition in every:
            # A partition that was added is read from its beginning, whatever `start` is.
            lane = self._merge.lanes.setdefault(partition, PartitionBuffer(0))
            self._keep_in_range(partition, lane, lows[partition], ends[partition])
            self._merge.lanes[partition].high = ends[partition]
            if not subscription.follow:
                lane.end = ends[partition] if lane.end is None else min(lane.end, ends[partition])
        if subscription.start == "latest" and subscription.latest is None:
            subscription.latest = self._position()

    def _begin(self, name: str, topic: TopicMetadata, offsets: dict[Partition, int]) -> None:
        self._ids[name] = topic.id
        self._merge.lanes = {
            **{each: lane for each, lane in self._merge.lanes.items() if each[0] != name},
            **{(name, n): PartitionBuffer(offsets[name, n]) for n in range(topic.partitions)},
        }

    def _keep_in_range(
        self, partition: Partition, lane: PartitionBuffer, low: int, end: int
    ) -> None:
        subject = f"Partition {partition[1]} of {partition[0]} in {self._subject}"
        if lane.fetched < low and not lane.is_complete:
            loss = f"{subject} deleted offsets {lane.fetched} to {low - 1} before they were read"
            self._lose(loss)
            lane.fetched = low
        elif lane.fetched > end:
            loss = f"{subject} has lost offsets {end} to {lane.fetched - 1}, which it once had"
            self._lose(loss)
            self._merge.lanes[partition] = PartitionBuffer(min(lane.position, end), lane.end)

    def _lose(self, loss: str) -> None:
        report_loss(loss, self._subscription.if_lost)
        self._subscription.gaps += 1

    def _await(self, question: AdminRequest) -> Waiting[AdminRequest]:
        overdue_at = time.monotonic() + _OVERDUE_SECS
        while wait(question.values(), _WAIT_SECS).not_done:
            if self._subscription.has_answered and time.monotonic() > overdue_at:
                self._outage.begin(f"{self._subject} is not answering.")
            yield Chunk([], self._position())
        return question

    def _position(self) -> Position:
        position: Position = {name: (topic_id, []) for name, topic_id in self._ids.items()}
        for (name, _), lane in self._merge.lanes.items():
            position[name][1].append(lane.position)
        return self._left_out | position


T = TypeVar("T")

_DECODERS: dict[str, Callable[[bytes], Any] | None] = {
    "json": decode_json,
    "text": bytes.decode,
    "bytes": None,
    "message": None,
}


class KafkaSource(Source[T]):
    """What `read_kafka` makes, with the same arguments.

    A chunk's `records` is a list of the messages' values as bytes, or of `KafkaMessage` if that was
    asked for. To parse values in bulk, override `decode`.
    """

    kind = "Kafka"

    def __init__(
        self,
        brokers: str,
        *topics: str,
        decode: str | Callable[[bytes], T] = "json",
        start: Start = "earliest",
        follow: bool = True,
        if_lost: IfLost = "stop",
        config: Mapping[str, Any] | None = None,
    ) -> None:
        if not topics or not all(topic and isinstance(topic, str) for topic in topics):
            raise UsageError('Name each topic to read: read_kafka("HOST:PORT", "clicks", "views").')
        if not callable(decode):
            check_choice("decode", decode, _DECODERS)
        check_choice("start", start, ("earliest", "latest"))
        check_choice("if_lost", if_lost, ("stop", "skip"))
        self.is_endless = follow
        self._decode_value = decode if callable(decode) else _DECODERS[decode]
        settings = KafkaConfig(brokers, config, RESERVED)
        self.subscription = KafkaSubscription(
            settings, sorted(set(topics)), start, follow, if_lost, is_whole=decode == "message"
        )
        self._reader: KafkaReader | None = None

    def __repr__(self) -> str:
        return f"read_kafka({self.subscription.topics})"

    def read(self, reading: Reading) -> Generator[Chunk]:
        self._reader = reader = KafkaReader(self.subscription, reading)
        yield from reader.chunks()

    def metrics(self) -> Mapping[str, Any]:
        if not (self._reader and self.is_endless):
            return {}
        return {"lag": {f"kafka:{','.join(self.subscription.topics)}": self._reader.lag()}}

    def decode(self, records: Any, reject: Reject) -> Any:
        return decode_each(records, self._decode_value, reject) if self._decode_value else records

    def check_for_cluster(self) -> None:
        self.subscription.settings.check_for_cluster()


class _KafkaOptions(TypedDict, total=False):
    start: Start
    follow: bool
    if_lost: IfLost
    config: Mapping[str, Any] | None


@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["json"] = ..., **options: Unpack[_KafkaOptions]
) -> Source[Any]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["text"], **options: Unpack[_KafkaOptions]
) -> Source[str]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["bytes"], **options: Unpack[_KafkaOptions]
) -> Source[bytes]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["message"], **options: Unpack[_KafkaOptions]
) -> Source[KafkaMessage]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Callable[[bytes], T], **options: Unpack[_KafkaOptions]
) -> Source[T]: ...
def read_kafka(
    brokers: str,
    *topics: str,
    decode: str | Callable[[bytes], Any] = "json",
    start: Start = "earliest",
    follow: bool = True,
    if_lost: IfLost = "stop",
    config: Mapping[str, Any] | None = None,
) -> Source[Any]:
    """Read each committed message exactly once, with the partitions merged by timestamp.

    Args:
        brokers: HOST:PORT, with commas between several.
        topics: Their names. They must exist.
        decode: "json", "text", "bytes" or a function, for the value. One that cannot be decoded is
            a dead letter, and tombstones are skipped. "message" gives each whole `KafkaMessage`.
        start: Where to begin a topic for which the state has no position.
        follow: Whether to wait for more, or else to finish at the end as it stood.
        if_lost: What to do if messages were deleted before they were read.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    return KafkaSource(
        brokers, *topics, decode=decode, start=start, follow=follow, if_lost=if_lost, config=config
    )
