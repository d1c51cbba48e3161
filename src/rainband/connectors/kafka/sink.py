"""The Kafka sink: its options, and the rules of its topic."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rainband.connectors.brokers import as_bytes, as_text
from rainband.connectors.kafka.client import KafkaAdmin, KafkaConfig, KafkaUnavailableError
from rainband.connectors.kafka.encoding import Message, MessageEncoder, extremes_of, messages_in
from rainband.connectors.kafka.producer import DEFAULTS, RESERVED, Producer, Waiter
from rainband.connectors.kafka.progress import ParcelRecord, ProgressTopic
from rainband.connectors.kafka.registry import SchemaEncoder
from rainband.connectors.kafka.registry.outages import waiting_out_outages
from rainband.connectors.kafka.transactions import TransactionalWriter
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.flow.times import Time, as_datetime
from rainband.formats.serialization import as_json

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")


def write_kafka(
    brokers: str,
    topic: str,
    *,
    key: str | Callable[[T], object] | None = None,
    timestamp: str | Callable[[T], Time | None] | None = None,
    headers: Sequence[str] | Callable[[T], Mapping[str, Any] | Iterable[tuple[str, Any]]] = (),
    encode: Callable[[T], bytes | None] = as_json,
    encode_key: Callable[[Any], bytes | None] = as_bytes,
    exactly_once: bool = True,
    progress_topic: str = "rainband-progress",
    config: Mapping[str, Any] | None = None,
) -> Sink[T]:
    """Send a message for each row. A reader of committed messages gets each exactly once.

    Args:
        brokers: HOST:PORT, with commas between several.
        topic: The name of an existing topic.
        key: A column, or a function that returns a row's key, which selects the partition as in
            Java's client. None means no key.
        timestamp: A column, or a function that returns a row's time. The default is now.
        headers: Columns to send as headers too, or a function that returns a row's headers.
        encode: Returns a row's value, or None for a tombstone. A `SchemaRegistry` has encoders.
        encode_key: Returns a key's bytes. By default, text and bytes are sent as they are, and
            anything else as JSON.
        exactly_once: Whether to use transactions. Without them, a crash may repeat messages,
            which then share a "rainband-id" header.
        progress_topic: The compacted topic in which transactions record the sink's progress. It is
            created if it is missing, and transactional ids begin with its name.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    client_config = KafkaConfig(brokers, config, [*RESERVED, "transactional.id"])
    if progress_topic == topic:
        raise UsageError("write_kafka's progress_topic must not be the topic for the rows.")
    max_bytes = int((DEFAULTS | client_config.config)["message.max.bytes"])
    encodes = _bound(encode, f"{topic}-value"), _bound(encode_key, f"{topic}-key")
    return _KafkaSink(
        client_config,
        topic,
        MessageEncoder(key, timestamp, headers, *encodes, max_bytes),
        [each for each in encodes if isinstance(each, SchemaEncoder)],
        progress_topic if exactly_once else None,
    )


def _bound(encode: Callable[[Any], bytes | None], subject: str) -> Callable[[Any], bytes | None]:
    if isinstance(encode, SchemaEncoder):
        return encode.with_default_subject(subject)
    is_users_own = callable(encode) and encode not in (as_json, as_bytes)
    return waiting_out_outages(encode) if is_users_own else encode


class _TopicRules(NamedTuple):
    """What the broker demands of a message. One that it refused would block the sink for good."""

    needs_key: bool
    max_before_ms: float
    max_after_ms: float

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> "_TopicRules":
        keeps_times = settings.get("message.timestamp.type") == "CreateTime"
        before, after = (
            float(
                settings.get(f"message.timestamp.{side}.max.ms", math.inf)
                if keeps_times
                else math.inf
            )
            for side in ("before", "after")
        )
        return cls("compact" in settings.get("cleanup.policy", ""), before, after)

    def refusal(self, now_ms: int, message: Message) -> str | None:
        key, _, time_ms, _ = message
        if key is None and self.needs_key:
            return "The topic is compacted, so a message needs a key."
        if time_ms and not -self.max_before_ms <= time_ms - now_ms <= self.max_after_ms:
            side = "after" if time_ms > now_ms else "before"
            return f"The timestamp is beyond the topic's message.timestamp.{side}.max.ms."
        return None


