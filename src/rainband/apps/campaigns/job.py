"""The flow of `rainband campaigns`. Each worker builds it again, from the command's options."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rainband.apps.campaigns.columns import Columns
from rainband.apps.campaigns.reading import Impression, read_impressions, read_kafka_impressions
from rainband.apps.campaigns.scoring import default_lateness, score_campaigns, score_windows
from rainband.apps.campaigns.table import ScoreTable
from rainband.connectors import (
    Chunk,
    KafkaSource,
    Reading,
    Sink,
    Source,
    write_file,
    write_kafka,
)
from rainband.connectors.environment import with_secrets
from rainband.connectors.files.reading.source import FileSource
from rainband.core.errors import UsageError
from rainband.flow import DataStream, Flow
from rainband.flow.graph import Graph
from rainband.flow.launch import Launchable

KAFKA = "kafka://"
NAME = "campaigns"


class Options(NamedTuple):
    """They travel in the config, under the flow's name, so they hold only JSON values."""

    inputs: list[str]
    columns: dict[str, Any]
    encoding: str
    kafka_options: dict[str, Any]
    follow: bool
    window: str | None
    lateness: str | None
    approximate: bool
    out: str | None
    prints: bool
    shows: bool = False


def make_flow(options: Options) -> Flow:
    window, approximate, follow = options.window, options.approximate, options.follow
    lateness = options.lateness or (default_lateness(window) if window and follow else None)
    shape = {
        "--window": window,
        "--approximate": approximate,
        "--lateness or --follow": bool(window and lateness is not None),
    }
    flow = Flow(NAME, settings=shape)
    # Both are always there, so that one state can have files today and Kafka tomorrow.
    impressions = flow.read(_files(options), name="files").merge(
        flow.read(_kafka(options), name="kafka")
    )
    scores: DataStream[Any]
    if window:
        scores = score_windows(
            impressions, window, approximate=approximate, lateness=lateness, shows=options.shows
        )
    else:
        scores = score_campaigns(
            impressions,
            approximate=approximate,
            function=NAME if follow else None,
            shows=options.shows,
        )
    if options.prints:
        scores.write(ScoreTable(is_live=follow), name="table")
    if options.out and options.out.startswith(KAFKA):
        brokers, topic = _split_url(options.out)
        sink: Sink[Any] = write_kafka(
            brokers,
            topic,
            key=lambda score: score.campaign,
            config=with_secrets(options.kafka_options),
        )
        scores.write(sink, name="topic")
    elif options.out:
        scores.write(write_file(options.out), name=f"file-{Path(options.out).suffix[1:].lower()}")
    return flow


class _Campaigns(Launchable):
    name = NAME

    def graph(self, config: Mapping[str, Any]) -> Graph:
        return make_flow(Options(**config[NAME])).graph(config)


campaigns = _Campaigns()


class _Nothing(Source[Impression]):
    """It leaves the position as it is, for a later run that has such inputs again."""

    may_block = False

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return iter(())


def _columns(options: Options) -> Columns:
    return Columns(**options.columns, is_timed=options.window is not None)


def _files(options: Options) -> Source[Impression]:
    if not (paths := [name for name in options.inputs if not name.startswith(KAFKA)]):
        return _Nothing(FileSource.kind)
    return read_impressions(
        *paths, columns=_columns(options), follow=options.follow, encoding=options.encoding
    )


def _kafka(options: Options) -> Source[Impression]:
    if not (urls := [_split_url(name) for name in options.inputs if name.startswith(KAFKA)]):
        return _Nothing(KafkaSource.kind)
    brokers, topics = zip(*urls, strict=True)
    if len(set(brokers)) > 1:
        raise UsageError("All topics must be on one Kafka cluster: give each the same HOST:PORT.")
    return read_kafka_impressions(
        brokers[0],
        *topics,
        columns=_columns(options),
        follow=options.follow,
        config=with_secrets(options.kafka_options),
    )


def _split_url(url: str) -> tuple[str, str]:
    brokers, _, topic = url.removeprefix(KAFKA).partition("/")
    if not (brokers and topic) or "@" in brokers:
        raise UsageError("Name a topic as kafka://HOST:PORT/TOPIC. Logins go in --kafka-option.")
    return brokers, topic
