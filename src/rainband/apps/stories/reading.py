"""The sources of the stories flow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from rainband.apps.stories.options import Options
from rainband.connectors import read_values
from rainband.connectors.environment import with_secrets
from rainband.connectors.feeds import Edit, read_feeds
from rainband.connectors.feeds.languages import Languages
from rainband.connectors.files import sources as files
from rainband.connectors.posts import Event, Post
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.sources import PostFiles, PostPipes
from rainband.core.places import Location, at
from rainband.flow import DataStream, Flow
from rainband.flow.source import Chunk, Reading, Reject, Source

T = TypeVar("T")
U = TypeVar("U")


def read_stored(flow: Flow, options: Options) -> DataStream[Page]:
    """The demo, or the files and pipes that are not replayed."""
    if options.is_demo:
        from rainband.apps.stories.demo import demo_posts

        return flow.read(_InPages(read_values(list[Event](demo_posts())), Page), name="files")
    inputs = [] if options.live.replay_speed else _inputs(options)
    # Every source is always there, so that one state can have files today and a pipe tomorrow.
    stored = PostFiles(inputs, options.reading, options.settings.window)
    piped = PostPipes(inputs, options.reading, is_resumable=options.is_resumable)
    pages = flow.read(stored, name="files").merge(flow.read(piped, name="pipes"))
    if languages := Languages(options.live.languages):
        return pages.map(partial(_in_languages, languages), name="languages")
    return pages


def read_live(flow: Flow, options: Options) -> DataStream[Page]:
    return flow.read(_InPages(feeds_of(options), Page), name="feeds")


def feeds_of(options: Options) -> Source[Event]:
    live = options.live
    speed = live.replay_speed if options.inputs else None
    return read_feeds(
        live.feeds,
        languages=live.languages,
        replay=(_inputs(options), options.reading, speed) if speed else None,
        kafka_config=with_secrets(live.kafka_options),
    )


def read_edits(flow: Flow, spec: str) -> DataStream[list[Edit]]:
    from rainband.connectors.feeds import read_wikipedia_edits  # It brings asyncio.

    url = spec.partition(":")[2]
    source = read_wikipedia_edits(url) if url else read_wikipedia_edits()
    return flow.read(_InPages(source, list), name="edits")


class _InPages(Source[U]):
    """Each chunk of another source, as one record."""

    def __init__(self, source: Source[T], gather: Callable[[list[T]], U]) -> None:
        self._source, self._gather = source, gather
        self.kind, self.is_endless = source.kind, source.is_endless
        self.may_block, self.survives_restart = source.may_block, source.survives_restart
        self.can_rewind, self.acknowledges = source.can_rewind, source.acknowledges

    def read(self, reading: Reading) -> Iterator[Chunk]:
        return self._source.read(reading)

    def decode(self, records: Any, reject: Reject) -> list[U]:
        return [self._gather(self._source.decode(records, reject))]

    def metrics(self) -> Mapping[str, Any]:
        return self._source.metrics()

    def local_files(self) -> Sequence[Location]:
        return self._source.local_files()

    def check_for_cluster(self) -> None:
        self._source.check_for_cluster()


def _inputs(options: Options) -> list[files.Source]:
    return [files.Source(at(path) if path else None, name) for name, path in options.inputs.items()]


def _in_languages(languages: Languages, page: Page) -> Page:
    return Page(
        [e for e in page.events if not isinstance(e, Post) or languages.admit([e.language])]
    )
