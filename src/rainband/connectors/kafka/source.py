"""The Kafka source: its options, and the decoding of its messages."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from rainband.connectors.brokers import IfLost, Start, check_choice, decode_each
from rainband.connectors.kafka.client import KafkaConfig
from rainband.connectors.kafka.fetcher import RESERVED, KafkaMessage
from rainband.connectors.kafka.fields import FieldDecoder
from rainband.connectors.kafka.offsets import GroupCommitter
from rainband.connectors.kafka.ranges import OffsetRange, RangeFetcher
from rainband.connectors.kafka.reader import KafkaReader, KafkaSubscription
from rainband.connectors.kafka.registry import SchemaDecoder, SchemaRegistry
from rainband.connectors.kafka.registry.framing import decode_unframed_json
from rainband.connectors.kafka.registry.outages import waiting_out_outages
from rainband.connectors.kafka.registry.prefetching import with_schemas
from rainband.core.errors import UsageError
from rainband.flow.lines import Messages
from rainband.flow.source import (
    Chunk,
    FrameDecoder,
    OffsetCommitter,
    Reading,
    Reject,
    Source,
    checked_schema,
)
from rainband.flow.times import Time, timestamp_micros

T = TypeVar("T")

_DECODERS: dict[str, Callable[[bytes], Any] | None] = {
    "json": decode_unframed_json,
    "text": bytes.decode,
    "bytes": None,
    "message": None,
}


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
    start: Start | Time = "earliest",
    follow: bool = True,
    if_lost: IfLost = "stop",
    config: Mapping[str, Any] | None = None,
    schema: Mapping[str, Any] | None = None,
    key: str | None = None,
    timestamp: str | None = None,
) -> Source[Any]:
    """Read each committed message exactly once, with the partitions merged by timestamp.

    Args:
        brokers: HOST:PORT, with commas between several.
        topics: The names of existing topics.
        decode: "json", "text", "bytes", a function or a `SchemaRegistry`'s decoder, for the value.
            A value that cannot be decoded is a dead letter, and tombstones are skipped. "message"
            gives whole `KafkaMessage`s.
        start: Where to begin a topic for which the state has no position: "earliest", "latest", or
            a time, for each partition's first message with that timestamp or a later one.
        follow: Whether to wait for new messages, or to stop at the end offsets found at the start.
        if_lost: What to do if messages were deleted before they were read.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`. Checkpointed
            offsets are copied to the consumer group "group.id", by default rainband-FLOW.
        schema: The types of some or all columns. A value that does not fit is a dead letter.
        key: The field that gets the message's key. Records then have the field `__deleted`, which
            is True for a tombstone.
        timestamp: The field that gets the message's timestamp, as a datetime in UTC.
    """
    return KafkaSource(
        brokers,
        *topics,
        decode=decode,
        start=start,
        follow=follow,
        if_lost=if_lost,
        config=config,
        schema=schema,
        key=key,
        timestamp=timestamp,
    )


class KafkaSource(Source[T]):
    """The source that `read_kafka` returns. The constructor takes the same arguments.

    A chunk's `records` is a list of the messages' values as bytes, or of `KafkaMessage` with
    `decode="message"`, `key` or `timestamp`. To parse values in bulk, override `decode`.
    """

    kind = "Kafka"

    def __init__(
        self,
        brokers: str,
        *topics: str,
        decode: str | Callable[[bytes], T] = "json",
        start: Start | Time = "earliest",
        follow: bool = True,
        if_lost: IfLost = "stop",
        config: Mapping[str, Any] | None = None,
        schema: Mapping[str, Any] | None = None,
        key: str | None = None,
        timestamp: str | None = None,
    ) -> None:
        if not topics or not all(topic and isinstance(topic, str) for topic in topics):
            raise UsageError('Name each topic to read: read_kafka("HOST:PORT", "clicks", "views").')
        if isinstance(decode, SchemaRegistry):
            raise UsageError("Pass the registry's decoder: decode=registry.decoder().")
        if not callable(decode):
            check_choice("decode", decode, _DECODERS)
        check_choice("if_lost", if_lost, ("stop", "skip"))
        self.is_endless, self.schema = follow, checked_schema(schema)
        self._registry = decode if isinstance(decode, SchemaDecoder) else None
        self._key_registry = self._registry.for_keys() if self._registry and key else None
        self._decode_value = self._registry or (
            waiting_out_outages(decode) if callable(decode) else _DECODERS[decode]
        )
        self.key_field = key
        self._fields: FieldDecoder | None = None
        if key is not None or timestamp is not None:
            if self._decode_value is None or decode == "text":
                raise UsageError(
                    'key and timestamp need decode="json", or a function that returns a dict.'
                )
            self._fields = FieldDecoder(
                self._decode_value, self._key_registry, key, timestamp, self.schema
            )
        self.subscription = KafkaSubscription(
            KafkaConfig(brokers, config, RESERVED),
            sorted(set(topics)),
            _checked_start(start),
            follow,
            if_lost,
            whole_messages=decode == "message" or self._fields is not None,
            keeps_tombstones=decode == "message" or key is not None,
        )
        self._reader: KafkaReader | None = None
        self._range_fetcher: RangeFetcher | None = None

    def __repr__(self) -> str:
        return f"read_kafka({self.subscription.topics})"

    def read(self, reading: Reading) -> Generator[Chunk]:
        if self._registry and not self._reader:  # After a rollback, an outage is waited out.
            self._registry.check()
        self._reader = reader = KafkaReader(self.subscription, reading)
        if self._registry:
            yield from with_schemas(reader.chunks(), reading, self._registry, self._key_registry)
        else:
            yield from reader.chunks()

    def metrics(self) -> Mapping[str, Any]:
        if not (self._reader and self.is_endless):
            return {}
        return {"lag": {f"kafka:{','.join(self.subscription.topics)}": self._reader.lag()}}

    def fetch(self, records: Any) -> Any:
        if not isinstance(records, OffsetRange):
            return records
        subscription = self.subscription
        # After a failure the next fetch has a new client, since an old one's metadata is stale.
        fetcher, self._range_fetcher = self._range_fetcher, None
        fetcher = fetcher or RangeFetcher(
            subscription.config, whole_messages=subscription.whole_messages
        )
        fetched, self._range_fetcher = fetcher.fetch(records), fetcher
        return subscription.records_of(fetched) if subscription.whole_messages else fetched

    def offset_committer(self, flow: str) -> OffsetCommitter:
        config = self.subscription.config
        group = config.resolved().get("group.id", f"rainband-{flow}")
        return GroupCommitter(config, group, self.subscription.topics)

    def decode(self, records: Any, reject: Reject) -> Any:
        if self._fields:
            return self._fields.decode(records, reject)
        return decode_each(records, self._decode_value, reject) if self._decode_value else records

    def frame_decoder(self, records: Any, columns: frozenset[str] | None) -> FrameDecoder | None:
        if type(self).decode is not KafkaSource.decode:
            return None
        if self.key_field:
            from rainband.connectors.kafka.key_column import KeyColumnDecoder

            return KeyColumnDecoder(self.key_field, lambda reject: self.decode(records, reject))
        if self._decode_value is not decode_unframed_json or self._fields:
            return None
        from rainband.flow.columns.bulk_json import JsonDecoder  # Polars is slow to import.

        return JsonDecoder(Messages(records, decode_unframed_json), columns, self.schema)

    def check_for_cluster(self) -> None:
        self.subscription.config.check_for_cluster()
        if self._registry:
            self._registry.client.check_for_cluster()


def _checked_start(start: Start | Time) -> Start | int:
    if start in ("earliest", "latest"):
        return "earliest" if start == "earliest" else "latest"
    try:
        micros = timestamp_micros(start)
    except (TypeError, ValueError):
        raise UsageError(
            "start must be one of 'earliest', 'latest', a datetime, a date, ISO 8601 text or "
            f"seconds since 1970, not {start!r}."
        ) from None
    return max(-(-micros // 1000), 0)  # Kafka gives other meanings to negative times.


class _KafkaOptions(TypedDict, total=False):
    start: Start | Time
    follow: bool
    if_lost: IfLost
    config: Mapping[str, Any] | None
    schema: Mapping[str, Any] | None
    key: str | None
    timestamp: str | None
