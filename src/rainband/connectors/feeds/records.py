"""Reads single messages with the readers of files, so that a feed and its capture agree."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from rainband.connectors.feeds.limits import within_limits
from rainband.connectors.files.json_records import parse_leniently
from rainband.connectors.files.text import BadRecord
from rainband.connectors.files.times import TimeReader
from rainband.connectors.posts.post import Deletion, Event
from rainband.connectors.posts.shapes import Shapes


class Records:
    """A post's id may be empty, and its time None."""

    def __init__(self, feed: str) -> None:
        self._shapes = Shapes({}, feed, TimeReader(_refuse_ambiguous).read, is_live=True)

    def events(self, record: Any) -> list[Event]:
        """Raises `ValueError`, with a clause that says why, unless all of it can be read."""
        if not isinstance(record, dict | list):
            raise ValueError("it is not a JSON object")
        events = []
        for each in self._shapes.read(record):
            if isinstance(each, BadRecord):
                raise ValueError(each.reason.removesuffix(" (see --text-column)"))
            events.append(within_limits(each))
        return events


def decode_json(text: bytes) -> Any:
    """Raises `ValueError`."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError:
        try:
            value = parse_leniently(text.decode())
        except UnicodeError:
            raise ValueError("it is not UTF-8") from None
    if isinstance(value, BadRecord):
        raise ValueError(value.reason)
    return value


def completed(event: Event, spare_id: str, spare_time: datetime) -> Event:
    """With an id, and a time that is not in the future."""
    post_id = event.id if event.id or isinstance(event, Deletion) else spare_id
    return msgspec.structs.replace(event, id=post_id, time=at_most_now(event.time or spare_time))


def at_most_now(time: datetime | None) -> datetime:
    """For a time that an author claims: one in the future would close every window."""
    now = datetime.now(UTC)
    return min(time, now) if time else now


def _refuse_ambiguous(date: str) -> bool:
    raise ValueError(date)  # The time then counts as missing.
