"""What the Kafka source and sink share: client config, the admin client and kafka:// URLs."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
_SECRET_SUFFIXES = (
    "password",
    "secret",
    "passphrase",
    "key.pem",
    "oauthbearer.config",
    "user.info",
    "token",
)
_CLIENT_DEFAULTS = {
    "client.id": "rainband",
    "log_level": 0,  # Otherwise librdkafka logs every retry of an outage to standard error.
    "reconnect.backoff.max.ms": 1000,
}


class ClientConfig:
    """The user's settings for a client, of which some may be secrets."""

    def __init__(self, service: str, config: Mapping[str, Any] | None) -> None:
        self._service, self.config = service, dict(config or {})

    def resolved(self) -> dict[str, Any]:
        return {
            name: value.read() if isinstance(value, FromEnvironment) else value
            for name, value in self.config.items()
        }

    def mask(self, text: str) -> str:
        for name, value in self.resolved().items():
            is_secret = isinstance(self.config[name], FromEnvironment)
            if value and (is_secret or name.endswith(_SECRET_SUFFIXES)):
                text = text.replace(str(value), "***")
        return " ".join(text.split()).rstrip(". ")

    def check_for_cluster(self) -> None:
        for name, value in self.config.items():
            if name.endswith(_SECRET_SUFFIXES) and not isinstance(value, FromEnvironment):
                raise UsageError(
                    f"{self._service}'s {name} would travel to Storm: write "
                    'FromEnvironment("NAME") in its place, and set that variable for each '
                    "Supervisor."
                )


class KafkaConfig(ClientConfig):
    """The user's librdkafka settings. Refuses the `reserved` keys, which the guarantees need."""

    def __init__(
        self, brokers: str, config: Mapping[str, Any] | None, reserved: Collection[str]
    ) -> None:
        with requires_extra("kafka"):
            import confluent_kafka  # noqa: F401

        if not (brokers and isinstance(brokers, str)) or "@" in brokers:
            raise UsageError("Write Kafka's brokers as HOST:PORT, with commas between several.")
        super().__init__("Kafka", config)
        self.brokers = brokers
        if conflicts := sorted(self.config.keys() & {"bootstrap.servers", *reserved}):
            raise UsageError(
                f"Rainband sets {', '.join(conflicts)} itself: take that out of config."
            )

    def make_client(
        self,
        kind: Callable[[dict[str, Any]], T],
        defaults: Mapping[str, Any],
        overrides: Mapping[str, Any] | None = None,
    ) -> T:
        from confluent_kafka import KafkaException

        config = {**_CLIENT_DEFAULTS, **defaults, **self.resolved(), **(overrides or {})}
        try:
            return kind(config | {"bootstrap.servers": self.brokers})
        except KafkaException as error:
            problem = self.redact(error.args[0])
        raise UsageError(f"Kafka's client does not accept its config: {problem}.")

    def redact(self, error: Any) -> str:
        """Return the text of a `KafkaError`, with any secret masked."""
        return self.mask(error.str())


class KafkaUnavailableError(RainbandError):
    """The brokers did not respond, but may later."""


class UnknownTopicError(UsageError):
    """The brokers have no such topic."""


class TopicMetadata(NamedTuple):
    id: str
    """Changes if the topic is deleted and recreated."""
    partitions: int


class KafkaAdmin:
    """Makes admin requests. `request_` methods return futures, and the others wait for them."""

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
        return {partition: found.offset for partition, found in self._by_partition(request)}

    def leader_epochs(self, request: AdminRequest) -> dict[Partition, int]:
        """Return each partition's current leader epoch, or -1, from a request for "latest"."""
        return {
            partition: -1 if found.leader_epoch is None else found.leader_epoch
            for partition, found in self._by_partition(request)
        }

    def request_settings(self, topic: str) -> AdminRequest:
        from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]

        resource = ConfigResource(ResourceType.TOPIC, topic)
        return self._client.describe_configs([resource], request_timeout=_TIMEOUT_SECS)

    def settings(self, request: AdminRequest) -> dict[str, str]:
        """Return a topic's settings, or none if the brokers do not reveal them."""
        (future,) = request.values()
        entries = {} if future.exception() else future.result()
        return {name: entry.value for name, entry in entries.items() if entry.value is not None}

    def setting(self, request: AdminRequest, name: str) -> int | None:
        value = self.settings(request).get(name)
        return None if value is None else int(value)

    def create_topic(self, name: str, settings: dict[str, str]) -> None:
        """Create a topic of one partition, unless it exists. May raise `KafkaException`."""
        from confluent_kafka import KafkaError, KafkaException
        from confluent_kafka.admin import NewTopic  # type: ignore[attr-defined]

        topic = NewTopic(name, 1, config=settings)
        try:
            self._client.create_topics([topic], request_timeout=_TIMEOUT_SECS)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise

    def commit_offsets(self, group: str, offsets: Mapping[Partition, int]) -> Any:
        """Set the offsets of a group that has no members. Return a `KafkaError`, or None."""
        from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

        partitions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        request = self._client.alter_consumer_group_offsets(
            [ConsumerGroupTopicPartitions(group, partitions)], request_timeout=_TIMEOUT_SECS
        )
        failure = request[group].exception()
        self._client.poll(0)  # Otherwise the connection's errors would pile up.
        if failure:
            return failure.args[0]
        results = request[group].result().topic_partitions
        return next((result.error for result in results if result.error), None)

    def _by_partition(self, request: AdminRequest) -> Iterator[tuple[Partition, Any]]:
        for key, future in request.items():
            yield (key.topic, key.partition), self._result(key.topic, future)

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
            raise UnknownTopicError(
                f"{subject} has no topic {topic}: check its name, or create it."
            )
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
