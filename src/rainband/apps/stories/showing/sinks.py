"""Where alerts and the closing summary go: to a terminal, to a file, or to a page."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import msgspec

from rainband.apps.stories.results import Alert, Corroborated, Summary
from rainband.apps.stories.showing.report import report_page
from rainband.apps.stories.showing.terminal import show_alert, show_corroboration, show_stories
from rainband.connectors import Parcel, Sink
from rainband.connectors.files.writing.disk import replace_content
from rainband.connectors.posts.post import Post
from rainband.core.places import Location

T = TypeVar("T")


def show_alerts() -> Sink[Alert]:
    return _AtOnce(Alert, lambda alert: show_alert(alert, sys.stderr))


def show_corroborated() -> Sink[Corroborated]:
    return _AtOnce(Corroborated, lambda each: show_corroboration(each, sys.stderr))


def show_summary(*, on_stderr: bool, with_feeds: bool) -> Sink[Summary]:
    def show(summary: Summary) -> None:
        file = sys.stderr if on_stderr else sys.stdout
        show_stories(summary.stories, file, with_feeds=with_feeds)

    return _AtOnce(Summary, show)


def write_report(path: Location) -> Sink[Summary]:
    def write(summary: Summary) -> None:
        replace_content(path, report_page(summary.stories, summary.alerts, summary.posts).encode())

    return _AtOnce(Summary, write, [path])


def alert_row(alert: Alert) -> dict[str, object]:
    return {
        "story": alert.story,
        "raised_by": alert.raised_by,
        "time": alert.time,
        "age_secs": None if alert.age is None else alert.age.total_seconds(),
        "size": alert.size,
        "authors": alert.authors,
        "key_words": alert.key_words,
        "first_post": _post_row(alert.first_post),
        "typical_post": _post_row(alert.typical_post),
    }


def _post_row(post: Post) -> dict[str, object]:
    return {name: getattr(post, name) for name in ("id", "time", "author", "text", "link")}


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
