"""Recognises posts and deletions among archived Kafka messages, which may be anything.

Erasing a message that is no post would lose data. So a message counts only if it is a service's
record, has a field named `text`, or is a deletion notice with no other fields.
"""

from contextlib import suppress
from typing import Any

import polars as pl

from rainband.connectors.archive.records import POST_NAMES, event_secs, post_columns
from rainband.connectors.feeds.messages import MessageParser, decode_message
from rainband.connectors.posts.services import detect_service

_SCHEMA = {
    "number": pl.Int64,
    **dict.fromkeys(POST_NAMES, pl.String),
    "is_deletion": pl.Boolean,
    "secs": pl.Float64,
}
_NOTICE = r'"deleted"\s*:\s*true|"delete"|"active"\s*:\s*false'
_NEVER_ESCAPED = "^[0-9A-Za-z_.:@-]+$"


def possible_deletions(df: Any) -> Any:
    """Return `number`, the post columns and `secs` for at least the messages that are deletions."""
    return _parsed(df.filter(df["value"].str.contains(_NOTICE)), are_notices=True)


def possible_posts(df: Any, names: Any) -> Any:
    """Return the same for at least the posts that have one of these ids or authors."""
    is_candidate = df["value"].is_not_null()
    if len(names) < 10 * len(df):  # Or else parsing costs less than preparing the search.
        endings = names.str.extract("([^/]*)$").unique()  # A Bluesky id joins several fields.
        is_candidate = df["value"].str.contains_any(endings.to_list())
        if not endings.str.contains(_NEVER_ESCAPED).all():
            is_candidate |= df["value"].str.contains("\\", literal=True)
    return _parsed(df.filter(is_candidate), are_notices=False)


def _parsed(df: Any, *, are_notices: bool) -> Any:
    parser, rows = MessageParser(""), []
    for number, value in df.select("number", "value").iter_rows():
        with suppress(ValueError):
            record = decode_message(value.encode())
            if isinstance(record, dict) and (
                detect_service(record) or ("text" in record and not are_notices)
            ):
                (event,) = parser.events_of_any_size(record)
                rows.append((number, *post_columns(event), event_secs(event)))
    return pl.DataFrame(rows, _SCHEMA, orient="row")
