"""Asks the brokers about topics, without waiting for the answers."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from rainband.connectors.kafka.settings import Settings
from rainband.core.errors import RainbandError, UsageError

Partition = tuple[str, int]
Question = Mapping[Any, Future[Any]]

_TIMEOUT_SECS = 8


class NoAnswerError(RainbandError):
    """The brokers did not answer, and may do so later."""


class Topic(NamedTuple):
    id: str
    """Another topic of the same name has another."""
    partitions: int


class Admin:
    """Each `ask_` method returns futures. The other methods wait for them."""

    def __init__(self, settings: Settings) -> None:
        from confluent_kafka.admin import AdminClient

        self._settings = settings
        self._complaints: dict[int, Any] = {}
        complaints = self._complaints
        own = {"error_cb": lambda error: complaints.update({error.code(): error})}
        self._client = settings.make_client(AdminClient, own)

    def ask_topics(self, names: Sequence[str]) -> Question:
        from confluent_kafka import TopicCollection

        topics = TopicCollection(list(names))
        return self._client.describe_topics(topics, request_timeout=_TIMEOUT_SECS)

    def topics(self, question: Question) -> dict[str, Topic]:
        answers = {name: self._answer(name, future) for name, future in question.items()}
        return {name: Topic(str(it.topic_id), len(it.partitions)) for name, it in answers.items()}

    def ask_offsets(self, partitions: Iterable[Partition], *, of_end: bool) -> Question:
        """The end is where the committed messages end."""
        from confluent_kafka import IsolationLevel, TopicPartition
        from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

        which = OffsetSpec.latest() if of_end else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        return self._client.list_offsets(
            {TopicPartition(*partition): which for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=_TIMEOUT_SECS,
        )

    def offsets(self, question: Question) -> dict[Partition, int]:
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
        raise NoAnswerError(f"Cannot reach {subject} ({self._settings.quote(error)}).")
