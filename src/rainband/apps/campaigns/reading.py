"""The sources of the campaigns flow, as its options ask for them."""

from collections.abc import Iterator
from typing import Any

from rainband.apps.campaigns.formats import ImpressionFormat
from rainband.apps.campaigns.options import Options
from rainband.apps.campaigns.sources import Impression, read_kafka_impressions
from rainband.connectors import Chunk, KafkaSource, Reading, Source
from rainband.connectors.environment import with_secrets
from rainband.connectors.files.reading.finding import is_pipe
from rainband.connectors.files.reading.source import FileSource
from rainband.connectors.files.sources import STANDARD_INPUT
from rainband.connectors.kafka.urls import brokers_and_topic, is_topic
from rainband.core.errors import UsageError
from rainband.core.places import locate
from rainband.flow import DataStream, Flow
from rainband.flow.source import Reject


def read_inputs(flow: Flow, options: Options, *, is_one_process: bool) -> DataStream[Impression]:
    topics = list(filter(is_topic, options.inputs))
    pipes = [name for name in options.inputs if name not in topics and is_pipe(str(locate(name)))]
    files = [name for name in options.inputs if name not in topics and name not in pipes]
    kind = _DecodedAhead if is_one_process and not options.follow else FileSource
    # Every source is always there, so that one state can have files today and Kafka tomorrow.
    return flow.read(_files(kind, files, options), name="files").merge(
        flow.read(_files(FileSource, pipes, options), name="pipes"),
        flow.read(_kafka(topics, options), name="kafka"),
    )


def _files(kind: type[FileSource[Any]], paths: list[str], options: Options) -> Source[Impression]:
    format = ImpressionFormat(options.columns)
    if not paths:
        return _Nothing(kind.kind, FileSource([STANDARD_INPUT], format))
    return kind(paths, format, follow=options.follow, encoding=options.encoding)


def _kafka(urls: list[str], options: Options) -> Source[Impression]:
    if not urls:
        return _Nothing(KafkaSource.kind)
    brokers, topics = zip(*map(brokers_and_topic, urls), strict=True)
    if len(set(brokers)) > 1:
        raise UsageError("All topics must be on one Kafka cluster: give each the same HOST:PORT.")
    return read_kafka_impressions(
        brokers[0],
        *topics,
        columns=options.columns,
        follow=options.follow,
        config=with_secrets(options.kafka_options),
    )


class _DecodedAhead(FileSource[Impression]):
    """Polars parses the next block on the reading thread, while the steps work on this one."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.may_block = True

    def read(self, reading: Reading) -> Iterator[Chunk]:
        for chunk in super().read(reading):
            yield chunk._replace(records=self._decoded(chunk.records))

    def decode(self, records: Any, reject: Reject) -> Any:
        frame, rejected = records
        for record, reason in rejected:
            reject(record, reason)
        return frame

    def _decoded(self, records: Any) -> Any:
        rejected: list[tuple[object, str]] = []
        return super().decode(records, lambda *each: rejected.append(each)), rejected


class _Nothing(Source[Impression]):
    """It leaves the position as it is, for a later run that has such inputs again.

    The `decoder` is for what a killed run took from a pipe, and left in the state.
    """

    may_block = False

    def __init__(self, kind: str, decoder: Source[Impression] | None = None) -> None:
        self.kind, self._decoder = kind, decoder

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return iter(())

    def decode(self, records: Any, reject: Reject) -> Any:
        return self._decoder.decode(records, reject) if self._decoder else records
