"""Asks the brokers about topics, without waiting for the answers."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from rainband.connectors.environment import FromEnvironment
from rainband.core.errors import RainbandError, UsageError
from rainband.core.extras import requires_extra

SCHEME = "kafka://"


def is_topic(name: str) -> bool:
    return name.startswith(SCHEME)


def brokers_and_topic(url: str) -> tuple[str, str]:
    brokers, _, topic = url.removeprefix(SCHEME).partition("/")
    if not (brokers and re.fullmatch(r"[\w.-]+", topic, re.ASCII)) or "@" in brokers:
        raise UsageError("Name a topic as kafka://HOST:PORT/TOPIC. Logins go in --kafka-option.")
    return brokers, topic


T = TypeVar("T")

_SECRET_ENDINGS = ("password", "secret", "passphrase", "key.pem", "oauthbearer.config")
_CLIENT_DEFAULTS = {
    "client.id": "rainband",
    "log_level": 0,  # It would write a line to standard error for each try in an outage.
    "reconnect.backoff.max.ms": 1000,
}


class KafkaConfig:
    """The user's `config`, which may not have those that are `reserved` for the guarantees."""

    def __init__(
        self, brokers: str, config: Mapping[str, Any] | None, reserved: Collection[str]
    ) -> None:
        with requires_extra("kafka"):
            import confluent_kafka  # noqa: F401

        if not brokers or "@" in brokers:
            raise UsageError("Write Kafka's brokers as HOST:PORT, with commas between several.")
        self.brokers, self.config = brokers, dict(config or {})
        if taken := sorted(self.config.keys() & {"bootstrap.servers", *reserved}):
            raise UsageError(f"Rainband sets {', '.join(taken)} itself: take that out of config.")

    def make_client(self, kind: Callable[[dict[str, Any]], T], own: Mapping[str, Any]) -> T:
        from confluent_kafka import KafkaException

        config = {
            name: value.read() if isinstance(value, FromEnvironment) else value
            for name, value in self.config.items()
        }
        try:
            return kind({**_CLIENT_DEFAULTS, **own, **config, "bootstrap.servers": self.brokers})
        except KafkaException as error:
            problem = self.quote(error.args[0])
        raise UsageError(f"Kafka's client does not accept its config: {problem}.")

    def quote(self, error: Any) -> str:
        """The text of a `KafkaError`, less any secret."""
        text: str = error.str()
        for name, value in self.config.items():
            if isinstance(value, FromEnvironment):
                value = value.read()
            elif not name.endswith(_SECRET_ENDINGS):
                continue
            text = text.replace(str(value), "***") if value else text
        return text.rstrip(". ")

    def check_for_cluster(self) -> None:
        for name, value in self.config.items():
            if name.endswith(_SECRET_ENDINGS) and not isinstance(value, FromEnvironment):
                raise UsageError(
                    f'Kafka\'s {name} would travel to Storm: write FromEnvironment("NAME") in '
                    "its place, and set that variable for each Supervisor."
                )


Partition = tuple[str, int]
AdminRequest = Mapping[Any, Future[Any]]

_TIMEOUT_SECS = 8


class KafkaUnavailableError(RainbandError):
    """The brokers did not answer, and may do so later."""


class TopicMetadata(NamedTuple):
    id: str
    """Another topic of the same name has another."""
    partitions: int


class KafkaAdmin:
    """Each `ask_` method returns futures. The other methods wait for them."""

    def __init__(self, settings: KafkaConfig) -> None:
        from confluent_kafka.admin import AdminClient

        self._settings = settings
        self._complaints: dict[int, Any] = {}
        complaints = self._complaints
        own = {"error_cb": lambda error: complaints.update({error.code(): error})}
        self._client = settings.make_client(AdminClient, own)

    def ask_topics(self, names: Sequence[str]) -> AdminRequest:
        from confluent_kafka import TopicCollection

        topics = TopicCollection(list(names))
        return self._client.describe_topics(topics, request_timeout=_TIMEOUT_SECS)

    def topics(self, question: AdminRequest) -> dict[str, TopicMetadata]:
        answers = {name: self._answer(name, future) for name, future in question.items()}
        return {
            name: TopicMetadata(str(it.topic_id), len(it.partitions))
            for name, it in answers.items()
        }

    def ask_offsets(self, partitions: Iterable[Partition], *, of_end: bool) -> AdminRequest:
        """The end is where the committed messages end."""
        from confluent_kafka import IsolationLevel, TopicPartition
        from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

        which = OffsetSpec.latest() if of_end else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        return self._client.list_offsets(
            {TopicPartition(*partition): which for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=_TIMEOUT_SECS,
        )

    def offsets(self, question: AdminRequest) -> dict[Partition, int]:
        return {
            (asked.topic, asked.partition): self._answer(asked.topic, future).offset
            for asked, future in question.items()
        }

    def max_message_bytes(self, topic: str) -> int | None:
        """None if the brokers will not say."""
        from confluent_kafka.admin import ConfigResource, ResourceType  # type: ignore[attr-defined]

        resource = ConfigResource(ResourceType.TOPIC, topic)
        future = self._client.describe_configs([resource], request_timeout=_TIMEOUT_SECS)[resource]
        limit = None if future.exception() else future.result().get("max.message.bytes")
        return int(limit.value) if limit else None

    def _answer(self, topic: str, future: Future[Any]) -> Any:
        from confluent_kafka import KafkaError

        failure = future.exception()
        self._client.poll(0)  # Delivers the complaints.
        complaints = dict(self._complaints)
        self._complaints.clear()
        if failure is None:
            return future.result()

        error, subject = failure.args[0], f"Kafka at {self._settings.brokers}"
        if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_EXCEPTION):
            raise UsageError(f"{subject} has no topic {topic}: check its name, or create it.")
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise UsageError(f"{subject} does not let this user at {topic}: grant it access.")
        # The request itself only times out. What the connection met says more.
        causes = KafkaError._AUTHENTICATION, KafkaError._SSL, KafkaError._RESOLVE
        for cause in (KafkaError._TRANSPORT, *causes):
            error = complaints.get(cause, error)
        raise KafkaUnavailableError(f"Cannot reach {subject} ({self._settings.quote(error)}).")
