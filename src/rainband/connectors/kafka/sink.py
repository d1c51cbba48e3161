"""The Kafka sink: at least once, with a stable id on each message."""

import logging
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from rainband.connectors.brokers import as_bytes
from rainband.connectors.kafka.client import KafkaAdmin, KafkaConfig, KafkaUnavailableError
from rainband.core.errors import RainbandError, UsageError
from rainband.flow.sink import Parcel, Sink, Writing
from rainband.formats.serialization import as_json

if TYPE_CHECKING:
    from confluent_kafka import Producer

log = logging.getLogger(__name__)
T = TypeVar("T")

_ID_HEADER = "rainband-id"

_RESERVED = {"enable.idempotence": True, "acks": "all"}
_DEFAULTS: dict[str, Any] = {
    "partitioner": "murmur2_random",  # As Java's client does.
    "message.timeout.ms": 60_000,
    "message.max.bytes": 1_000_000,
    "queue.buffering.max.kbytes": 64 << 10,
}
_FRAMING_BYTES = 256  # More than the id's header and Kafka's own framing take.
_POLL_SECS, _OVERDUE_SECS = 0.1, 3.0


def write_kafka(
    brokers: str,
    topic: str,
    *,
    key: Callable[[T], object] | None = None,
    encode: Callable[[T], bytes | None] = as_json,
    config: Mapping[str, Any] | None = None,
) -> Sink[T]:
    """Send a message for each row, at least once. Duplicates share a "rainband-id" header.

    Args:
        brokers: HOST:PORT, with commas between several.
        topic: The name of an existing topic.
        key: Returns a row's key, which selects the partition as in Java's client. Text and bytes
            are sent as they are, None as no key, and anything else as JSON.
        encode: Returns a row's value, or None for a tombstone.
        config: librdkafka's settings. Give a secret as `FromEnvironment("NAME")`.
    """
    for name, function in {"key": key, "encode": encode}.items():
        if function is not None and not callable(function):
            raise UsageError(f"write_kafka's {name} must be a function of a row, not {function!r}.")
    client_config = KafkaConfig(brokers, config, [*_RESERVED, "transactional.id"])
    return _KafkaSink(client_config, topic, key, encode)


class _KafkaSink(Sink[T]):
    kind = "Kafka"

    def __init__(
        self,
        config: KafkaConfig,
        topic: str,
        key: Callable[[T], object] | None,
        encode: Callable[[T], bytes | None],
    ) -> None:
        self._config, self._topic, self._key, self._encode = config, topic, key, encode
        self._max_bytes = int((_DEFAULTS | config.config)["message.max.bytes"])
        self._subject = f"{topic} in Kafka at {config.brokers}"
        self._is_checked = False
        self._producer: Producer | None = None

    def prepare(self, row: T) -> tuple[bytes | None, bytes | None]:
        key = self._key(row) if self._key else None
        key, value = None if key is None else as_bytes(key), self._encode(row)
        if not isinstance(value, bytes | None):
            raise TypeError(f"encode must return bytes or None, not {type(value).__name__}.")
        size_bytes = len(key or b"") + len(value or b"") + _FRAMING_BYTES
        if size_bytes > self._max_bytes:
            raise ValueError(
                f"The message needs {size_bytes:,} bytes, "
                f"and message.max.bytes is {self._max_bytes:,}."
            )
        return key, value

    def open(self, writing: Writing) -> None:
        from confluent_kafka import Producer

        if not self._is_checked:  # After a rollback, `write` waits out any outage.
            self._check_topic()
            self._is_checked = True
        self._writer = writing.id
        self._producer = self._config.make_client(Producer, _DEFAULTS | _RESERVED)

    def write(self, parcel: Parcel) -> None:
        from confluent_kafka import KafkaException

        errors: list[Any] = []
        try:
            self._send(parcel, errors)
        except KafkaException as error:
            errors.append(error.args[0])
        if errors:
            raise RainbandError(
                f"Cannot write to {self._subject} ({self._config.redact(errors[0])}). "
                "Fix that, and run again."
            )

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge()
        self._producer = None

    def check_for_cluster(self) -> None:
        self._config.check_for_cluster()

    def _check_topic(self) -> None:
        admin = KafkaAdmin(self._config)
        try:
            admin.topics(admin.request_topics([self._topic]))
        except KafkaUnavailableError as error:
            raise UsageError(f"{error} Check the address and config.") from None
        # A row between the two limits would be committed, and then never be accepted.
        limit = admin.max_message_bytes(self._topic)
        if limit is not None and limit < self._max_bytes:
            raise UsageError(
                f"{self._subject} takes messages of at most {limit:,} bytes: pass "
                f'config={{"message.max.bytes": {limit}}}, so that larger rows are dead letters.'
            )

    def _send(self, parcel: Parcel, errors: list[Any]) -> None:
        """Produce the rows. Return when all are acknowledged, or at the first error."""
        producer = self._producer
        assert producer is not None
        unacked, waiting_since, has_warned = len(producer), time.monotonic(), False

        def on_delivery(error: Any, _: Any) -> None:
            if error is not None:
                errors.append(error)

        def wait() -> None:
            nonlocal unacked, waiting_since, has_warned
            unacked, before = producer.flush(_POLL_SECS), unacked
            if unacked != before:
                waiting_since = time.monotonic()
            elif not has_warned and time.monotonic() > waiting_since + _OVERDUE_SECS:
                has_warned = True
                log.warning("Writes to %s are not being acknowledged. Waiting.", self._subject)

        for number, (key, value) in enumerate(parcel.rows, parcel.first):
            headers: Any = [(_ID_HEADER, f"{self._writer}-{number}".encode())]
            while not errors:
                try:
                    producer.produce(
                        self._topic, value, key, headers=headers, on_delivery=on_delivery
                    )
                    break
                except BufferError:
                    wait()
        while len(producer) and not errors:
            wait()
