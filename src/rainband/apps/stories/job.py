"""The flow of `rainband stories`. Each worker builds it again, from the command's options."""

import gc
import sys
from collections.abc import Mapping
from datetime import timedelta
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zlib import crc32

import msgspec

from rainband.apps.stories import sinks
from rainband.apps.stories.later import usual_threads
from rainband.apps.stories.results import News, Verdict
from rainband.apps.stories.settings import Settings
from rainband.connectors import read_values
from rainband.connectors.files.sources import Source
from rainband.connectors.files.structs import write_structs
from rainband.connectors.files.writers import write_live_jsonl
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT
from rainband.connectors.posts import Post, ReadOptions
from rainband.connectors.posts.page import Page
from rainband.connectors.posts.sources import PostFiles, PostPipes
from rainband.core.errors import UsageError
from rainband.core.settings import BATCH_SIZE, CHECKPOINT_INTERVAL, MAX_FAILURES_IN_A_ROW
from rainband.flow import DataStream, Flow
from rainband.flow.graph import Graph
from rainband.flow.launch import Launchable

if TYPE_CHECKING:
    from rainband.apps.stories.models import Judging, Searching
    from rainband.apps.stories.scribe import Scribe

NAME = "stories"
FUNCTION = "novelty"
_FILES_CHECKPOINT_SECS = 5


class Options(msgspec.Struct, kw_only=True):
    """They travel in the config, as JSON."""

    inputs: dict[str, str | None] = {}
    """By name, a path, or None for standard input. With no inputs, the demo's posts are used."""
    reading: ReadOptions = ReadOptions()
    settings: Settings = Settings()
    model_digest: str | None = None
    """That of the sentence model, which every worker must have."""
    threads: int | None = None
    workers: int = 1
    is_resumable: bool = False
    serves: bool = False
    prints: bool = True
    top: int = 10
    out: str | None = None
    alerts: str | None = None
    report: str | None = None

    def as_config(self, *, is_live: bool) -> dict[str, Any]:
        return {
            NAME: msgspec.to_builtins(self),
            BATCH_SIZE: 32_768,
            CHECKPOINT_INTERVAL: 1 if is_live else _FILES_CHECKPOINT_SECS,
            MAX_FAILURES_IN_A_ROW: 1,  # A record is a whole page, too much for a dead letter.
        }


def make_flow(options: Options) -> Flow:
    flow, scribe = Flow(NAME, settings=_shape_of(options)), cache(partial(_scribe, options))

    noted = _read(flow, options).map(lambda page: scribe().note(page), name="note")
    index = noted.through(partial(_searching, options), replicated=True, name="search")
    judge = index.through(partial(_judging, options), name="judge")
    _write(judge, options)

    texts = flow.function(FUNCTION, outlives_input=options.serves)
    asked = texts.map(lambda text: scribe().note(_page_of(text)), name="note-call")
    asked.ask(index).ask(judge).reply(lambda answers: answers[0])
    return flow


class _Stories(Launchable):
    name = NAME

    def graph(self, config: Mapping[str, Any]) -> Graph:
        _tune_process()
        return make_flow(msgspec.convert(config[NAME], Options)).graph(config)


stories = _Stories()


def _tune_process() -> None:
    gc.set_threshold(100_000)  # Posts hold no cycles.
    sys.setswitchinterval(0.002)  # A thread that returns from a kernel should not wait long.
    bytes(30 << 20)  # Once it has freed so large a block, glibc keeps others for use again.


# Only the tasks that work with these import them, since Numba and a model take a while to load.


def _scribe(options: Options) -> "Scribe":
    from rainband.apps.stories.scribe import Scribe

    scribe = Scribe(options.settings, _threads(options))
    if scribe.embedder and scribe.embedder.identity != options.model_digest:
        raise UsageError(f"This worker's {options.settings.sentence_model} has other files.")
    return scribe


def _searching(options: Options) -> "Searching":
    from rainband.apps.stories.models import Searching

    return Searching(options.settings, _threads(options))


def _judging(options: Options) -> "Judging":
    from rainband.apps.stories.models import Judging

    return Judging(options.settings, options.top)


def _page_of(text: str) -> Page:
    if not text:
        raise UsageError(f'Give the text, as in: rainband call {FUNCTION} "some text"')
    return Page([Post("", text)])


def _threads(options: Options) -> int:
    return options.threads or usual_threads(options.workers)


def _shape_of(options: Options) -> dict[str, Any]:
    settings = options.settings
    spellings = repr(sorted(settings.spellings.items())).encode() if settings.spellings else b""
    return {
        "--method": settings.method,
        "--window": settings.window,
        "--horizon": f"{settings.horizon / timedelta(days=1):.10g}d",
        "--seed": settings.seed,
        "--spellings": f"a table with the checksum {crc32(spellings)}" if spellings else None,
        "--model": options.model_digest and f"files with the digest {options.model_digest}",
    }


def _read(flow: Flow, options: Options) -> DataStream[Page]:
    if not options.inputs:
        from rainband.apps.stories.demo import demo_posts

        return flow.read(read_values([Page([*demo_posts()])]), name="files")
    inputs = [Source(Path(path) if path else None, name) for name, path in options.inputs.items()]
    # Both are always there, so that one state can have files today and a pipe tomorrow.
    files = PostFiles(inputs, options.reading, options.settings.window)
    pipes = PostPipes(inputs, options.reading, is_resumable=options.is_resumable)
    return flow.read(files, name="files").merge(flow.read(pipes, name="pipes"))


def _write(news: DataStream[News], options: Options) -> None:
    if out := options.out:
        rows = news.map(attrgetter("verdicts"))
        rows.write(write_structs(out, Verdict), name=f"rows-{Path(out).suffix[1:].lower()}")
    alerts = news.flat_map(attrgetter("alerts"))
    if options.alerts:
        name = "alerts-" if options.alerts == STANDARD_OUTPUT else "alerts-jsonl"
        alerts.map(sinks.alert_row).write(write_live_jsonl(options.alerts), name=name)
    if options.prints:
        alerts.write(sinks.show_alerts(), name="show-alerts")
    summaries = news.flat_map(attrgetter("summaries"))
    if options.report:
        summaries.write(sinks.write_report(Path(options.report).expanduser()), name="report")
    if options.prints and options.top:
        on_stderr = STANDARD_OUTPUT in (options.out, options.alerts)
        summaries.write(sinks.show_summary(on_stderr=on_stderr), name="show-stories")
