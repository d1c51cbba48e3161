"""Where alerts and the closing summary go: to a terminal, to a file, or to a page."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from rainband.apps.stories.results import Alert, Corroborated, Story, Summary
from rainband.apps.stories.showing.report import report_page
from rainband.apps.stories.showing.terminal import show_alert, show_corroboration, show_stories
from rainband.apps.stories.tables import FlatStory, flat_story, is_json, story_row
from rainband.connectors import Parcel, Sink
from rainband.connectors.files.structs import write_at_once, write_structs
from rainband.connectors.files.writing.disk import replace_content
from rainband.core.places import Location

T = TypeVar("T")


def show_alerts() -> Sink[Alert]:
    return _AtOnce(Alert, lambda alert: show_alert(alert, sys.stderr))


def show_corroborated() -> Sink[Corroborated]:
    return _AtOnce(Corroborated, lambda each: show_corroboration(each, sys.stderr))


def show_summary(*, on_stderr: bool, with_feeds: bool) -> Sink[Summary]:
    def show(summary: Summary) -> None:
        file = sys.stderr if on_stderr else sys.stdout
        show_stories(summary, file, with_feeds=with_feeds)

    return _AtOnce(Summary, show)


def write_report(path: Location) -> Sink[Summary]:
    def write(summary: Summary) -> None:
        replace_content(path, report_page(summary).encode())

    return _AtOnce(Summary, write, [path])


def write_stories(name: str) -> Sink[list[Story]]:
    """Each listing replaces the file."""
    row_of = story_row if is_json(name) else flat_story

    def write(stories: list[Story]) -> None:
        write_at_once(write_structs(name, FlatStory), [list(map(row_of, stories))])

    return _AtOnce(list[Story], write, write_structs(name, FlatStory).local_files())


class _AtOnce(Sink[T]):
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