class _KafkaSink(Sink[T]):
    """The position is an offset in the progress topic, or None before the first transaction."""

    kind = "Kafka"
    accepts_dataframes = True

    def __init__(
        self,
        config: KafkaConfig,
        topic: str,
        encoder: MessageEncoder,
        schemas: list[SchemaEncoder],
        progress_topic: str | None,
    ) -> None:
        self._config, self._topic, self._encoder = config, topic, encoder
        self._schemas, self._progress_topic = schemas, progress_topic
        self._subject = f"{topic} in Kafka at {config.brokers}"
        self._is_checked = False
        self._writer: TransactionalWriter | Producer | None = None

    def prepare(self, row: T) -> tuple[Any, ...]:
        return self._encoder.prepare(row)

    def prepare_batch(self, rows: list[Any]) -> list[Any] | None:
        return self._encoder.prepare_batch(rows)

    def prepare_dataframe(self, df: "pl.DataFrame") -> list[Any] | None:
        return self._encoder.prepare_dataframe(df)

    def open(self, writing: Writing) -> Any:
        self._writing, admin = writing, KafkaAdmin(self._config)
        if not self._is_checked:  # After a rollback, an outage is waited out.
            self._rules = self._check_topic(admin)
            for schema in self._schemas:
                schema.resolve(waits=False)
            self._is_checked = True
        if self._progress_topic is None:
            self._writer = Producer(self._config)
            return writing.position
        progress = ProgressTopic(self._config, self._progress_topic, writing.id)
        self._writer = writer = TransactionalWriter(self._config, self._topic, progress)
        writer.open(admin, writing.position)
        return writer.position

    def write(self, parcel: Parcel) -> Any:
        from confluent_kafka import KafkaException

        writer, record = self._writer, ParcelRecord.of(parcel)
        assert writer is not None
        refused = self._refused(parcel, record.time_ms)

        def accepted() -> Iterable[Message]:
            messages = messages_in(parcel, self._writing.id)
            refusal = partial(self._rules.refusal, record.time_ms)
            return filterfalse(refusal, messages) if refused else messages

        try:
            if isinstance(writer, Producer):
                writer.send(self._topic, accepted(), Waiter(self._config, self._subject))
            elif (committed := writer.write(record, accepted)) != record:
                refused = self._refused(parcel, committed.time_ms) if committed else []
        except KafkaException as error:
            raise RainbandError(
                f"Cannot write to {self._subject} ({self._config.redact(error.args[0])}). "
                "Fix that, and run again."
            ) from None
        for message, reason in refused:
            self._writing.reject(_dead_letter(message), reason)
        return self._writing.position if isinstance(writer, Producer) else writer.position

    def finish(self, position: Any) -> Any:
        if not isinstance(self._writer, TransactionalWriter):
            return position
        self._writer.finish()
        return self._writer.position

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def check_for_cluster(self) -> None:
        for config in (self._config, *(schema.client for schema in self._schemas)):
            config.check_for_cluster()

    def _check_topic(self, admin: KafkaAdmin) -> _TopicRules:
        try:
            admin.topics(admin.request_topics([self._topic]))
        except KafkaUnavailableError as error:
            raise UsageError(f"{error} Check the address and config.") from None
        settings = admin.settings(admin.request_settings(self._topic))
        # A row between the two limits would be committed, and then never be accepted.
        if (limit := int(settings.get("max.message.bytes", 0))) and limit < self._encoder.max_bytes:
            raise UsageError(
                f"{self._subject} takes messages of at most {limit:,} bytes: pass "
                f'config={{"message.max.bytes": {limit}}}, so that larger rows are dead letters.'
            )
        rules = _TopicRules.of(settings)
        if rules.needs_key and not self._encoder.has_key:
            raise UsageError(f"{self._subject} is compacted, so messages need keys: pass key=.")
        return rules

    def _refused(self, parcel: Parcel, now_ms: int) -> list[tuple[Message, str]]:
        if not any(self._rules.refusal(now_ms, each) for each in extremes_of(parcel)):
            return []
        messages = messages_in(parcel, self._writing.id)
        return [(each, why) for each in messages if (why := self._rules.refusal(now_ms, each))]


def _dead_letter(message: Message) -> dict[str, Any]:
    key, value = map(as_text, message[:2])
    time = as_datetime(message[2] * 1000) if message[2] else None
    return {"key": key, "value": value, "timestamp": time}
