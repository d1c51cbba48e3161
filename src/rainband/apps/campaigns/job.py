"""The flow of `rainband campaigns`, with its sources and sinks. Each worker builds its own copy."""

import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from operator import attrgetter
from pathlib import Path
from typing import Any

from rainband.apps.campaigns.options import NAME, CampaignOptions
from rainband.apps.campaigns.results import Score, WindowScore
from rainband.apps.campaigns.scoring import score_campaigns, score_windows
from rainband.apps.campaigns.sources import Impression, read_impressions, read_kafka_impressions
from rainband.apps.process import tune_process
from rainband.connectors import (
    Chunk,
    KafkaSource,
    Parcel,
    Reading,
    Sink,
    Source,
    write_file,
    write_kafka,
)
from rainband.connectors.environment import parse_secrets
from rainband.connectors.files.reading.finder import is_pipe
from rainband.connectors.kafka.client import brokers_and_topic, is_topic
from rainband.core.errors import OutputClosedError, UsageError
from rainband.core.terminal import discard_output, print_table
from rainband.flow import DataStream, Flow, Model
from rainband.flow.graph import Graph
from rainband.flow.launch import Launchable
from rainband.flow.source import Reject
from rainband.formats.inputs import STANDARD_INPUT, natural_order
from rainband.fs import locate

IMPRESSIONS = "impressions"
"""The name of the metric that counts the impressions read, over all runs."""
_ERASE_PROGRESS_BAR = "\r\x1b[2K"


def make_flow(options: CampaignOptions) -> Flow:
    flow = Flow(NAME, settings=options.state_settings)
    approximate, shows = options.approximate, options.shows_panels
    impressions = _read_inputs(flow, options)
    impressions.map_polars(lambda df: [len(df)]).through(_Count, name="count")
    scores: DataStream[Any]
    if window := options.window:
        lateness = options.window_lateness
        scores = score_windows(
            impressions, window, approximate=approximate, lateness=lateness, shows=shows
        )
    else:
        function = NAME if options.follow else None
        scores = score_campaigns(
            impressions, approximate=approximate, function=function, shows=shows
        )
    _write_scores(scores, options)
    return flow


class _Count(Model[int, None]):
    """Reports the impressions read. The scores leave out late rows, and forget closed windows."""

    total = 0

    def apply(self, record: int) -> None:
        self.total += record

    def save(self) -> int:
        return self.total

    def restore(self, saved: int) -> None:
        self.total = saved

    def metrics(self) -> Mapping[str, Any]:
        return {IMPRESSIONS: self.total}


class _CampaignsJob(Launchable):
    name = NAME

    def graph(self, config: Mapping[str, Any]) -> Graph:
        options = CampaignOptions.from_config(config)
        tune_process(is_live=options.follow)
        return make_flow(options).graph(config)


def _read_inputs(flow: Flow, options: CampaignOptions) -> DataStream[Impression]:
    topics = list(filter(is_topic, options.inputs))
    pipes = [name for name in options.inputs if name not in topics and is_pipe(str(locate(name)))]
    files = [name for name in options.inputs if name not in topics and name not in pipes]
    # All three sources always exist, so a state can read files in one run and Kafka in the next.
    sources = {
        "files": _file_source(files, options),
        "pipes": _file_source(pipes, options),
        "kafka": _kafka_source(topics, options),
    }
    # An unread source holds the watermark, so those with nothing to read come first.
    names = sorted(sources, key=lambda name: not isinstance(sources[name], _PlaceholderSource))
    # No window could close before `lateness` has passed, so a shorter time would gain nothing.
    idle = (options.window_lateness or None) if options.follow else None
    first, *others = (flow.read(sources[name], idle=idle, name=name) for name in names)
    return first.merge(*others)


def _file_source(paths: list[str], options: CampaignOptions) -> Source[Impression]:
    source = read_impressions(
        *paths or [STANDARD_INPUT],
        columns=options.columns,
        follow=options.follow,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    return source if paths else _PlaceholderSource(source.kind, source)


def _kafka_source(urls: list[str], options: CampaignOptions) -> Source[Impression]:
    if not urls:
        return _PlaceholderSource(KafkaSource.kind)
    brokers, topics = zip(*map(brokers_and_topic, urls), strict=True)
    if len(set(brokers)) > 1:
        raise UsageError("All topics must be on one Kafka cluster: give each the same HOST:PORT.")
    return read_kafka_impressions(
        brokers[0],
        *topics,
        columns=options.columns,
        follow=options.follow,
        config=parse_secrets(options.kafka_options),
    )


class _PlaceholderSource(Source[Impression]):
    """Stands in for a kind of input that this run lacks, and preserves its saved position.

    `decoder` decodes the chunks that a killed run read from a pipe and left in the write-ahead log.
    """

    may_block = False

    def __init__(self, kind: str, decoder: Source[Impression] | None = None) -> None:
        self.kind, self._decoder = kind, decoder

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return iter(())

    def decode(self, records: Any, reject: Reject) -> Any:
        return self._decoder.decode(records, reject) if self._decoder else records


def _write_scores(scores: DataStream[Score | WindowScore], options: CampaignOptions) -> None:
    if options.prints_table:
        scores.write(_ScoreTableSink(is_live=options.follow), name="table")
    if (out := options.out) and is_topic(out):
        config = parse_secrets(options.kafka_options)
        sink = write_kafka(
            *brokers_and_topic(out),
            key=attrgetter("campaign"),
            exactly_once=not options.at_least_once,
            config=config,
        )
        scores.write(sink, name="topic")
    elif out:
        scores.write(write_file(out), name=f"rows-{Path(out).suffix[1:].lower()}")


class _ScoreTableSink(Sink[Score | WindowScore]):
    """Prints the scores as a table. With `is_live`, each checkpoint prints those that changed."""

    is_local = True

    def __init__(self, *, is_live: bool) -> None:
        self.is_immediate = not is_live

    def prepare(self, row: Score | WindowScore) -> dict[str, Any]:
        return {name: value for name, value in row._asdict().items() if name != "end"}

    def write(self, parcel: Parcel) -> None:
        latest = {(row.get("start"), _sort_key(row["campaign"])): row for row in parcel.rows}
        try:
            rows = [list(map(_format_cell, latest[key].values())) for key in sorted(latest)]
            print(_ERASE_PROGRESS_BAR * sys.stdout.isatty(), end="\n" * bool(parcel.first))
            print_table(list(parcel.rows[0]), rows)
            sys.stdout.flush()
        except BrokenPipeError:
            if not self.is_immediate:
                raise OutputClosedError from None
            discard_output()  # Do not fail: the work is done, and --out may not be written yet.


def _sort_key(campaign: str) -> tuple[str, str]:
    return natural_order(campaign), campaign


def _format_cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(" ").replace("+00:00", " UTC")
    if isinstance(value, str):
        return " ".join(value.split())
    return f"{value:.6f}" if isinstance(value, float) else value


campaigns = _CampaignsJob()
