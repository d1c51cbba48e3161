"""Where alerts and the closing summary go: to a terminal, to a file, or to a page."""

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rainband.apps.stories import results, slack
from rainband.apps.stories.options import StoriesOptions
from rainband.apps.stories.results import (
    Alert,
    Corroborated,
    DetectorOutput,
    FlatStory,
    RunSummary,
    Story,
    Verdict,
    flat_story,
    is_json,
    story_row,
)
from rainband.apps.stories.views.report import report_page
from rainband.apps.stories.views.terminal import show_alert, show_corroboration, show_stories
from rainband.connectors import Parcel, Sink, write_jsonl, write_webhook
from rainband.connectors.environment import parse_secret
from rainband.connectors.feeds import record_row
from rainband.connectors.files.structs import write_at_once, write_structs
from rainband.connectors.files.writers import write_live_jsonl
from rainband.connectors.files.writing.atomic import write_atomically
from rainband.connectors.files.writing.stdout_sink import STANDARD_OUTPUT
from rainband.connectors.posts.post import RecordBatch
from rainband.flow import DataStream
from rainband.fs import Location, locate


def write_recording(pages: DataStream[RecordBatch], path: str) -> None:
    pages.flat_map(attrgetter("events")).map(record_row).write(write_jsonl(path), name="record")


def write_outputs(news: DataStream[DetectorOutput], options: StoriesOptions) -> None:
    if out := options.out:
        rows = news.map(attrgetter("verdicts"))
        rows.write(write_structs(out, Verdict), name=f"rows-{Path(out).suffix[1:].lower()}")
    _write_alerts(news, options)
    summaries = news.flat_map(attrgetter("summaries"))
    if options.report:
        summaries.write(write_report(locate(options.report)), name="report")
    if options.stories:
        listings = news.flat_map(attrgetter("listings"))
        listings.write(write_stories(options.stories), name="stories")
    if options.prints and options.top:
        outputs = options.out, options.alerts, options.stories, options.live.record
        on_stderr = STANDARD_OUTPUT in outputs
        shown = show_summary(on_stderr=on_stderr, with_feeds=options.is_live)
        summaries.write(shown, name="show-stories")


def _write_alerts(news: DataStream[DetectorOutput], options: StoriesOptions) -> None:
    alerts = news.flat_map(attrgetter("alerts"))
    if (path := options.alerts) and results.is_json(path):
        name = "alerts-" if path == STANDARD_OUTPUT else "alerts-jsonl"
        alerts.map(results.alert_row).write(write_live_jsonl(path), name=name)
    elif path:
        rows = news.map(lambda each: list(map(results.flat_alert, each.alerts)))
        name = f"alerts-{Path(path).suffix[1:].lower()}"
        rows.write(write_structs(path, results.FlatAlert), name=name)
    if options.prints:
        alerts.write(show_alerts(), name="show-alerts")
    if options.prints and options.live.corroborate:
        news.flat_map(attrgetter("corroborated")).write(show_corroborated(), name="show-marks")
    if url := options.live.webhook:
        news.flat_map(_slack_messages).write(write_webhook(parse_secret(url)), name="webhook")


def _slack_messages(news: DetectorOutput) -> list[slack.Message]:
    return [
        *map(slack.alert_message, news.alerts),
        *map(slack.corroboration_message, news.corroborated),
    ]


T = TypeVar("T")


def show_alerts() -> Sink[Alert]:
    return _CallbackSink(Alert, lambda alert: show_alert(alert, sys.stderr))


def show_corroborated() -> Sink[Corroborated]:
    return _CallbackSink(Corroborated, lambda each: show_corroboration(each, sys.stderr))


def show_summary(*, on_stderr: bool, with_feeds: bool) -> Sink[RunSummary]:
    def show(summary: RunSummary) -> None:
        file = sys.stderr if on_stderr else sys.stdout
        show_stories(summary, file, with_feeds=with_feeds)

    return _CallbackSink(RunSummary, show)


def write_report(path: Location) -> Sink[RunSummary]:
    def write(summary: RunSummary) -> None:
        write_atomically(path, report_page(summary).encode())

    return _CallbackSink(RunSummary, write, [path])


def write_stories(name: str) -> Sink[list[Story]]:
    """Each listing replaces the file."""
    row_of = story_row if is_json(name) else flat_story

    def write(stories: list[Story]) -> None:
        write_at_once(write_structs(name, FlatStory), [list(map(row_of, stories))])

    return _CallbackSink(list[Story], write, write_structs(name, FlatStory).local_files())


class _CallbackSink(Sink[T]):
    """Acts on the user's machine. From a cluster, rows come there as MessagePack."""

    is_immediate = is_local = True

    def __init__(
        self, kind: type[T], act: Callable[[T], None], files: Sequence[Location] = ()
    ) -> None:
        self._kind, self._act, self._files = kind, act, files

    def prepare(self, row: Any) -> bytes:
        return msgspec.msgpack.encode(row)

    def write(self, parcel: Parcel) -> None:
        for row in parcel.rows:
            self._act(msgspec.msgpack.decode(row, type=self._kind))

    def local_files(self) -> Sequence[Location]:
        return self._files
