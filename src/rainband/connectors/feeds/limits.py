"""How long the fields of an event may be, since later steps keep them for long."""

import msgspec

from rainband.connectors.posts.post import Event, Post

LONGEST_ADDRESS, LONGEST_NAME = 2000, 500

_LONGEST = {
    "id": LONGEST_ADDRESS,
    "repost_of": LONGEST_ADDRESS,
    "author": LONGEST_NAME,
    "feed": LONGEST_NAME,
    "language": LONGEST_NAME,
}


def within_limits(event: Event) -> Event:
    """Drops a link that is too long, and raises `ValueError` for any other field."""
    for field, longest in _LONGEST.items():
        if len(getattr(event, field, None) or "") > longest:
            raise ValueError(f"its {field} has over {longest:,} characters")
    if isinstance(event, Post) and len(event.link or "") > LONGEST_ADDRESS:
        return msgspec.structs.replace(event, link=None)
    return event
