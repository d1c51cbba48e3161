"""Converts between feed messages and events, and limits the length of an event's fields.

Messages are parsed by the same code as files, so a feed and a capture of it give the same events.
"""

from datetime import UTC, datetime
from typing import Any

import msgspec

from rainband.connectors.posts.mapper import RecordMapper
from rainband.connectors.posts.post import MAX_TEXT_LENGTH, Deletion, Event, Post
from rainband.formats.json import parse_leniently
from rainband.formats.text import BadRecord
from rainband.formats.times import TimeReader

MAX_URL_LENGTH, MAX_NAME_LENGTH = 2000, 500

_MAX_FIELD_LENGTHS = {
    "text": MAX_TEXT_LENGTH,
    "id": MAX_URL_LENGTH,
    "repost_of": MAX_URL_LENGTH,
    "author": MAX_NAME_LENGTH,
    "feed": MAX_NAME_LENGTH,
    "language": MAX_NAME_LENGTH,
}


class MessageParser:
    """Maps decoded messages to events. A post's id may be empty, and its time None."""

    def __init__(self, feed: str) -> None:
        self._mapper = RecordMapper({}, feed, TimeReader(_refuse_ambiguous).read, is_live=True)

    def events(self, record: Any) -> list[Event]:
        """Return the events, or raise `ValueError`, with the reason as a clause, if any is bad."""
        return list(map(enforce_limits, self.events_of_any_size(record)))

    def events_of_any_size(self, record: Any) -> list[Event]:
        if not isinstance(record, dict | list):
            raise ValueError("it is not a JSON object")
        events = []
        for event in self._mapper.read(record):
            if isinstance(event, BadRecord):
                raise ValueError(event.reason.removesuffix(" (see --text-column)"))
            events.append(event)
        return events


def decode_message(text: bytes) -> Any:
    """Decode JSON leniently, or raise `ValueError` with the reason as a clause."""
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


def enforce_limits(event: Event) -> Event:
    """Drop a link that is too long, and raise `ValueError` for any other field that is.

    The limits exist because later steps retain these fields for a long time.
    """
    for field, max_length in _MAX_FIELD_LENGTHS.items():
        if len(getattr(event, field, None) or "") > max_length:
            raise ValueError(f"its {field} has over {max_length:,} characters")
    if isinstance(event, Post) and len(event.link or "") > MAX_URL_LENGTH:
        return msgspec.structs.replace(event, link=None)
    return event


def with_defaults(event: Event, default_id: str, default_time: datetime) -> Event:
    """Fill in a missing id or time, and clamp the time to the present."""
    post_id = event.id if event.id or isinstance(event, Deletion) else default_id
    return msgspec.structs.replace(event, id=post_id, time=clamp_to_now(event.time or default_time))


def clamp_to_now(time: datetime | None) -> datetime:
    """Limit a time that an author claims: one in the future would close every window."""
    now = datetime.now(UTC)
    return min(time, now) if time else now


# Flows pass this function to `map`, so its code and docstring are part of stored operator
# fingerprints.
def record_row(event: Event) -> dict[str, Any]:
    """Plain JSON values, for a file of JSON lines or for `read_http_posts`."""
    row = {"id": event.id, "time": event.time and event.time.isoformat(), "author": event.author}
    if isinstance(event, Deletion):
        return row | {"deleted": True}
    return row | {
        "text": event.text,
        "feed": event.feed,
        "link": event.link,
        "language": event.language,
        "repost_of": event.repost_of,
    }


def _refuse_ambiguous(date: str) -> bool:
    raise ValueError(date)  # The time then counts as missing.
