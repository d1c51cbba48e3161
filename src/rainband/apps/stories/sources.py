"""The sources of the stories flow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from rainband.apps.stories.options import StoriesOptions
from rainband.connectors import read_values
from rainband.connectors.environment import parse_secrets
from rainband.connectors.feeds import Edit, read_feeds
from rainband.connectors.feeds.languages import LanguageFilter
from rainband.connectors.posts import Event, Post
from rainband.connectors.posts.post import MAX_BATCH_EVENTS, RecordBatch
from rainband.connectors.posts.source import PostFileSource, PostPipeSource
from rainband.flow import DataStream, Flow
from rainband.flow.source import Chunk, Reading, Reject, Source
from rainband.formats import inputs as files
from rainband.fs import Location, parse_location

T = TypeVar("T")
U = TypeVar("U")


def read_stored(flow: Flow, options: StoriesOptions) -> DataStream[RecordBatch]:
    """Read the demo, or the files and pipes that are not replayed as feeds."""
    if options.is_demo:
        from rainband.apps.stories.demo import demo_posts

        return flow.read(
            _BatchedSource(read_values(list[Event](demo_posts())), RecordBatch), name="files"
        )
    inputs = [] if options.live.replay_speed else _inputs(options)
    # Always add both sources, so that a state written from files can be resumed from a pipe.
    stored = PostFileSource(inputs, options.reading, options.settings.window)
    piped = PostPipeSource(inputs, options.reading, is_resumable=options.is_resumable)
    batches = flow.read(stored, name="files").merge(flow.read(piped, name="pipes"))
    if languages := LanguageFilter(options.live.languages):
        return batches.map(partial(_in_languages, languages), name="languages")
    return batches


def read_live(flow: Flow, options: StoriesOptions) -> DataStream[RecordBatch]:
    return flow.read(_BatchedSource(feed_source(options), RecordBatch), name="feeds")


def feed_source(options: StoriesOptions) -> Source[Event]:
    live = options.live
    speed = live.replay_speed if options.inputs else None
    return read_feeds(
        live.feeds,
        languages=live.languages,
        replay=(_inputs(options), options.reading, speed) if speed else None,
        kafka_config=parse_secrets(live.kafka_options),
    )


def read_edits(flow: Flow, spec: str) -> DataStream[list[Edit]]:
    from rainband.connectors.feeds import read_wikipedia_edits  # Imports asyncio, which is slow.

    url = spec.partition(":")[2]
    source = read_wikipedia_edits(url) if url else read_wikipedia_edits()
    return flow.read(_BatchedSource(source, list), name="edits")


class _BatchedSource(Source[U]):
    """Wraps a source, and emits each of its chunks as one record, or as several if it is long."""

    def __init__(self, source: Source[T], gather: Callable[[list[T]], U]) -> None:
        self._source, self._gather = source, gather
        self.kind, self.is_endless = source.kind, source.is_endless
        self.may_block, self.survives_restart = source.may_block, source.survives_restart
        self.can_rewind, self.acknowledges = source.can_rewind, source.acknowledges

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return self._source.read(reading)

    def decode(self, records: Any, reject: Reject) -> list[U]:
        decoded = self._source.decode(records, reject)
        begins = range(0, len(decoded) or 1, MAX_BATCH_EVENTS)
        return [self._gather(decoded[begin : begin + MAX_BATCH_EVENTS]) for begin in begins]

    def metrics(self) -> Mapping[str, Any]:
        return self._source.metrics()

    def local_files(self) -> Sequence[Location]:
        return self._source.local_files()

    def check_for_cluster(self) -> None:
        self._source.check_for_cluster()


def _inputs(options: StoriesOptions) -> list[files.InputFile]:
    return [
        files.InputFile(parse_location(path) if path else None, name)
        for name, path in options.inputs.items()
    ]


def _in_languages(languages: LanguageFilter, batch: RecordBatch) -> RecordBatch:
    return RecordBatch(
        [e for e in batch.events if not isinstance(e, Post) or languages.accepts([e.language])]
    )
