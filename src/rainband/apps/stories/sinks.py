"""The sinks of the stories flow: files, the terminal, the HTML report and the webhook."""

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rainband.apps.stories import slack
from rainband.apps.stories.options import StoriesOptions
from rainband.apps.stories.results import (
    Alert,
    Corroborated,
    DetectorOutput,
    FlatAlert,
    FlatStory,
    RunSummary,
    Story,
    Verdict,
    alert_row,
    flat_alert,
    flat_story,
    is_json,
    story_row,
)
from rainband.apps.stories.views.report import report_page
from rainband.apps.stories.views.terminal import show_alert, show_corroboration, show_stories
from rainband.connectors import Parcel, Sink, write_jsonl, write_webhook
from rainband.connectors.environment import parse_secret
from rainband.connectors.feeds import record_row
from rainband.connectors.files.sinks import write_live_jsonl
from rainband.connectors.files.sinks.atomic import write_atomically
from rainband.connectors.files.sinks.stdout import STANDARD_OUTPUT
from rainband.connectors.files.sinks.structs import write_at_once, write_structs
from rainband.connectors.posts.post import RecordBatch
from rainband.flow import DataStream
from rainband.fs import Location, locate

T = TypeVar("T")


def write_recording(batches: DataStream[RecordBatch], path: str) -> None:
    batches.flat_map(attrgetter("events")).map(record_row).write(write_jsonl(path), name="record")


def write_outputs(outputs: DataStream[DetectorOutput], options: StoriesOptions) -> None:
    if out := options.out:
        rows = outputs.map(attrgetter("verdicts"))
        rows.write(write_structs(out, Verdict), name=f"rows-{Path(out).suffix[1:].lower()}")
    _write_alerts(outputs, options)
    summaries = outputs.flat_map(attrgetter("summaries"))
    if options.report:
        summaries.write(write_report(locate(options.report)), name="report")
    if options.stories:
        listings = outputs.flat_map(attrgetter("listings"))
        listings.write(write_stories(options.stories), name="stories")
    if options.prints and options.top:
        paths = options.out, options.alerts, options.stories, options.live.record
        on_stderr = STANDARD_OUTPUT in paths
        shown = show_summary(on_stderr=on_stderr, with_feeds=options.is_live)
        summaries.write(shown, name="show-stories")


def _write_alerts(outputs: DataStream[DetectorOutput], options: StoriesOptions) -> None:
    alerts = outputs.flat_map(attrgetter("alerts"))
    if (path := options.alerts) and is_json(path):
        name = "alerts-" if path == STANDARD_OUTPUT else "alerts-jsonl"
        alerts.map(alert_row).write(write_live_jsonl(path), name=name)
    elif path:
        rows = outputs.map(lambda output: list(map(flat_alert, output.alerts)))
        name = f"alerts-{Path(path).suffix[1:].lower()}"
        rows.write(write_structs(path, FlatAlert), name=name)
    if options.prints:
        alerts.write(show_alerts(), name="show-alerts")
    if options.prints and options.live.corroborate:
        outputs.flat_map(attrgetter("corroborated")).write(show_corroborated(), name="show-marks")
    if url := options.live.webhook:
        outputs.flat_map(_slack_messages).write(write_webhook(parse_secret(url)), name="webhook")


def _slack_messages(output: DetectorOutput) -> list[slack.Message]:
    return [
        *map(slack.alert_message, output.alerts),
        *map(slack.corroboration_message, output.corroborated),
    ]


def show_alerts() -> Sink[Alert]:
    return _CallbackSink(Alert, lambda alert: show_alert(alert, sys.stderr))


def show_corroborated() -> Sink[Corroborated]:
    return _CallbackSink(Corroborated, lambda row: show_corroboration(row, sys.stderr))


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
    """Return a sink that replaces the file with each list of stories."""
    row_of = story_row if is_json(name) else flat_story

    def write(stories: list[Story]) -> None:
        write_at_once(write_structs(name, FlatStory), [list(map(row_of, stories))])

    return _CallbackSink(list[Story], write, write_structs(name, FlatStory).local_files())


class _CallbackSink(Sink[T]):
    """Calls a function with each row, on the client's machine. Rows travel as MessagePack."""

    is_immediate = is_local = True

    def __init__(
        self, kind: type[T], callback: Callable[[T], None], files: Sequence[Location] = ()
    ) -> None:
        self._kind, self._callback, self._files = kind, callback, files

    def prepare(self, row: Any) -> bytes:
        return msgspec.msgpack.encode(row)

    def write(self, parcel: Parcel) -> None:
        for row in parcel.rows:
            self._callback(msgspec.msgpack.decode(row, type=self._kind))

    def local_files(self) -> Sequence[Location]:
        return self._files
