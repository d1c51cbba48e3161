"""Reads single messages with the readers of files, so that a feed and its capture agree."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from rainband.connectors.files.text import BadRecord
from rainband.connectors.files.times import TimeReader
from rainband.connectors.posts.post import Deletion, Event
from rainband.connectors.posts.shapes import Shapes


class Records:
    """A post's id may be empty, and its time None."""

    def __init__(self, feed: str) -> None:
        self._shapes = Shapes({}, feed, TimeReader(_refuse_ambiguous).read)

    def events(self, record: Any) -> list[Event]:
        """Raises `ValueError`, with a clause that says why, unless all of it can be read."""
        if not isinstance(record, dict | list):
            raise ValueError("it is not a JSON object")
        events = []
        for each in self._shapes.read(record):
            if isinstance(each, BadRecord):
                raise ValueError(each.reason.removesuffix(" (see --text-column)"))
            events.append(each)
        return events


def decode_json(text: bytes) -> Any:
    """Raises `ValueError`."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def completed(event: Event, spare_id: str, spare_time: datetime) -> Event:
    """With an id and a time."""
    has_id = event.id or isinstance(event, Deletion)
    if has_id and event.time:
        return event
    post_id = event.id if has_id else spare_id
    return msgspec.structs.replace(event, id=post_id, time=event.time or spare_time)


def at_most_now(time: datetime | None) -> datetime:
    """For a time that an author claims: one in the future would close every window."""
    now = datetime.now(UTC)
    return min(time, now) if time else now


def _refuse_ambiguous(date: str) -> bool:
    raise ValueError(date)  # The time then counts as missing.
