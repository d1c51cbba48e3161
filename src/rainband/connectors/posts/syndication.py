"""RSS and Atom entries, as records with the usual column names."""

import io
import re
from calendar import timegm
from collections.abc import Iterator
from typing import Any

from rainband.connectors.files.sources import DamagedInputError
from rainband.connectors.posts.markup import text_of
from rainband.core.errors import UsageError

MAX_FEED_BYTES = 64 << 20
START = re.compile(rb"(\xef\xbb\xbf)?\s*<(\?xml|rss\b|feed\b|rdf:)", re.IGNORECASE)
_END = re.compile(rb"</(\w+:)?(rss|feed|rdf)\s*>", re.IGNORECASE)


def read_feed(name: str, file: io.BufferedIOBase) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each entry with its number."""
    import feedparser  # Slow to import, and most runs never need it.

    document = file.read(MAX_FEED_BYTES + 1)
    if len(document) > MAX_FEED_BYTES:
        raise UsageError(f"{name} is over {MAX_FEED_BYTES >> 20} MiB: split the feed.")
    # Given bytes or text, feedparser would try them as a path or a URL.
    parsed = feedparser.parse(io.BytesIO(document.lstrip()), sanitize_html=False)
    if not parsed.get("version"):
        raise UsageError(f"{name} is XML but not RSS or Atom: convert it to JSON lines or CSV.")
    for number, entry in enumerate(parsed.entries, 1):
        time = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
        parts = (
            _text(entry.get("title_detail")),
            _text(entry.get("summary_detail") or _body(entry)),
        )
        record = {
            "id": entry.get("id") or entry.get("link"),
            "text": "\n".join(dict.fromkeys(filter(None, parts))),
            "time": timegm(time) if time else None,
            "author": entry.get("author") or parsed.feed.get("title"),
            "link": entry.get("link"),
            "language": parsed.feed.get("language"),
            "feed": parsed.feed.get("title"),
        }
        yield number, record
    if parsed.bozo and not _END.search(document):
        raise DamagedInputError(f"{name} is cut short: the feed has no closing tag.")


def _body(entry: Any) -> Any:
    return next(iter(entry.get("content", [])), None)


def _text(detail: Any) -> str:
    if not detail:
        return ""
    return text_of(detail["value"]) if "html" in detail["type"] else str(detail["value"])
