"""What the Kafka source and sink share: client config, the admin client and kafka:// URLs."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from rainband.connectors.brokers import Start
from rainband.connectors.environment import FromEnvironment
from rainband.core.errors import RainbandError, UsageError
from rainband.core.extras import requires_extra

T = TypeVar("T")
Partition = tuple[str, int]
AdminRequest = Mapping[Any, Future[Any]]

SCHEME = "kafka://"

_TIMEOUT_SECS = 8
_SECRET_SUFFIXES = ("password", "secret", "passphrase", "key.pem", "oauthbearer.config")
_CLIENT_DEFAULTS = {
    "client.id": "rainband",
    "log_level": 0,  # Otherwise librdkafka logs every retry of an outage to standard error.
    "reconnect.backoff.max.ms": 1000,
}


class KafkaConfig:
    """The user's librdkafka settings. Refuses the `reserved` keys, which the guarantees need."""

    def __init__(
        self, brokers: str, config: Mapping[str, Any] | None, reserved: Collection[str]
    ) -> None:
        with requires_extra("kafka"):
            import confluent_kafka  # noqa: F401

        if not brokers or "@" in brokers:
            raise UsageError("Write Kafka's brokers as HOST:PORT, with commas between several.")
        self.brokers, self.config = brokers, dict(config or {})
        if conflicts := sorted(self.config.keys() & {"bootstrap.servers", *reserved}):
            raise UsageError(
                f"Rainband sets {', '.join(conflicts)} itself: take that out of config."
            )

    def make_client(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any]) -> T:
        from confluent_kafka import KafkaException

        config = {
            name: value.read() if isinstance(value, FromEnvironment) else value
            for name, value in self.config.items()
        }
        try:
            return kind(
                {**_CLIENT_DEFAULTS, **defaults, **config, "bootstrap.servers": self.brokers}
            )
        except KafkaException as error:
            problem = self.redact(error.args[0])
        raise UsageError(f"Kafka's client does not accept its config: {problem}.")

    def redact(self, error: Any) -> str:
        """Return the text of a `KafkaError`, with any secret masked."""
        text: str = error.str()
        for name, value in self.config.items():
            if isinstance(value, FromEnvironment):
                value = value.read()
            elif not name.endswith(_SECRET_SUFFIXES):
                continue
            text = text.replace(str(value), "***") if value else text
        return text.rstrip(". ")

    def check_for_cluster(self) -> None:
        for name, value in self.config.items():
            if name.endswith(_SECRET_SUFFIXES) and not isinstance(value, FromEnvironment):
                raise UsageError(
                    f'Kafka\'s {name} would travel to Storm: write FromEnvironment("NAME") in '
                    "its place, and set that variable for each Supervisor."
                )


class KafkaUnavailableError(RainbandError):
    """The brokers did not respond, but may later."""


class TopicMetadata(NamedTuple):
    id: str
    """Changes if the topic is deleted and recreated."""
    partitions: int


class KafkaAdmin:
    """Fetches topic metadata. `request_` methods return futures, and the others wait for them."""

    def __init__(self, config: KafkaConfig) -> None:
        from confluent_kafka.admin import AdminClient

        self._config = config
        self._connection_errors: dict[int, Any] = {}
        connection_errors = self._connection_errors
        defaults = {"error_cb": lambda error: connection_errors.update({error.code(): error})}
        self._client = config.make_client(AdminClient, defaults)

    def request_topics(self, names: Sequence[str]) -> AdminRequest:
        from confluent_kafka import TopicCollection

        topics = TopicCollection(list(names))
        return self._client.describe_topics(topics, request_timeout=_TIMEOUT_SECS)

    def topics(self, request: AdminRequest) -> dict[str, TopicMetadata]:
        results = {name: self._result(name, future) for name, future in request.items()}
        return {
            name: TopicMetadata(str(topic.topic_id), len(topic.partitions))
            for name, topic in results.items()
        }

    def request_offsets(self, partitions: Iterable[Partition], at: Start | int) -> AdminRequest:
        """Request the start offsets, the last stable offsets, or the first offsets from a time.

        A time is in milliseconds, and gives a negative offset if no message is that late.
        """
        from confluent_kafka import IsolationLevel, TopicPartition
        from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

        specs: Any = OffsetSpec
        if isinstance(at, int):
            offset_spec = specs.for_timestamp(at)
        else:
            offset_spec = specs.latest() if at == "latest" else specs.earliest()
        return self._client.list_offsets(
            {TopicPartition(*partition): offset_spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=_TIMEOUT_SECS,
        )

    def offsets(self, request: AdminRequest) -> dict[Partition, int]:
        return {
            (partition.topic, partition.partition): self._result(partition.topic, future).offset
            for partition, future in request.items()
        }

    def request_settings(self, topic: str) -> AdminRequest:
        from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]

        resource = ConfigResource(ResourceType.TOPIC, topic)
        return self._client.describe_configs([resource], request_timeout=_TIMEOUT_SECS)

    def setting(self, request: AdminRequest, name: str) -> int | None:
        """Return a topic's numeric setting, or None if the brokers do not reveal it."""
        (future,) = request.values()
        entry = None if future.exception() else future.result().get(name)
        return int(entry.value) if entry else None

    def max_message_bytes(self, topic: str) -> int | None:
        return self.setting(self.request_settings(topic), "max.message.bytes")

    def _result(self, topic: str, future: Future[Any]) -> Any:
        from confluent_kafka import KafkaError

        failure = future.exception()
        self._client.poll(0)  # Runs the error callback.
        connection_errors = dict(self._connection_errors)
        self._connection_errors.clear()
        if failure is None:
            return future.result()

        error, subject = failure.args[0], f"Kafka at {self._config.brokers}"
        if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_EXCEPTION):
            raise UsageError(f"{subject} has no topic {topic}: check its name, or create it.")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise UsageError(f"{subject} denies this user access to {topic}: grant access.")
        # The request itself only times out. The connection's errors say why.
        causes = KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError._RESOLVE
        for cause in (KafkaError._TRANSPORT, *causes):
            error = connection_errors.get(cause, error)
        raise KafkaUnavailableError(f"Cannot reach {subject} ({self._config.redact(error)}).")


def is_done(request: AdminRequest) -> bool:
    return all(future.done() for future in request.values())


def split_name(partition: Partition) -> str:
    return f"{partition[0]}/{partition[1]}"


def is_topic(name: str) -> bool:
    return name.startswith(SCHEME)


def brokers_and_topic(url: str) -> tuple[str, str]:
    brokers, _, topic = url.removeprefix(SCHEME).partition("/")
    if not (brokers and re.fullmatch(r"[\w.-]+", topic, re.ASCII)) or "@" in brokers:
        raise UsageError("Name a topic as kafka://HOST:PORT/TOPIC. Logins go in --kafka-option.")
    return brokers, topic
