"""Events as rows that the readers of files turn into the same events."""

from typing import Any

from rainband.connectors.posts.post import Deletion, Event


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
