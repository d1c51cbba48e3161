"""Events as rows that the readers of files turn into the same events."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from rainband.connectors.posts.mapper import RecordMapper
from rainband.connectors.posts.post import Deletion, Event, Post
from rainband.formats.json import parse_leniently
from rainband.formats.text import BadRecord
from rainband.formats.times import TimeReader

MAX_URL_LENGTH, MAX_NAME_LENGTH = 2000, 500

_MAX_FIELD_LENGTHS = {
    "id": MAX_URL_LENGTH,
    "repost_of": MAX_URL_LENGTH,
    "author": MAX_NAME_LENGTH,
    "feed": MAX_NAME_LENGTH,
    "language": MAX_NAME_LENGTH,
}


def enforce_limits(event: Event) -> Event:
    """Drops a link that is too long, and raises `ValueError` for any other field."""
    for field, longest in _MAX_FIELD_LENGTHS.items():
        if len(getattr(event, field, None) or "") > longest:
            raise ValueError(f"its {field} has over {longest:,} characters")
    if isinstance(event, Post) and len(event.link or "") > MAX_URL_LENGTH:
        return msgspec.structs.replace(event, link=None)
    return event


class MessageParser:
    """A post's id may be empty, and its time None."""

    def __init__(self, feed: str) -> None:
        self._shapes = RecordMapper({}, feed, TimeReader(_refuse_ambiguous).read, is_live=True)

    def events(self, record: Any) -> list[Event]:
        """Raises `ValueError`, with a clause that says why, unless all of it can be read."""
        if not isinstance(record, dict | list):
            raise ValueError("it is not a JSON object")
        events = []
        for each in self._shapes.read(record):
            if isinstance(each, BadRecord):
                raise ValueError(each.reason.removesuffix(" (see --text-column)"))
            events.append(enforce_limits(each))
        return events


def decode_message(text: bytes) -> Any:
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


def with_defaults(event: Event, spare_id: str, spare_time: datetime) -> Event:
    """With an id, and a time that is not in the future."""
    post_id = event.id if event.id or isinstance(event, Deletion) else spare_id
    return msgspec.structs.replace(event, id=post_id, time=clamp_to_now(event.time or spare_time))


def clamp_to_now(time: datetime | None) -> datetime:
    """For a time that an author claims: one in the future would close every window."""
    now = datetime.now(UTC)
    return min(time, now) if time else now


def _refuse_ambiguous(date: str) -> bool:
    raise ValueError(date)  # The time then counts as missing.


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
