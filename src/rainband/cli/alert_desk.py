"""Passes each alert on as soon as it is raised."""

import sys
from collections import deque
from collections.abc import Callable, Sequence

import msgspec

from rainband.apps.stories import Alert, Post
from rainband.cli.story_view import show_alert

KEPT_ALERTS = 1000


class AlertDesk:
    """Shows alerts on standard error, writes them as JSON lines, and keeps the latest."""

    def __init__(self, write: Callable[[bytes], object] | None) -> None:
        self.latest: deque[Alert] = deque(maxlen=KEPT_ALERTS)
        self._write = write

    def announce(self, alerts: Sequence[Alert]) -> None:
        if self._write:
            self._write(msgspec.json.Encoder().encode_lines(list(map(_as_row, alerts))))
        for alert in alerts:
            show_alert(alert, sys.stderr)
        self.latest += alerts


def _as_row(alert: Alert) -> dict[str, object]:
    return {
        "story": alert.story,
        "raised_by": alert.raised_by,
        "time": alert.time,
        "age_secs": None if alert.age is None else alert.age.total_seconds(),
        "size": alert.size,
        "authors": alert.authors,
        "key_words": alert.key_words,
        "first_post": _as_record(alert.first_post),
        "typical_post": _as_record(alert.typical_post),
    }


def _as_record(post: Post) -> dict[str, object]:
    return {name: getattr(post, name) for name in ("id", "time", "author", "text", "link")}
