"""Reads Kafka topics from a position that the flow keeps."""

from collections.abc import Callable, Generator, Mapping
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from rainband.connectors.brokers import IfLost, Start, check_choice, decode_each
from rainband.connectors.encoding import decode_json
from rainband.connectors.kafka.fetcher import RESERVED, KafkaMessage
from rainband.connectors.kafka.reader import Reader, Subscription
from rainband.connectors.kafka.settings import Settings
from rainband.core.errors import UsageError
from rainband.flow.source import Chunk, Reading, Reject, Source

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
        settings = Settings(brokers, config, RESERVED)
        self.subscription = Subscription(
            settings, sorted(set(topics)), start, follow, if_lost, is_whole=decode == "message"
        )
        self._reader: Reader | None = None

    def __repr__(self) -> str:
        return f"read_kafka({self.subscription.topics})"

    def read(self, reading: Reading) -> Generator[Chunk]:
        self._reader = reader = Reader(self.subscription, reading)
        yield from reader.chunks()

    def metrics(self) -> Mapping[str, Any]:
        if not (self._reader and self.is_endless):
            return {}
        return {"lag": {f"kafka:{','.join(self.subscription.topics)}": self._reader.lag()}}

    def decode(self, records: Any, reject: Reject) -> Any:
        return decode_each(records, self._decode_value, reject) if self._decode_value else records

    def check_for_cluster(self) -> None:
        self.subscription.settings.check_for_cluster()


class _Options(TypedDict, total=False):
    start: Start
    follow: bool
    if_lost: IfLost
    config: Mapping[str, Any] | None


@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["json"] = ..., **options: Unpack[_Options]
) -> Source[Any]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["text"], **options: Unpack[_Options]
) -> Source[str]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["bytes"], **options: Unpack[_Options]
) -> Source[bytes]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Literal["message"], **options: Unpack[_Options]
) -> Source[KafkaMessage]: ...
@overload
def read_kafka(
    brokers: str, *topics: str, decode: Callable[[bytes], T], **options: Unpack[_Options]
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
